"""Decides what of a stopped run's work still stands."""

from dataclasses import replace
from pathlib import Path

from edge_infer.archive.jobs import Job, Outcome
from edge_infer.archive.journal import Entry, Journal, stamp_of
from edge_infer.errors import InputError, UsageError
from edge_infer.sources import InputFile
from edge_infer.system.real_paths import RealPaths
from edge_infer.system.text import plural


def finished_work(
    journal: Journal, rows: Path, output: Path, job: Job, files: list[InputFile]
) -> list[tuple[Entry, Outcome]]:
    """What need not be done again. Raises UsageError if going on would lose results, or mix them with other ones."""
    wanted = {file.path for file in files}
    entries = _respelt(journal.read(rows), wanted)
    scored = [Path(entry.path) for entry in entries if entry.result and "cause" not in entry.result]
    if not scored:
        return []
    present = {path for path in scored if stamp_of(path)}
    holds = f"{output}: holds {plural(len(scored), 'file')} of a stopped run"
    otherwise = "or choose another --output, or replace it with --restart"
    if not journal.is_of_this_job(rows):
        raise UsageError(f"{holds} with another model, crop, --only or version; use the same to go on, {otherwise}")
    if others := present - wanted:
        raise UsageError(f"{holds} with other inputs, such as {min(others)}; use the same to go on, {otherwise}")
    if not present:
        raise UsageError(f"{holds}, and none is there now, such as {scored[0]}; mount them to go on, {otherwise}")

    finished = []
    for entry in entries:
        outcome = entry.outcome(job)
        if outcome.scored and outcome.path not in present:
            finished.append((entry, replace(outcome, missing=True)))
        elif outcome.path in wanted and entry.stamp == stamp_of(outcome.path) and not _reads_better(outcome, job):
            finished.append((entry, outcome))
    return finished


def _respelt(entries: list[Entry], wanted: set[Path]) -> list[Entry]:
    """The entries under the paths that this run has for their files."""
    if all(Path(entry.path) in wanted for entry in entries):
        return entries
    real = RealPaths()
    spellings = {real.file(path): path for path in wanted}
    respelt = []
    for entry in entries:
        path = spellings.get(real.file(Path(entry.working_folder, entry.path)))
        if path and Path(entry.path) not in wanted:
            entry = replace(entry, path=str(path), working_folder=str(Path.cwd()))
        respelt.append(entry)
    return respelt


def _reads_better(outcome: Outcome, job: Job) -> bool:
    """Whether a file that failed gets further now. It is tried, since a share's hiccup can look like any damage."""
    if not (failure := outcome.failure):
        return False
    frames = 0
    try:
        for _ in job.task.read_pictures(outcome.path):
            frames += 1
    except InputError as error:
        return frames > outcome.frames or (frames == outcome.frames and error.cause != failure.cause)
    return True
