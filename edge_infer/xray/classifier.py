"""The chest X-ray classifier that hosts embed."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.backends import Backend, default_threads, load_backend
from edge_infer.backends.base import Outputs
from edge_infer.errors import InputError, ModelError, UsageError
from edge_infer.kernels.cuda.memory import CudaArray
from edge_infer.model_folder import LoadedModel, ModelFolder, Observer, XrayHead
from edge_infer.model_folder.ensemble import winners
from edge_infer.preprocess import prepare_film
from edge_infer.preprocess.xray import is_negative
from edge_infer.sources import InputFile
from edge_infer.sources.films import Film, read_film
from edge_infer.sources.in_memory import Color, grey_on_host
from edge_infer.system.read_ahead import map_ahead
from edge_infer.xray.results import FilmStep, Reason, XrayResult

_BATCH = 8


AnyFilm: TypeAlias = str | PathLike[str] | Picture | CudaArray


@dataclass(frozen=True)
class _Input:
    source: str | None
    pixels: Picture
    reason: Reason | None


def check_is_enrolled(model: ModelFolder[XrayHead]) -> None:
    if not model.manifest.classes:
        raise ModelError(f"{model.folder}: has no classes yet; give it some with `edge-infer enroll`")


class XrayClassifier(LoadedModel):
    """Gives a chest X-ray one of the enrolled classes, or rejects the picture. One instance can serve many threads."""

    def __init__(self, model: ModelFolder[XrayHead], backend: Backend, threads: int | None = None) -> None:
        super().__init__(model.manifest, backend)
        self._threads = threads or default_threads()

    @classmethod
    def load(
        cls, path: str | PathLike[str] | None, backend: str = "auto", *, threads: int | None = None
    ) -> "XrayClassifier":
        """Load a model folder from `enroll`. `threads` defaults to the usable cores, up to 8."""
        model = ModelFolder.open_as(XrayHead, path)
        check_is_enrolled(model)
        return cls(model, load_backend(model.network(), backend, threads), threads)

    def predict(self, film: AnyFilm, color: Color = "rgb") -> XrayResult:
        """Score one file, or one uint8 array (H, W) or (H, W, 3). Raises InputError for an unreadable file."""
        return self._decide([self._prepare(film, color)], self.engine.infer)[0].result

    def predict_batch(self, films: Iterable[AnyFilm], color: Color = "rgb") -> list[XrayResult]:
        """A result for each film, in order. That of an unreadable file has `error` set, and is not accepted."""
        return list(self.stream(films, color))

    def stream(self, films: Iterable[AnyFilm], color: Color = "rgb") -> Generator[XrayResult, None, None]:
        """As `predict_batch`, yielding results as they come. Each core decodes and scores batches of its own."""
        if isinstance(films, str | PathLike):
            raise UsageError(f"expected several films, not one path; pass [{str(films)!r}], or call predict")
        if isinstance(films, np.ndarray) and (films.ndim == 2 or films.shape[2:] in ((1,), (3,))):
            raise UsageError(f"an array of shape {films.shape} is one film; pass it to predict, or in a list")
        return (_result_of(step) for step in self._steps(films, color) if step)

    def score_files(
        self, files: list[InputFile], crop: Sequence[int] | None, observer: Observer
    ) -> Generator[XrayResult | InputError | None, None, None]:
        with closing(self._steps(files, "rgb")) as steps:
            for step in steps:
                if isinstance(step, FilmStep):
                    observer.on_step(step)
                yield step.result if isinstance(step, FilmStep) else step

    def _steps(
        self, films: Iterable[AnyFilm | InputFile], color: Color
    ) -> Generator[FilmStep | InputError | None, None, None]:
        # An array is taken in at once, since its owner may write the next film into it.
        items = (film if isinstance(film, str | PathLike | InputFile) else self._prepare(film, color) for film in films)
        batches = iter(lambda: list(itertools.islice(items, _BATCH)), [])
        with closing(map_ahead(self._score_batch, batches, self._threads)) as scored:
            for steps in scored:
                yield from steps

    def _score_batch(self, items: list[str | PathLike[str] | InputFile | _Input]) -> list[FilmStep | InputError | None]:
        slots: list[_Input | InputError | None] = []
        for item in items:
            try:
                slots.append(item if isinstance(item, _Input) else self._prepare(item, "rgb"))
            except InputError as error:
                skipped = isinstance(item, InputFile) and item.may_skip(error)
                slots.append(None if skipped else error)
        inputs = [slot for slot in slots if isinstance(slot, _Input)]
        steps = iter(self._decide(inputs, self.engine.infer_on_one_lane) if inputs else ())
        return [next(steps) if isinstance(slot, _Input) else slot for slot in slots]

    def _prepare(self, item: AnyFilm | InputFile, color: Color) -> _Input:
        if isinstance(item, InputFile):
            source, film = str(item.path), read_film(item.path, any_modality=item.named)
        elif isinstance(item, str | PathLike):
            source, film = str(Path(item)), read_film(item, any_modality=True)
        else:
            source, film = None, Film(grey_on_host(item, color))
        size_px = self.manifest.preprocessing.size_px
        if (pixels := prepare_film(film.image, size_px)) is None:
            return _Input(source, np.zeros((size_px, size_px), np.uint8), "blank")
        return _Input(source, pixels, film.disqualified)

    def _decide(self, inputs: list[_Input], infer: Callable[[Picture], Outputs]) -> list[FilmStep]:
        assert self.manifest.vote
        outputs = infer(np.stack([item.pixels for item in inputs]))
        steps = []
        for row, (item, best) in enumerate(zip(inputs, winners(outputs, self.manifest.vote.rule), strict=True)):
            shares, agreement, score = outputs["soft"][row], outputs["hard"][row, best], outputs["distances"][row, 0]
            if not np.isfinite([*shares, agreement, score]).all():
                shares, agreement, score = np.full(len(shares), 1 / len(shares)), 0.0, math.inf
            reason = item.reason or ("not_a_chest_xray" if score > self.threshold else None)
            reason = reason or ("negative" if is_negative(item.pixels) else None)
            result = XrayResult(
                source=item.source,
                label=None if reason else self.classes[best],
                best_label=self.classes[best],
                accepted=reason is None,
                reason=reason,
                probabilities=dict(zip(self.classes, shares.tolist(), strict=True)),
                agreement=round(float(agreement), 6),
                score=float(score),
            )
            steps.append(FilmStep(result, item.pixels))
        return steps


def _result_of(step: FilmStep | InputError) -> XrayResult:
    return XrayResult(step.source, error=step.cause) if isinstance(step, InputError) else step.result
