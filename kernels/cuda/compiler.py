"""Compiles a launch's Triton kernel to machine code. Needs neither torch nor a GPU."""

import re
from dataclasses import dataclass

from edge_infer.kernels.cuda.driver import CudaError
from edge_infer.kernels.plan import Buffer, Launch, Target

_ELEMENTS = {"float16": "fp16", "float32": "fp32", "int16": "i16", "int32": "i32", "uint8": "u8"}


@dataclass(frozen=True)
class Binary:
    name: str
    cubin: bytes
    threads: int
    shared_bytes: int
    parameters: int  # Triton appends pointers to scratch memory, and how many depends on its version
    assembly: str = ""  # PTX
    overlaps: bool = False  # it waits for its inputs by itself


def compile_launch(launch: Launch, target: Target) -> Binary:
    """Triton keeps the result in the user's cache, keyed by source, constants, architecture and version."""
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    name = launch.kernel.__name__
    can_wait = "OVERLAP" in launch.kernel.arg_names
    overlaps = can_wait and launch.overlaps and target.overlaps
    constants = launch.constants | ({"OVERLAP": overlaps} if can_wait else {})
    kinds = [*map(_kind, launch.arguments), *["constexpr"] * len(constants)]
    aligned = [at for at, value in enumerate(launch.arguments) if isinstance(value, Buffer) and value.aligned]
    source = ASTSource(
        launch.kernel,
        dict(zip(launch.kernel.arg_names, kinds, strict=True)),
        constants,
        {(at,): [["tt.divisibility", 16]] for at in aligned},
    )
    # Told of no limit, the assembler may spill a few registers to make room for one more program.
    registers = min(launch.registers, 2048 // launch.warps)
    options = {"num_warps": launch.warps, "num_stages": launch.stages, "maxnreg": registers}
    try:
        compiled = triton.compile(source, GPUTarget("cuda", target.capability, 32), options)
    except Exception as error:  # its errors share no base class
        cause = " ".join(str(error).split())[-300:]
        raise CudaError(f"Triton cannot compile {name} for sm_{target.capability}: {cause}") from error
    facts = compiled.metadata
    if facts.shared > target.shared_bytes:
        raise CudaError(f"{name} needs {facts.shared} bytes of shared memory, and the GPU has {target.shared_bytes}")
    if facts.global_scratch_size or facts.profile_scratch_size:
        raise CudaError(f"{name} was compiled to use Triton's own scratch memory; turn its instrumentation off")
    (declared,) = re.findall(r"\.entry \w+\(([^)]*)\)", assembly := compiled.asm["ptx"])
    threads, parameters = 32 * facts.num_warps, declared.count(".param ")
    return Binary(facts.name, compiled.asm["cubin"], threads, facts.shared, parameters, assembly, overlaps)


def _kind(argument: Buffer | int | float) -> str:
    if isinstance(argument, Buffer):
        return "*" + _ELEMENTS[argument.dtype.name]
    return "i32" if isinstance(argument, int) else "fp32"
