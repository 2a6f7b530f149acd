"""Arrays on the GPU and in pinned memory, and other libraries' arrays through `__cuda_array_interface__`."""

import math
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge_infer.kernels.cuda.driver import CudaError, Gpu, Resource, bindings, call, open_gpu
from edge_infer.kernels.cuda.streams import Event, Stream, await_before_release


class CudaArray(Protocol):
    """A torch, CuPy, pycuda or numba array on a GPU."""

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...


def is_on_gpu(array: object) -> bool:
    return hasattr(array, "__cuda_array_interface__")


class DeviceArray(Resource):
    """A C-ordered array on the GPU, aligned to 256 bytes. torch, CuPy and pycuda take it without a copy."""

    last_use: Event | None = None  # after work that uses it and may still be queued

    def __init__(self, gpu: Gpu, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.size_bytes = math.prod(shape) * self.dtype.itemsize
        self.stream: int | None = None  # where work that writes it may still be queued
        super().__init__(gpu, gpu.call("cuMemAlloc", max(1, self.size_bytes)), "cuMemFree")
        self.address = int(self.handle)

    def __del__(self) -> None:
        await_before_release(self.last_use)
        super().__del__()

    @staticmethod
    def of(gpu: Gpu, array: NDArray[Any]) -> "DeviceArray":
        """A copy of a host array, which any stream may read at once."""
        array = np.ascontiguousarray(array)
        copy, stream = DeviceArray(gpu, array.shape, array.dtype), Stream(gpu)
        stream.copy(copy.address, array.ctypes.data, copy.size_bytes)
        stream.synchronise()
        return copy

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self.address if self.size_bytes else 0, False)
        return {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "data": data, "stream": self.stream}


class _Pinned(Resource):
    def __init__(self, gpu: Gpu, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        super().__init__(gpu, gpu.call("cuMemHostAlloc", math.prod(shape) * dtype.itemsize, 0), "cuMemFreeHost")
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": dtype.str, "data": (self.handle, False)}


def pinned_array(gpu: Gpu, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros in host memory that the GPU copies to and from by itself. It is freed with the last view of it."""
    array = np.asarray(_Pinned(gpu, shape, np.dtype(dtype)))
    array.fill(0)
    return array


class Borrowed:
    """A host's array on a GPU, as its `__cuda_array_interface__` describes it."""

    def __init__(self, array: CudaArray) -> None:
        self._owner, self._interface = array, array.__cuda_array_interface__
        if self._interface.get("mask") is not None:
            raise ValueError("the array has a mask; pass a plain array")
        self.shape = tuple(map(int, self._interface["shape"]))
        self.dtype = np.dtype(self._interface["typestr"])
        self.address = int(self._interface["data"][0])
        packed = [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(self.shape))]
        self.strides = tuple(map(int, self._interface.get("strides") or packed))
        self.contiguous = all(n == 1 or a == b for n, a, b in zip(self.shape, self.strides, packed, strict=True))
        reaches = [(count - 1) * stride for count, stride in zip(self.shape, self.strides, strict=True)]
        self.bytes_before = -sum(reach for reach in reaches if reach < 0)  # with strides that run backwards
        self.span_bytes = sum(map(abs, reaches)) + self.dtype.itemsize
        self.gpu = open_gpu(_ordinal_of(self.address) if self.address else 0)

    def await_producer(self, stream: Stream, caller_chose_stream: bool = False) -> None:
        """Make `stream` wait for whatever is still writing the array."""
        if (producer := self._interface.get("stream")) is not None:
            stream.wait_for(Stream(self.gpu, producer))
        elif self._interface["version"] < 3 and not caller_chose_stream:
            self.gpu.synchronise()  # torch's interface does not say which stream it uses


def _ordinal_of(address: int) -> int:
    which = bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    try:
        return int(call("cuPointerGetAttribute", which, address))
    except CudaError:  # this thread may have no context. Any will do, but starting one takes memory on its GPU.
        return int(open_gpu(0).call("cuPointerGetAttribute", which, address))


def to_host(array: CudaArray | NDArray[Any]) -> NDArray[Any]:
    """A NumPy copy of an array on a GPU, with any strides, once it is written. A host array passes through."""
    if not hasattr(array, "__cuda_array_interface__"):
        return np.asarray(array)
    borrowed = Borrowed(array)
    if 0 in borrowed.shape:
        return np.empty(borrowed.shape, borrowed.dtype)
    before, span = borrowed.bytes_before, np.empty(borrowed.span_bytes, np.uint8)
    # On the default stream, which is where pycuda works when it names none.
    stream = Stream(borrowed.gpu, 0)
    borrowed.await_producer(stream)
    stream.copy(span.ctypes.data, borrowed.address - before, span.size)
    stream.synchronise()
    return np.ndarray(borrowed.shape, borrowed.dtype, span, before, borrowed.strides)
