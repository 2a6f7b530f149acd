"""Chooses a backend, and trusts it only once it has reproduced the model's probes."""

import importlib

from edge_infer.backends.base import Backend, Network
from edge_infer.errors import BackendError, UsageError
from edge_infer.kernels.cuda.driver import open_gpu
from edge_infer.system.cores import usable_cores
from edge_infer.system.gpu import gpu_errors

__all__ = ["BACKENDS", "GPU_BACKENDS", "Backend", "Network", "default_threads", "load_backend"]

# Fastest first. Each module is imported only when it is tried.
BACKENDS = {
    "tensorrt": ("edge_infer.backends.tensorrt", "TensorRtBackend"),
    "cuda": ("edge_infer.backends.cuda", "CudaBackend"),
    "onnxruntime-cuda": ("edge_infer.backends.onnx_runtime", "OnnxRuntimeCudaBackend"),
    "native": ("edge_infer.backends.native", "NativeBackend"),
    "onnxruntime": ("edge_infer.backends.onnx_runtime", "OnnxRuntimeBackend"),
}
GPU_BACKENDS = ("tensorrt", "cuda", "onnxruntime-cuda")
_MOST_DEFAULT_THREADS = 8  # one decoder cannot feed more


def default_threads() -> int:
    return min(usable_cores(), _MOST_DEFAULT_THREADS)


def load_backend(network: Network, name: str = "auto", threads: int | None = None) -> Backend:
    """The backend called `name`, which never falls back, or for "auto" the fastest that works."""
    if name != "auto" and name not in BACKENDS:
        raise BackendError(f"there is no backend {name!r}; choose from auto, {', '.join(BACKENDS)}")
    if threads is None:
        threads = default_threads()
    if not 1 <= threads <= 256:
        raise UsageError(f"threads is {threads}; expected 1 to 256")
    causes: dict[str, str] = {}
    for candidate in BACKENDS if name == "auto" else [name]:
        try:
            kind = _find_class(candidate)
            if name == "auto":
                kind.check_is_faster()
            backend = kind(network, threads)
            network.check_probes(backend.infer)
        except BackendError as error:
            if name != "auto":
                raise type(error)(f"backend {name}: {error}") from error
            causes[candidate] = str(error)
        else:
            backend.passed_over = causes
            return backend
    raise BackendError(". ".join(f"backend {candidate}: {cause}" for candidate, cause in causes.items()))


def _find_class(name: str) -> type[Backend]:
    if name in GPU_BACKENDS:
        with gpu_errors():
            open_gpu(0)  # before any import, so that a machine with no GPU loses no time
    module, kind = BACKENDS[name]
    try:
        found: type[Backend] = getattr(importlib.import_module(module), kind)
    except (ImportError, AttributeError) as error:
        raise BackendError(f"a library that it needs is broken ({error}); install that again") from error
    return found
