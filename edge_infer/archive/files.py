"""All that `edge-infer run` does with files: their results, and the rows, overlay and report."""

import hashlib
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from edge_infer.archive.earlier import EarlierResults, reported_frames
from edge_infer.archive.jobs import Job, Outcome, is_readable, list_files, may_restart
from edge_infer.archive.run import run_archive
from edge_infer.errors import InputError, UsageError, refuse_options
from edge_infer.model_folder import LoadedModel, ModelFolder, Observer
from edge_infer.outputs.paths import OutputPaths
from edge_infer.outputs.rows import Row
from edge_infer.outputs.summary import Summary
from edge_infer.progress import SILENT, Progress
from edge_infer.sources import PassedOver
from edge_infer.system import atomic
from edge_infer.system.text import plural
from edge_infer.views.drift import Drift

if TYPE_CHECKING:
    from edge_infer.outputs.overlay import Contents

AnyPath: TypeAlias = str | PathLike[str]
_log = logging.getLogger(__name__)


def run_files(
    inputs: AnyPath | Iterable[AnyPath],
    model: AnyPath | None = None,
    *,
    backend: str = "auto",
    threads: int | None = None,
    crop: Sequence[int] | None = None,
    only: Iterable[str] | None = None,
    output: AnyPath | None = None,
    overlay: AnyPath | None = None,
    report: AnyPath | None = None,
    ray_address: str | None = None,
    restart: bool = False,
    progress: Progress = SILENT,
) -> list[Outcome]:
    """Take files and folders through a model for either task, or the echo starter. The options are `run`'s."""
    paths = [Path(inputs)] if isinstance(inputs, str | PathLike) else [Path(path) for path in inputs]
    outputs = OutputPaths(*(None if path is None else Path(path) for path in (output, overlay, report)))
    job = Job(ModelFolder.open(model), backend, threads, crop, report is not None, only)
    run = FileRun(job, paths, outputs, ray_address, restart)
    with closing(run.outcomes()) as outcomes:
        return list(progress.track(outcomes, "Files", len(run.files)))


class FileRun:
    """Making one lists the files and checks the outputs. Nothing is written before `outcomes`."""

    def __init__(
        self, job: Job, inputs: list[Path], outputs: OutputPaths, ray_address: str | None = None, restart: bool = False
    ) -> None:
        job.task.check_options(overlay=outputs.overlay)
        if ray_address:
            refuse_options("a run on a Ray cluster", overlay=outputs.overlay)
        self.job, self.outputs, self.ray_address = job, outputs, ray_address
        self.files, passed_over = list_files(inputs)
        self._inputs = inputs
        self._resume = not (restart and may_restart(self.files))
        outputs.check([file.path for file in self.files])
        self.totals = Totals(job.task.summary, passed_over)
        self.written: list[Path] = []  # the outputs that hold this run's results, once it has ended

    def outcomes(
        self,
        classifier: LoadedModel | None = None,
        observer: Observer = Observer(),
        on_row: Callable[[Row], object] | None = None,
    ) -> Generator[Outcome, None, None]:
        """`on_row` takes the rows if no file does."""
        job, outputs = self.job, self.outputs
        with ExitStack() as stack:
            if outputs.report:
                report = job.task.report(outputs.report, job.about, job.model.manifest)
                stack.enter_context(atomic.claim(outputs.report))
                frames = reported_frames(outputs.report) if self._resume else {}
                reported = EarlierResults(outputs.report, frames, self._inputs, self.files)
            if overlay := outputs.open_overlay(stack, job.model.manifest):
                overlay.replaces_earlier = False  # until the run has ended
                readable = sum(is_readable(file.path) for file in self.files)
                overlay.note_inputs(readable, _digest(self._inputs))

            def on_step(step: Any) -> None:
                if overlay:
                    overlay.write(step)
                observer.on_step(step)

            outcomes = run_archive(
                job,
                self.files,
                outputs.rows or on_row,
                ray_address=self.ray_address,
                resume=self._resume,
                classifier=classifier,
                observer=observer._replace(on_step=on_step),
                replay=overlay is not None,  # a video cannot be added to
                inputs=self._inputs,
            )
            started = time.perf_counter()
            for outcome in stack.enter_context(closing(outcomes)):
                self.totals.add(outcome)
                if outputs.report and outcome.result:
                    report.add(outcome.result, outcome.pictures)
                    reported.add(outcome)
                yield outcome
            self.totals.elapsed_s = time.perf_counter() - started
            if outputs.rows and self.totals.scored:
                self.written.append(outputs.rows)
            if outputs.report and reported.may_be_replaced():
                report.write(*self.totals.describe())
                self.written.append(outputs.report)
            if overlay and outputs.overlay and self._may_replace_overlay(outputs.overlay, overlay.contents()):
                overlay.replaces_earlier = True
                self.written.append(outputs.overlay)

    def _may_replace_overlay(self, path: Path, new: "Contents") -> bool:
        """Raises UsageError if it may not, and no failed file would give the run a status that says so."""
        from edge_infer.outputs.overlay import read_contents  # PyAV, which DICOM and stills do not need

        if not (new.frames and self._resume and path.is_file()):
            return new.frames > 0
        earlier = read_contents(path)
        same_inputs = new.inputs_digest == earlier.inputs_digest
        # At the same length, the files that went were not shown: they were broken, or of another modality.
        files_gone = same_inputs and new.files < earlier.files and new.frames != earlier.frames
        failures = self.totals.failures if same_inputs else self.totals.out_of_reach
        cut_short = failures > 0 and new.frames < earlier.frames
        if not (files_gone or cut_short):
            return True
        message = (
            f"{path}: is left as it was, since it may show files that are gone or cannot be read now; run again when "
            "they are back, or write somewhere else, or replace it with --restart"
        )
        if not self.totals.failures:
            raise UsageError(message)
        _log.info("%s", message)
        return False


def _digest(inputs: list[Path]) -> str:
    """Only 16 bits: enough to tell runs apart, and too few to work out a path, which may name a patient."""
    paths = sorted({os.fsencode(os.path.realpath(path)) for path in inputs})
    return hashlib.sha256(b"\0".join(paths)).hexdigest()[:4]


@dataclass
class Totals:
    summary: Summary
    passed_over: list[PassedOver]
    words: Counter[str] = field(default_factory=Counter)  # of the files that were read whole
    failures: int = 0
    scored: int = 0  # files with a result, whole or not
    out_of_reach: int = 0  # failures that are no readable file
    decided: int = 0  # frames or films
    elapsed_s: float = 0.0
    drift: Drift | None = None

    def add(self, outcome: Outcome) -> None:
        self.decided += outcome.decided
        self.scored += outcome.scored
        self.drift = outcome.drift or self.drift
        if outcome.result is None:
            self.passed_over.append(PassedOver(outcome.path, f"is no {self.summary.modality}"))
        elif isinstance(outcome.result, InputError) or outcome.failure:
            self.failures += 1
            self.out_of_reach += not is_readable(outcome.path)
        else:
            self.words[outcome.result.word] += 1

    def describe(self) -> list[str]:
        counts = [f"{count} {word}" for word, count in self.words.most_common()]
        if self.failures:
            counts.append(f"{self.failures} {self.summary.failed}")
        found = ", ".join(counts) or f"no {self.summary.modality} was found"
        lines = [f"{plural(self.words.total() + self.failures, 'file')}: {found}."]
        if self.decided:
            rate = self.decided / self.elapsed_s
            lines[0] += f" {plural(self.decided, self.summary.picture)} in {self.elapsed_s:.1f} s, {rate:.0f} a second."
        if self.drift:
            lines.append(str(self.drift))
        if self.passed_over:
            others = plural(len(self.passed_over), "file")
            lines.append(f"Passed over {others}: hidden, repeated, or no {self.summary.modality}.")
        return lines
