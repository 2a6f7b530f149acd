"""Chooses a backend, and trusts it only once it has reproduced the model's probes."""

import importlib
from collections.abc import Callable

import numpy as np

from edge_infer.backends.base import Backend
from edge_infer.cores import usable_cores
from edge_infer.errors import BackendError, UsageError
from edge_infer.kernels.mahalanobis.onnx_graph import mahalanobis_graph
from edge_infer.model_folder import ModelFolder

__all__ = ["BACKENDS", "Backend", "load_backend"]

# Fastest first. Each module is imported only when it is tried.
BACKENDS = {
    "onnxruntime": ("edge_infer.backends.onnx_runtime", "OnnxRuntimeBackend"),
}
PROBE_TOLERANCE = 0.05
_MOST_DEFAULT_THREADS = 8  # one decoder cannot feed more


def load_backend(model: ModelFolder, name: str = "auto", threads: int | None = None) -> Backend:
    """The backend called `name`, which never falls back, or for "auto" the fastest that works."""
    if name != "auto" and name not in BACKENDS:
        raise BackendError(f"there is no backend {name!r}; choose from auto, {', '.join(BACKENDS)}")
    if threads is None:
        threads = min(usable_cores(), _MOST_DEFAULT_THREADS)
    if not 1 <= threads <= 256:
        raise UsageError(f"threads is {threads}; expected 1 to 256")
    head = mahalanobis_graph(model.gaussians.means, model.gaussians.whitening)
    causes = []
    for candidate in BACKENDS if name == "auto" else [name]:
        module, kind = BACKENDS[candidate]
        create: Callable[..., Backend] = getattr(importlib.import_module(module), kind)
        try:
            backend = create(model.backbone, head, threads)
            _check_probes(backend, model)
        except BackendError as error:
            causes.append(f"backend {candidate}: {error}")
        else:
            return backend
    raise BackendError("; ".join(causes))


def _check_probes(backend: Backend, model: ModelFolder) -> None:
    for probe, expected in zip(model.probes, model.manifest.probe_scores, strict=True):
        score = float(backend.infer(probe[None]).min())
        if not np.isclose(score, expected, rtol=PROBE_TOLERANCE, atol=0):
            raise BackendError(
                f"it scores a probe {score:.4g} where the model expects {expected:.4g}, so its views "
                "cannot be trusted; use another backend, or export the model again"
            )
