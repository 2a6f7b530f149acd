"""What both classifiers have in common."""

import ctypes
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

from edge_infer.backends import GPU_BACKENDS, Backend
from edge_infer.errors import UsageError
from edge_infer.model_folder.manifest import Manifest
from edge_infer.sources import Clip, InputFile

Loaded = TypeVar("Loaded", bound="LoadedModel")


class Observer(NamedTuple):
    """Callbacks for the work on a file."""

    on_open: Callable[[Clip], object] = lambda _: None
    on_step: Callable[[Any], object] = lambda _: None  # with each frame's or film's step


class LoadedModel(ABC):
    """A model's manifest, and the backend that runs it."""

    def __init__(self, manifest: Manifest, backend: Backend) -> None:
        self.manifest = manifest
        self.classes = tuple(manifest.classes)
        self.threshold = manifest.scorer.threshold
        self.backend = backend.name
        self.passed_over = dict(backend.passed_over)
        self._engine: Backend | None = backend
        self._why_closed = "the model is closed; load it again"
        _loaded.add(self)

    def __enter__(self: Loaded) -> Loaded:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the backend's threads and weights."""
        engine, self._engine = self._engine, None
        if engine:
            engine.close()

    @abstractmethod
    def score_files(
        self, files: list[InputFile], crop: Sequence[int] | None, observer: Observer
    ) -> Generator[Any, None, None]:
        """For each file, after its steps: its result, its InputError, or None if it is skipped."""

    @property
    def engine(self) -> Backend:
        if self._engine is None:
            raise UsageError(self._why_closed)
        return self._engine

    def _after_fork(self) -> None:
        if self._engine is None:
            return
        # Never freed, not even at exit: ONNX Runtime would wait for ever for threads that only the parent has.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._engine))
        if self.backend in GPU_BACKENDS:
            self._engine = None
            self._why_closed = "a forked process cannot use its parent's GPU; spawn it, or fork before loading a model"


def _tell_models_of_fork() -> None:
    for model in _loaded:
        model._after_fork()


_loaded = WeakSet[LoadedModel]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_tell_models_of_fork)
