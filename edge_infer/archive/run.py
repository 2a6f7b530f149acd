"""Joins a job, its output and its journal."""

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from edge_infer import __version__
from edge_infer.archive.jobs import Classifier, File, Job, Observer, Outcome
from edge_infer.archive.journal import Journal
from edge_infer.outputs.rows import Row, RowWriter
from edge_infer.sources import Clip
from edge_infer.views.classifier import Step
from edge_infer.views.drift import DriftMonitor
from edge_infer.views.results import ClipResult
from edge_infer.xray.results import XrayResult

_log = logging.getLogger(__name__)


def run_archive(
    job: Job,
    files: list[File],
    output: Path | Callable[[Row], object] | None = None,
    *,
    ray_address: str | None = None,
    resume: bool = True,
    classifier: Classifier | None = None,
    observer: Observer = lambda _: lambda _: None,
    monitor: DriftMonitor | None = None,
) -> Generator[Outcome, None, None]:
    """Yield each file's outcome, and write each frame's or film's row to `output`: a file, or a function.

    If this run was stopped while writing to the same file, its outcomes come first, and their files are not read again.
    `classifier` is the job's model, if it is already loaded. With a Ray cluster, `observer` sees nothing.
    """
    manifest = job.model.manifest
    monitor = monitor or DriftMonitor(job.model.score_quantiles, manifest.scorer.threshold)
    with ExitStack() as stack:
        if not (classifier or ray_address):
            stack.callback((classifier := job.load()).close)
        journal, writer, write = None, None, output if callable(output) else lambda _: None
        if isinstance(output, Path):
            if not output.exists() or output.is_file():
                run: dict[str, object] = {"version": __version__, "model": manifest.to_json(), "crop": job.crop}
                if job.only:
                    run["only"] = job.only
                journal = stack.enter_context(closing(Journal(output, run, files if resume else [])))
            classes, kept = manifest.classes if job.model.ensemble else None, journal.output_bytes if journal else 0
            writer = stack.enter_context(closing(RowWriter(output, classes, kept_bytes=kept)))
            write = writer.write
        if journal and journal.finished:
            _log.info("Going on after the %d files that an earlier run finished.", len(journal.finished))
            files = [file for file in files if file.path not in journal.finished]

        def observe(clip: Clip) -> Callable[[Step], object]:
            watch = observer(clip)
            return lambda step: (write(step.result), watch(step))

        fresh: Iterator[Outcome] = iter(())
        if ray_address and files:
            from edge_infer.archive.cluster import spread

            fresh = spread(job, files, ray_address, write)
        elif classifier:
            fresh = job.outcomes(classifier, files, observe)
        stack.callback(getattr(fresh, "close", lambda: None))
        for outcome in chain(journal.earlier() if journal else (), fresh):
            if isinstance(result := outcome.result, ClipResult):  # judged here, since a worker sees only some clips
                monitor.add(result)
                outcome = replace(outcome, result=replace(result, drift=monitor.check() is not None))
            if not outcome.resumed:
                if row := outcome.failure or (result if isinstance(result, XrayResult) else None):
                    write(row)
                if journal and writer:
                    journal.add(outcome, *writer.mark())
            yield outcome
        if journal:
            journal.remove()
