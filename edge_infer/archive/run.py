"""Joins a job, its rows and its journal."""

import logging
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, cast

from edge_infer.archive.jobs import Job, Outcome
from edge_infer.archive.journal import Journal
from edge_infer.errors import InputError
from edge_infer.model_folder import LoadedModel, Observer
from edge_infer.outputs.rows import Row, RowWriter
from edge_infer.sources import InputFile
from edge_infer.views.results import ClipResult

_log = logging.getLogger(__name__)


def run_archive(
    job: Job,
    files: list[InputFile],
    output: Path | Callable[[Row], object] | None = None,
    *,
    ray_address: str | None = None,
    resume: bool = True,
    classifier: LoadedModel | None = None,
    observer: Observer = Observer(),
) -> Generator[Outcome, None, None]:
    """Yield each file's outcome, and write each frame's or film's row to `output`: a file, or a function.

    If this run was stopped while writing to the same file, its outcomes come first, and their files are not read again.
    `classifier` is the job's model, if it is already loaded. With a Ray cluster, `observer` sees nothing.
    """
    with ExitStack() as stack:
        if not (classifier or ray_address):
            classifier = stack.enter_context(job.load())
        journal, writer = None, None
        write = output if callable(output) else lambda _: None
        if isinstance(output, Path):
            if not output.exists() or output.is_file():
                journal = stack.enter_context(closing(Journal(output, job, files if resume else [])))
            writer = RowWriter(
                output, columns=job.task.columns(job.model.manifest), kept_bytes=journal.output_bytes if journal else 0
            )
            write = stack.enter_context(closing(writer)).write
        if journal and journal.finished:
            _log.info("Going on after the %d files that an earlier run finished.", len(journal.finished))
            files = [file for file in files if file.path not in journal.finished]

        def on_step(step: Any) -> None:
            write(step.result)
            observer.on_step(step)

        if ray_address:
            from edge_infer.archive.cluster import spread

            fresh = spread(job, files, ray_address, write)
        else:
            assert classifier
            fresh = job.outcomes(classifier, files, observer._replace(on_step=on_step))
        stack.callback(fresh.close)
        monitor = job.task.drift_monitor(job.model)  # here, since a worker sees only some of the files
        for outcome in chain(journal.earlier() if journal else (), fresh if files else ()):
            if monitor and outcome.result and not isinstance(outcome.result, InputError):
                result, drift = monitor.review(cast(ClipResult, outcome.result))
                outcome = replace(outcome, result=result, drift=drift)
            if not outcome.resumed:
                if outcome.failure:
                    write(outcome.failure)
                if journal and writer:
                    journal.add(outcome, *writer.mark())
            yield outcome
        if journal:
            journal.remove()
