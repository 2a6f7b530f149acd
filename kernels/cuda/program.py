"""Runs a plan on a GPU."""

import ctypes
from collections.abc import Collection, Mapping
from weakref import WeakKeyDictionary

from edge_infer.kernels.cuda.compiler import Binary, compile_launch
from edge_infer.kernels.cuda.driver import Gpu, Resource, bindings
from edge_infer.kernels.cuda.memory import DeviceArray
from edge_infer.kernels.cuda.streams import Stream
from edge_infer.kernels.plan import Buffer, Launch, Plan

# One copy of a weight on each GPU serves every batch size, for as long as its head lives.
_uploaded: WeakKeyDictionary[Buffer, dict[Gpu, DeviceArray]] = WeakKeyDictionary()


class Program:
    """A plan with its kernels loaded and its buffers allocated, but for the `outside` ones, which each run names.

    Its scratch memory serves one run at a time.
    """

    def __init__(self, gpu: Gpu, plan: Plan, outside: Collection[Buffer] = ()) -> None:
        self.plan = plan
        self.arrays = {buffer: _allocate(gpu, buffer) for buffer in plan.buffers if buffer not in outside}
        self._kernels = list(map(Kernels(gpu).load, plan.launches))

    def enqueue(self, stream: Stream, outside: Mapping[Buffer, int]) -> None:
        addresses = {**{buffer: array.address for buffer, array in self.arrays.items()}, **outside}
        for kernel, launch in zip(self._kernels, self.plan.launches, strict=True):
            kernel.enqueue(launch, addresses, stream)


class Kernels:
    """Compiles and loads a kernel once for all the launches that differ only in their arguments' values."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._loaded = gpu, dict[object, _Kernel]()

    def load(self, launch: Launch) -> "_Kernel":
        if (variant := launch.variant) not in self._loaded:
            self._loaded[variant] = _Kernel(self._gpu, compile_launch(launch, self._gpu.target))
        return self._loaded[variant]


def _allocate(gpu: Gpu, buffer: Buffer) -> DeviceArray:
    if buffer.content is None:
        return DeviceArray(gpu, buffer.shape, buffer.dtype)
    copies = _uploaded.setdefault(buffer, {})
    if gpu not in copies:
        copies[gpu] = DeviceArray.of(gpu, buffer.content)
    return copies[gpu]


class _Kernel(Resource):
    def __init__(self, gpu: Gpu, binary: Binary) -> None:
        super().__init__(gpu, gpu.call("cuModuleLoadData", binary.cubin), "cuModuleUnload")
        self._binary = binary
        self._function = gpu.call("cuModuleGetFunction", self.handle, binary.name.encode())
        limit = bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        gpu.call("cuFuncSetAttribute", self._function, limit, binary.shared_bytes)  # the default is 48 KiB

    def enqueue(self, launch: Launch, addresses: Mapping[Buffer, int], stream: Stream) -> None:
        typed: list[tuple[float, type]] = []
        for argument in launch.arguments:
            if isinstance(argument, Buffer):
                typed.append((addresses[argument], ctypes.c_void_p))
            else:
                typed.append((argument, ctypes.c_int if isinstance(argument, int) else ctypes.c_float))
        typed += [(0, ctypes.c_void_p)] * (self._binary.parameters - len(typed))
        shape = (launch.programs, 1, 1, self._binary.threads, 1, 1, self._binary.shared_bytes)
        self.gpu.call("cuLaunchKernel", self._function, *shape, stream.handle, tuple(zip(*typed, strict=True)), 0)
