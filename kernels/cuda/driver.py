"""Calls into the CUDA driver, with every status checked."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from typing import Any

from edge_infer.kernels.plan import Target

_OVERLAP_CAPABILITY, _OVERLAP_DRIVER = 90, 12030  # programmatic dependent launch in a graph: Hopper, and CUDA 12.3


class CudaError(RuntimeError):
    """The GPU, its driver or a library for it is missing, or a call failed."""


@cache
def bindings() -> Any:
    """NVIDIA's module of driver calls, with the driver started."""
    try:  # first, so that a machine with no GPU never pays for the import
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise CudaError("there is no NVIDIA driver; install it, or start the container with --gpus all") from error
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise CudaError("cuda-bindings is missing; in the edge-infer checkout, run: pip install '.[cuda]'") from error
    _checked(driver, "cuInit", 0)
    return driver


def call(name: str, *arguments: Any) -> Any:
    """The driver function's result, if it has one. Raises CudaError unless it succeeds."""
    return _checked(bindings(), name, *arguments)


def _checked(driver: Any, name: str, *arguments: Any) -> Any:
    try:
        results = getattr(driver, name)(*arguments)
    except RuntimeError as error:  # the driver is older than the bindings, and lacks the function
        raise CudaError(f"{name} failed ({error}); install the cuda-bindings that matches the driver") from error
    if status := results[0]:  # success is 0
        described, text = driver.cuGetErrorString(status)
        meaning = f" ({text.decode()})" if described == driver.CUresult.CUDA_SUCCESS else ""
        raise CudaError(f"{name} failed with {status.name}{meaning}")
    return results[1] if len(results) > 1 else None


def driver_version() -> str:
    """The newest CUDA that the driver supports."""
    version = call("cuDriverGetVersion")
    return f"{version // 1000}.{version % 1000 // 10}"


def list_gpus() -> list["Gpu"]:
    return [open_gpu(ordinal) for ordinal in range(call("cuDeviceGetCount"))]


@cache
def open_gpu(ordinal: int, /) -> "Gpu":
    """The GPU with this number among those that CUDA_VISIBLE_DEVICES leaves visible."""
    return Gpu(ordinal)


class Gpu:
    """One device. Its context starts on first use, and lasts as long as the process."""

    def __init__(self, ordinal: int) -> None:
        self._device = call("cuDeviceGet", ordinal)
        self.capturing = threading.Lock()  # waiting for the whole device would break a capture
        self.name: str = call("cuDeviceGetName", 256, self._device).partition(b"\0")[0].decode()
        self.memory_bytes: int = call("cuDeviceTotalMem", self._device)
        capability = 10 * self._attribute("COMPUTE_CAPABILITY_MAJOR") + self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.target = Target(
            capability,
            self._attribute("MULTIPROCESSOR_COUNT"),
            self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            overlaps=capability >= _OVERLAP_CAPABILITY and call("cuDriverGetVersion") >= _OVERLAP_DRIVER,
        )

    @contextmanager
    def current(self) -> Iterator[None]:
        call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            call("cuCtxPopCurrent")

    def call(self, name: str, *arguments: Any) -> Any:
        """As `call`, in this device's context. A frame takes two of these, and `current` would double their cost."""
        driver = bindings()
        _checked(driver, "cuCtxPushCurrent", self._context)
        try:
            return _checked(driver, name, *arguments)
        finally:
            _checked(driver, "cuCtxPopCurrent")

    def synchronise(self) -> None:
        with self.capturing:
            self.call("cuCtxSynchronize")

    @cached_property
    def _context(self) -> Any:
        return call("cuDevicePrimaryCtxRetain", self._device)

    def _attribute(self, name: str) -> int:
        attribute = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(call("cuDeviceGetAttribute", attribute, self._device))


class Resource:
    """Something of the driver's, given back by the function `release` when its last reference goes."""

    def __init__(self, gpu: Gpu, handle: Any, release: str | None) -> None:
        self.gpu, self.handle, self._release = gpu, handle, release

    def __del__(self) -> None:
        # A release fails only in a context that is already lost, or in an interpreter that is shutting down.
        if release := getattr(self, "_release", None):
            with suppress(Exception):
                self.gpu.call(release, self.handle)
