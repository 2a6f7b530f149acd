"""What the Triton kernels ask of the hardware beyond arithmetic: overlapping launches, and meeting at a counter."""

import triton
import triton.language as tl
from triton.language.extra import cuda

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)  # the interpreter runs no assembly


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    """Wait for the launch before this one, and let the next one start. Until then, a kernel may only read weights.

    This is programmatic dependent launch. `OVERLAP` is set where a launch asks for it and the GPU has it.
    """
    if OVERLAP:
        cuda.gdc_wait()
        cuda.gdc_launch_dependents()


@triton.jit
def arrives_last(counter: tl.tensor, PROGRAMS: tl.constexpr) -> tl.tensor:
    """True in the last of the programs that share `counter`, which may then read all that the others have stored.

    No program waits for another. The counter is 0 before a launch, and again after it.
    """
    tl.debug_barrier()  # for all of this program's threads, whatever its name says
    last = tl.atomic_add(counter, 1, sem="acq_rel") == PROGRAMS - 1
    tl.store(counter, 0, last)
    return last


@triton.jit
def tanh(values: tl.tensor) -> tl.tensor:
    """In one instruction, and as exact as float16."""
    if _INTERPRETED:
        values = 2.0 * tl.sigmoid(2.0 * values) - 1.0
    else:
        values = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [values], tl.float32, True, 1)
    return values
