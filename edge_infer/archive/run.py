"""Joins a job, its rows and its journal."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, cast

from edge_infer.archive.jobs import Job, Outcome, may_restart
from edge_infer.archive.output import JournalledOutput
from edge_infer.model_folder import LoadedModel, Observer
from edge_infer.outputs.rows import Row, RowWriter
from edge_infer.sources import InputFile
from edge_infer.system import atomic
from edge_infer.views.results import ClipResult


def run_archive(
    job: Job,
    files: list[InputFile],
    output: Path | Callable[[Row], object] | None = None,
    *,
    ray_address: str | None = None,
    resume: bool = True,
    classifier: LoadedModel | None = None,
    observer: Observer = Observer(),
    replay: bool = False,
    inputs: Iterable[Path] = (),
) -> Generator[Outcome, None, None]:
    """Yield each file's outcome, and write each frame's or film's row to `output`: a file, or a function.

    If this run was stopped while writing to the same file, its outcomes come first, and their rows are kept. With
    `replay`, their files go through the model again for `observer` alone. With a Ray cluster, that sees nothing.
    `classifier` is the job's model, if it is already loaded. `inputs` are the paths that `files` were listed from.
    """
    with ExitStack() as stack:
        if isinstance(output, Path):
            stack.enter_context(atomic.claim(output))
        if not (classifier or ray_address):
            classifier = stack.enter_context(job.load())
        journalled, left = None, files
        write = output if callable(output) else lambda _: None
        if isinstance(output, Path) and output.exists() and not output.is_file():  # a pipe
            writer = RowWriter(output, columns=job.task.columns(job.model.manifest))
            write = stack.enter_context(closing(writer)).write
        elif isinstance(output, Path):
            inputs = list(inputs) or _folders_of(files)
            resume = resume or not may_restart(files)
            journalled = stack.enter_context(closing(JournalledOutput(output, job, files, inputs, resume)))
            write = journalled.writer.write
            left = [file for file in files if file.path not in journalled.finished]

        def on_step(step: Any) -> None:
            write(step.result)
            observer.on_step(step)

        resumed = journalled.resumed() if journalled else iter(())
        if ray_address:
            from edge_infer.archive.cluster import spread

            fresh = spread(job, left, ray_address, write)
        else:
            assert classifier
            fresh = job.outcomes(classifier, left, observer._replace(on_step=on_step))
            if replay:
                resumed = _replayed(resumed, job, classifier, files, observer)
        stack.callback(fresh.close)
        monitor = job.task.drift_monitor(job.model)  # here, since a worker sees only some of the files
        for outcome in chain(resumed, fresh if left else ()):
            if monitor and outcome.scored:
                result, drift = monitor.review(cast(ClipResult, outcome.result))
                outcome = replace(outcome, result=result, drift=drift)
            if outcome.failure and not outcome.resumed:
                write(outcome.failure)
            if journalled:
                journalled.add(outcome)
            yield outcome
        if journalled:
            journalled.finish()


def _folders_of(files: list[InputFile]) -> list[Path]:
    """What can be told of the inputs from their listing, which names an empty folder itself."""
    return [file.path if file.named else file.path.parent for file in files]


def _replayed(
    outcomes: Iterator[Outcome], job: Job, classifier: LoadedModel, files: list[InputFile], observer: Observer
) -> Iterator[Outcome]:
    by_path = {file.path: file for file in files}
    for outcome in outcomes:
        if outcome.scored and not outcome.missing:
            [again] = job.outcomes(classifier, [by_path[outcome.path]], observer)
            outcome = replace(outcome, decided=again.decided, pictures=again.pictures or outcome.pictures)
        yield outcome
