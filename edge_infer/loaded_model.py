"""What both classifiers have in common."""

from typing import TypeVar

from edge_infer.arrays import Picture
from edge_infer.backends import Backend
from edge_infer.backends.base import gpu_errors
from edge_infer.errors import UsageError
from edge_infer.kernels.cuda.memory import CudaArray, is_on_gpu, to_host
from edge_infer.manifest import Manifest
from edge_infer.preprocess import Color, to_grey

Loaded = TypeVar("Loaded", bound="LoadedModel")


class LoadedModel:
    """A model's manifest, and the backend that runs it."""

    def __init__(self, manifest: Manifest, backend: Backend) -> None:
        self.manifest = manifest
        self.classes = tuple(manifest.classes)
        self.threshold = manifest.scorer.threshold
        self.backend = backend.name
        self.passed_over = dict(backend.passed_over)
        self._engine: Backend | None = backend

    def __enter__(self: Loaded) -> Loaded:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the backend's threads and weights."""
        engine, self._engine = self._engine, None
        if engine:
            engine.close()

    @property
    def engine(self) -> Backend:
        if self._engine is None:
            raise UsageError("the model is closed; load it again")
        return self._engine


def grey_on_host(image: Picture | CudaArray, color: Color) -> Picture:
    """Preprocessing runs on the CPU, so a picture on a GPU is fetched."""
    if is_on_gpu(image):
        with gpu_errors():
            image = to_host(image)
    return to_grey(image, color)
