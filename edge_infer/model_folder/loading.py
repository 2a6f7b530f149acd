"""What both classifiers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from edge_infer.backends import Backend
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
            raise UsageError("the model is closed; load it again")
        return self._engine
