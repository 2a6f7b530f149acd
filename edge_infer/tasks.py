"""The two tasks, echo views and chest X-rays. Shared code looks a model's task up here, and never asks which it is."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edge_infer.errors import refuse_options
from edge_infer.fitting import FALSE_REJECTION_RATE
from edge_infer.model_folder import Manifest, ModelFolder, ViewHead, XrayHead
from edge_infer.model_folder.heads import StoredHead
from edge_infer.outputs.clip_report import ClipSection
from edge_infer.outputs.report import Report, ResultPage, Thumbnail, XrayReport
from edge_infer.outputs.rows import columns_of
from edge_infer.outputs.summary import Summary, describe_clip, describe_film, describe_view_model, describe_xray_model
from edge_infer.progress import SILENT, Progress
from edge_infer.sources import open_video
from edge_infer.sources.films import read_film
from edge_infer.views.classifier import ViewClassifier
from edge_infer.views.drift import DriftMonitor
from edge_infer.views.results import ClipResult, FrameResult
from edge_infer.xray.classifier import XrayClassifier, check_is_enrolled
from edge_infer.xray.results import XrayResult

if TYPE_CHECKING:
    from edge_infer.views.calibrate import ViewCalibration
    from edge_infer.xray.calibrate import GateCalibration


@dataclass(frozen=True)
class Task:
    head: type[StoredHead]
    options: Collection[str]  # of those that not every task takes
    live: bool  # it decides on frames, so a file has many rows

    classifier: Callable[..., Any]  # of a model, a backend, and the `threads` and `only` of a run
    check_model: Callable[[ModelFolder[Any]], None]  # raises ModelError if it cannot give results yet
    read_pictures: Callable[[Path], Iterable[Any]]  # for the classifier's `predict`
    files_per_batch: int  # handed to a Ray worker at once
    drift_monitor: Callable[[ModelFolder[Any]], DriftMonitor | None]

    parse_result: Callable[..., ClipResult | XrayResult]  # from the fields of its JSON
    columns: Callable[[Manifest], list[str]]
    summary: Summary
    report: Callable[[Path, str, Manifest], ResultPage]
    report_pictures: Callable[[Manifest], ClipSection | Thumbnail]  # takes one file's steps
    most_pictured: int  # files in a report. With more, the page would be too large to open.

    def check_options(self, **options: object) -> None:
        refuse_options(self.head.KIND, **{name: value for name, value in options.items() if name not in self.options})


VIEWS = Task(
    head=ViewHead,
    options=("backend", "crop", "only", "overlay", "paced"),
    live=True,
    classifier=lambda model, backend, threads=None, only=None: ViewClassifier(model, backend, only),
    check_model=lambda model: None,
    read_pictures=open_video,
    files_per_batch=1,
    drift_monitor=DriftMonitor,
    parse_result=ClipResult.from_json,
    columns=lambda manifest: columns_of(FrameResult),
    summary=Summary("ultrasound", "frame", "unreadable or incomplete", describe_view_model, describe_clip),
    report=lambda path, about, manifest: Report(path, about),
    report_pictures=lambda manifest: ClipSection(manifest.classes),
    most_pictured=500,
)
XRAY = Task(
    head=XrayHead,
    options=(),
    live=False,
    classifier=lambda model, backend, threads=None, only=None: XrayClassifier(model, backend, threads),
    check_model=check_is_enrolled,
    read_pictures=lambda path: [read_film(path).image],
    files_per_batch=32,  # whole batches, so that each film is in the batch that one process would give it
    drift_monitor=lambda model: None,
    parse_result=XrayResult,
    columns=lambda manifest: columns_of(XrayResult, manifest.classes),
    summary=Summary("X-ray", "film", "unreadable", describe_xray_model, describe_film),
    report=lambda path, about, manifest: XrayReport(path, about, manifest.classes),
    report_pictures=lambda manifest: Thumbnail(),
    most_pictured=5_000,
)
TASKS = {task.head.TASK: task for task in (VIEWS, XRAY)}


def calibrate(
    data: str | PathLike[str],
    out: str | PathLike[str],
    model: str | PathLike[str] | None = None,
    *,
    false_rejection_rate: float = FALSE_REJECTION_RATE,
    backend: str = "auto",
    force: bool = False,
    progress: Progress = SILENT,
) -> "ViewCalibration | GateCalibration":
    """Write the model folder `out`: `model`, adapted to a site's `data`. The default is the starter that fits them."""
    # These are not in the table, since importing them would delay every run's first result.
    from edge_infer.views.calibrate import calibrate_views, holds_views
    from edge_infer.xray.calibrate import calibrate_gate, holds_films

    calibrators: dict[str, Callable[..., ViewCalibration | GateCalibration]]
    calibrators = {ViewHead.TASK: calibrate_views, XrayHead.TASK: calibrate_gate}
    if model is None and not holds_views(Path(data)) and holds_films(Path(data)):
        model = XrayHead.STARTER
    task = ModelFolder.open(model).manifest.task
    options: dict[str, Any] = {} if backend == "auto" else {"backend": backend}
    TASKS[task].check_options(**options)
    return calibrators[task](
        data, out, model, false_rejection_rate=false_rejection_rate, force=force, progress=progress, **options
    )
