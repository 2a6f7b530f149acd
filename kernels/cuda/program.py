"""Runs a plan on a GPU."""

import ctypes
import os
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from weakref import WeakKeyDictionary

import numpy as np

from edge_infer.kernels.cuda.compiler import Binary, compile_launch
from edge_infer.kernels.cuda.driver import Gpu, Resource, bindings
from edge_infer.kernels.cuda.memory import DeviceArray
from edge_infer.kernels.cuda.streams import Stream
from edge_infer.kernels.plan import Buffer, Launch, Plan

_MOST_COMPILERS = 8  # a part of Triton is Python, so more threads gain nothing

# One copy of a weight on each GPU serves every batch size, for as long as its head lives.
_uploaded: WeakKeyDictionary[Buffer, dict[Gpu, DeviceArray]] = WeakKeyDictionary()


class Program:
    """A plan with its kernels loaded and its buffers allocated, but for the `outside` ones, which each run names.

    Its scratch memory serves one run at a time.
    """

    def __init__(
        self, gpu: Gpu, plan: Plan, outside: Collection[Buffer] = (), kernels: "Kernels | None" = None
    ) -> None:
        self.plan = plan
        self.arrays = {buffer: _allocate(gpu, buffer) for buffer in plan.buffers if buffer not in outside}
        kernels = kernels or Kernels(gpu)
        kernels.compile_ahead(plan.launches)
        self._kernels = list(map(kernels.load, plan.launches))

    def enqueue(self, stream: Stream, outside: Mapping[Buffer, int]) -> None:
        addresses = {**{buffer: array.address for buffer, array in self.arrays.items()}, **outside}
        for kernel, launch in zip(self._kernels, self.plan.launches, strict=True):
            kernel.enqueue(launch, addresses, stream)


class Kernels:
    """Compiles and loads a kernel once for all the launches that differ only in their arguments' values."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._loaded = gpu, dict[object, _Kernel]()

    def compile_ahead(self, launches: Iterable[Launch]) -> None:
        """Fill Triton's cache, side by side. A kernel that does not compile raises its error when it is loaded."""
        distinct = {launch.variant: launch for launch in launches}
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_COMPILERS)) as pool:
            for variant, launch in distinct.items():
                if variant not in self._loaded:
                    pool.submit(compile_launch, launch, self._gpu.target)

    def load(self, launch: Launch) -> "_Kernel":
        if (variant := launch.variant) not in self._loaded:
            self._loaded[variant] = _Kernel(self._gpu, compile_launch(launch, self._gpu.target))
        return self._loaded[variant]


def _allocate(gpu: Gpu, buffer: Buffer) -> DeviceArray:
    if buffer.zeroed:
        return DeviceArray.of(gpu, np.zeros(buffer.shape, buffer.dtype))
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
        binary, typed = self._binary, list[tuple[float, type]]()
        for argument in launch.arguments:
            if isinstance(argument, Buffer):
                typed.append((addresses[argument], ctypes.c_void_p))
            else:
                typed.append((argument, ctypes.c_int if isinstance(argument, int) else ctypes.c_float))
        typed += [(0, ctypes.c_void_p)] * (binary.parameters - len(typed))
        parameters = tuple(zip(*typed, strict=True))
        if binary.overlaps:
            self.gpu.call("cuLaunchKernelEx", self._overlapping(launch, stream), self._function, parameters, 0)
        else:
            shape = (launch.programs, 1, 1, binary.threads, 1, 1, binary.shared_bytes)
            self.gpu.call("cuLaunchKernel", self._function, *shape, stream.handle, parameters, 0)

    def _overlapping(self, launch: Launch, stream: Stream) -> object:
        """The settings of a launch that may start before the one ahead of it has ended."""
        driver = bindings()
        attribute = driver.CUlaunchAttribute()
        attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = launch.programs, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = self._binary.threads, 1, 1
        config.sharedMemBytes, config.hStream = self._binary.shared_bytes, stream.handle
        config.attrs, config.numAttrs = [attribute], 1
        return config
