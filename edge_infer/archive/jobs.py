"""What is done to each file, described so that another machine can do it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

from edge_infer.backends import load_backend
from edge_infer.errors import InputError, OtherModalityError
from edge_infer.model_folder import ModelFolder
from edge_infer.outputs import page
from edge_infer.outputs.clip_report import ClipSection
from edge_infer.outputs.report import MOST_CLIP_SECTIONS, MOST_THUMBNAILS
from edge_infer.sources import Clip, expand_folders, open_video
from edge_infer.sources.films import read_film
from edge_infer.views.classifier import Step, ViewClassifier
from edge_infer.views.results import ClipResult
from edge_infer.xray.classifier import Found, XrayClassifier
from edge_infer.xray.preprocess import prepare_film
from edge_infer.xray.results import XrayResult

Classifier: TypeAlias = ViewClassifier | XrayClassifier
# Called as each clip opens. What it returns sees each of that clip's steps.
Observer: TypeAlias = Callable[[Clip], Callable[[Step], object]]

_THUMBNAIL_PX = 96  # too small for burned-in lettering to be read


class File(NamedTuple):
    path: Path
    named: bool  # by the user. A file that only turned up in a folder may be of another modality.
    number: int


@dataclass(frozen=True)
class Outcome:
    path: Path
    result: ClipResult | XrayResult | InputError | None  # None for another modality, which is passed over
    pictures: str = ""  # HTML, for a report
    resumed: bool = False  # from an earlier run

    @property
    def failure(self) -> InputError | None:
        if isinstance(result := self.result, ClipResult) and result.error:
            return InputError(self.path, result.error)
        return result if isinstance(result, InputError) else None


def list_files(inputs: list[Path]) -> tuple[list[File], int]:
    """The files in and below `inputs`, and how many others were passed over."""
    (paths, passed_over), named = expand_folders(inputs), set(inputs)
    return [File(path, path in named, number) for number, path in enumerate(dict.fromkeys(paths))], passed_over


@dataclass(frozen=True)
class Job:
    model: ModelFolder = field(repr=False)
    backend: str = "auto"
    threads: int | None = None
    crop: Sequence[int] | None = None
    pictures: bool = False
    only: Sequence[str] | None = None  # the wanted views

    def load(self) -> Classifier:
        backend = load_backend(self.model.network(), self.backend, self.threads)
        if self.model.ensemble:
            return XrayClassifier(self.model.manifest, backend, self.threads)
        return ViewClassifier(self.model, backend, self.only)

    def outcomes(self, classifier: Classifier, files: Iterable[File], observer: Observer) -> Iterator[Outcome]:
        """One for each file, in order."""
        if isinstance(classifier, XrayClassifier):
            return self._films(classifier, deque(files))
        return (self._clip(classifier, file, observer) for file in files)

    def _clip(self, classifier: ViewClassifier, file: File, observer: Observer) -> Outcome:
        section = ClipSection(classifier.classes) if self.pictures and file.number < MOST_CLIP_SECTIONS else None

        def on_frame(step: Step) -> None:
            watch(step)
            if section:
                section.add(step.result, step.frame)

        try:
            watch = observer(clip := open_video(file.path, self.crop))
            return Outcome(file.path, classifier.classify(clip, on_frame), section.html() if section else "")
        except InputError as error:
            return Outcome(file.path, None if isinstance(error, OtherModalityError) and not file.named else error)

    def _films(self, classifier: XrayClassifier, files: deque[File]) -> Iterator[Outcome]:
        with closing(classifier.stream([file.path if file.named else Found(file.path) for file in files])) as results:
            for result in results:
                while str((file := files.popleft()).path) != result.source:
                    yield Outcome(file.path, None)
                shown = self.pictures and file.number < MOST_THUMBNAILS and not result.error
                error = InputError(file.path, result.error) if result.error else None
                yield Outcome(file.path, error or result, _thumbnail(file.path) if shown else "")
        yield from (Outcome(file.path, None) for file in files)


def _thumbnail(path: Path) -> str:
    with suppress(InputError):  # which is so for another modality, such as a scanned form
        if (pixels := prepare_film(read_film(path).image, _THUMBNAIL_PX)) is not None:
            return page.image(pixels, "")
    return ""
