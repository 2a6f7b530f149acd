"""What is done to each file, described so that another machine can do it."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edge_infer.backends import load_backend
from edge_infer.errors import InputError
from edge_infer.model_folder import LoadedModel, ModelFolder, Observer
from edge_infer.sources import Box, InputFile, PassedOver, expand_folders
from edge_infer.tasks import TASKS, Task
from edge_infer.views.drift import Drift
from edge_infer.views.results import ClipResult
from edge_infer.views.wanted import wanted_views
from edge_infer.xray.results import XrayResult


@dataclass(frozen=True)
class Outcome:
    path: Path
    result: ClipResult | XrayResult | InputError | None  # None for another modality, which is passed over
    pictures: str = ""  # HTML, for a report
    decided: int = 0  # frames or films, in this run
    resumed: bool = False  # from an earlier run
    drift: Drift | None = None  # of the scores up to this file
    missing: bool = False  # an earlier run finished the file, and it is not there now

    @property
    def scored(self) -> bool:
        """Whether there is a result, be it of a part of the file."""
        return not (self.result is None or isinstance(self.result, InputError))

    @property
    def frames(self) -> int:
        """How many have a result. A film counts as one."""
        return self.result.frames if isinstance(self.result, ClipResult) else int(self.scored)

    @property
    def failure(self) -> InputError | None:
        """Why the file is unreadable or incomplete, if it is."""
        if self.missing:
            return InputError(self.path, "is not there now; its rows from the stopped run are kept")
        if self.result is None or isinstance(self.result, InputError):
            return self.result
        return InputError(self.path, self.result.error) if self.result.error else None


def list_files(inputs: list[Path]) -> tuple[list[InputFile], list[PassedOver]]:
    """The files in and below `inputs`, and the others, which are passed over."""
    paths, passed_over = expand_folders(inputs)
    named = set(inputs)
    return [InputFile(path, path in named, number) for number, path in enumerate(paths)], passed_over


def is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113 (Path.is_file can raise)


def may_restart(files: list[InputFile]) -> bool:
    """With no file to read, a restart could only destroy."""
    return any(is_readable(file.path) for file in files)


@dataclass(frozen=True)
class Job:
    model: ModelFolder[Any] = field(repr=False)
    backend: str = "auto"
    threads: int | None = None
    crop: Sequence[int] | None = None
    pictures: bool = False  # for a report
    only: Iterable[str] | None = None  # the wanted views

    def __post_init__(self) -> None:
        self.task.check_options(crop=self.crop, only=self.only)
        self.task.check_model(self.model)
        if self.crop is not None:
            Box.from_crop(self.crop)
        if self.only is not None:
            object.__setattr__(self, "only", wanted_views(self.model.manifest.classes, self.only))

    @property
    def task(self) -> Task:
        return TASKS[self.model.manifest.task]

    @property
    def about(self) -> str:
        return self.task.summary.describe_model(self.model.manifest)

    def load(self) -> Any:
        """The task's classifier."""
        backend = load_backend(self.model.network(), self.backend, self.threads)
        return self.task.classifier(self.model, backend, self.threads, self.only)

    def outcomes(
        self, classifier: LoadedModel, files: list[InputFile], observer: Observer
    ) -> Generator[Outcome, None, None]:
        """One for each file, in order."""
        task, decided = self.task, 0

        def on_step(step: Any) -> None:
            nonlocal decided
            decided += 1
            observer.on_step(step)
            if pictures:
                pictures.add(step)

        with closing(classifier.score_files(files, self.crop, observer._replace(on_step=on_step))) as results:
            for file in files:
                decided = 0
                pictured = self.pictures and file.number < task.most_pictured
                pictures = task.report_pictures(self.model.manifest) if pictured else None
                result = next(results)
                yield Outcome(file.path, result, pictures.html() if pictures and decided else "", decided)
