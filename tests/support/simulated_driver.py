"""A stand-in for the CUDA driver, on host memory, with kernels in Triton's interpreter.

It checks the host's side: contexts, order, waits, bounds and leaks. It proves nothing about a GPU.
Work runs as late as the rules allow, and new memory is full of NaN, so a missing wait gives a wrong result.
"""

import ctypes
import itertools
import threading
from collections import Counter, defaultdict, deque
from contextlib import suppress

import numpy as np

from edge_infer.kernels.cuda.compiler import Binary

_NEED_NO_CONTEXT = ("cuDevice", "cuDriver", "cuCtxPush", "cuPointer", "cuGetError")
_BARRED_IN_A_CAPTURE = ("cuMemAlloc", "cuModuleLoadData", "cuStreamSynchronize", "cuCtxSynchronize")
_RELEASES = {"cuMemFreeHost", "cuStreamDestroy", "cuEventDestroy", "cuGraphDestroy", "cuGraphExecDestroy"}


class SimulatedDriver:
    def __init__(self, real, interpreter, has_real_driver):
        self._real, self._interpreter, self._has_real_driver = real, interpreter, has_real_driver
        self._numbers, self._thread, self._lock = itertools.count(1000), threading.local(), threading.RLock()
        self._queues, self._captures, self._launches = defaultdict(deque), {}, []
        self.alive = {}  # by handle
        self.calls = Counter()
        self.failing = set()

    def __getattr__(self, name):
        real = getattr(self._real, name)
        if not name.startswith("cu"):
            return real

        def call(*arguments):
            if not self._has_real_driver:
                with suppress(RuntimeError):  # NVIDIA's bindings check the arguments, and then find no driver
                    real(*arguments)
            assert name.startswith(_NEED_NO_CONTEXT) or self.depth, f"{name} needs a current context"
            assert not (self._captures and name in _BARRED_IN_A_CAPTURE), f"{name} during a capture"
            if name in self.failing:
                return (self._real.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
            with self._lock:
                self.calls[name] += 1
                result = getattr(self, "_release" if name in _RELEASES else f"_{name}")(*arguments)
            return (self._real.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

        return call

    @property
    def depth(self):
        return getattr(self._thread, "depth", 0)

    def compile(self, launch, target):
        """In place of `compile_launch`, so that the interpreter can find the kernel again."""
        with self._lock:
            dtypes = [getattr(argument, "dtype", None) for argument in launch.arguments]
            self._launches.append((launch.kernel, launch.constants, dtypes))
            number = str(len(self._launches) - 1).encode()
        overlaps = target.overlaps and launch.overlaps
        return Binary(launch.kernel.__name__, number, 32 * launch.warps, 0, len(launch.arguments) + 2, "", overlaps)

    def enqueue(self, stream, work):
        self._captures.get(int(stream), self._queues[int(stream)]).append(work)

    def memory(self, address):
        """The bytes from `address` to the end of its allocation."""
        for start, block in list(self.alive.items()):
            if isinstance(block, np.ndarray) and start <= address < start + block.size:
                return block[address - start :]
        raise AssertionError("the address is not in allocated memory")

    def _new(self, kind, content=None):
        self.alive[handle := next(self._numbers)] = content
        return kind(handle)

    def _release(self, handle):
        del self.alive[int(handle)]

    def _cuGetErrorString(self, _status):
        return b"out of memory"

    def _cuDriverGetVersion(self):
        return 12060

    def _cuDeviceGetCount(self):
        return 1

    def _cuDeviceGet(self, ordinal):
        return self._real.CUdevice(ordinal)

    def _cuDeviceGetName(self, length, _device):
        return b"Simulated GPU".ljust(length, b"\0")

    def _cuDeviceTotalMem(self, _device):
        return 2**30

    def _cuDeviceGetAttribute(self, attribute, _device):
        return {"MAJOR": 9, "MINOR": 0, "COUNT": 4, "OPTIN": 232_448}[attribute.name.rpartition("_")[2]]

    def _cuDevicePrimaryCtxRetain(self, _device):
        return self._real.CUcontext(1)

    def _cuCtxPushCurrent(self, _context):
        self._thread.depth = self.depth + 1

    def _cuCtxPopCurrent(self):
        self._thread.depth -= 1
        return self._real.CUcontext(1)

    def _cuCtxSynchronize(self):
        for stream in list(self._queues):
            self._cuStreamSynchronize(stream)

    def _cuMemHostAlloc(self, size, _flags):
        assert size > 0
        block = np.full(size + 256, 255, np.uint8)
        block = block[-block.ctypes.data % 256 :][:size]
        self.alive[block.ctypes.data] = block
        return block.ctypes.data

    def _cuMemAlloc(self, size):
        return self._real.CUdeviceptr(self._cuMemHostAlloc(size, 0))

    def _cuMemFree(self, address):
        self._release(address)  # at once: work that is still queued then finds its memory gone

    def _cuPointerGetAttribute(self, _attribute, address):
        self.memory(address)
        return 0

    def _cuMemcpyAsync(self, destination, source, size, stream):
        def copy():
            ours = []
            for address in (destination, source):
                with suppress(AssertionError):  # one side may be the host's own memory
                    ours.append(self.memory(address).size)
            assert size <= min(ours)
            ctypes.memmove(destination, source, size)

        self.enqueue(stream, copy)

    def _cuStreamCreate(self, _flags):
        return self._new(self._real.CUstream)

    def _cuStreamSynchronize(self, stream):
        while self._queues[int(stream)]:
            self._queues[int(stream)].popleft()()

    def _cuEventCreate(self, _flags):
        return self._new(self._real.CUevent)

    def _cuEventRecord(self, event, stream):
        self.alive[int(event)] = int(stream)

    def _cuEventSynchronize(self, event):
        self._cuStreamSynchronize(self.alive[int(event)])

    def _cuEventElapsedTime(self, start, end):
        assert None not in (self.alive[int(start)], self.alive[int(end)]), "both must have been recorded"
        return 1.0

    def _cuStreamWaitEvent(self, stream, event, _flags):
        producer = self.alive[int(event)]
        self.enqueue(stream, lambda: self._cuStreamSynchronize(producer))

    def _cuStreamBeginCapture(self, stream, _mode):
        self._captures[int(stream)] = []

    def _cuStreamEndCapture(self, stream):
        return self._new(self._real.CUgraph, self._captures.pop(int(stream)))

    def _cuGraphInstantiate(self, graph, _flags):
        return self._new(self._real.CUgraphExec, self.alive[int(graph)])

    def _cuGraphLaunch(self, graph, stream):
        self._queues[int(stream)].extend(self.alive[int(graph)])

    def _cuModuleLoadData(self, cubin):
        return self._new(self._real.CUmodule, self._launches[int(cubin)])

    def _cuModuleUnload(self, module):
        self._release(module)

    def _cuModuleGetFunction(self, module, _name):
        return self._real.CUfunction(int(module))

    def _cuFuncSetAttribute(self, _function, _attribute, _value):
        pass

    def _cuLaunchKernelEx(self, config, function, parameters, extra):
        assert config.attrs[0].value.programmaticStreamSerializationAllowed == config.numAttrs == 1
        self._cuLaunchKernel(function, config.gridDimX, *[None] * 6, int(config.hStream), parameters, extra)

    def _cuLaunchKernel(self, function, programs, _y, _z, _threads, _ty, _tz, _shared, stream, parameters, _extra):
        values, types = parameters

        def run():
            kernel, constants, dtypes = self.alive[int(function)]
            assert values[len(dtypes) :] == (0, 0), "Triton's scratch pointers come last"
            arguments = [
                kind(value).value if dtype is None else self.memory(value).view(dtype)
                for value, kind, dtype in zip(values, types, dtypes, strict=False)
            ]
            self._interpreter.run(kernel, programs, arguments, constants)

        assert programs > 0
        self.enqueue(stream, run)
