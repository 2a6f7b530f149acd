"""Keeps a run from replacing an earlier run's output while it cannot read the files that this has results for."""

from collections.abc import Mapping
from pathlib import Path

from edge_infer.archive.jobs import Outcome
from edge_infer.archive.journal import stamp_of
from edge_infer.archive.spellings import absolute, locate
from edge_infer.errors import UsageError
from edge_infer.outputs.page import table_texts
from edge_infer.sources import InputFile
from edge_infer.system.real_paths import RealPaths
from edge_infer.system.text import plural


class EarlierResults:
    """The files that `output` has results for. `frames` says how many each of its sources has."""

    def __init__(self, output: Path, frames: Mapping[str, int], inputs: list[Path], files: list[InputFile]) -> None:
        """Refuses to start if some are gone from an input folder, as when a share below it is not mounted."""
        self._output = output
        self._real = RealPaths()
        self._unread: list[Path] = []
        self._any_scored = False
        listed = [file.path for file in files]
        paths = locate(frames, [*inputs, *listed])
        self._frames = {self._key(path): frames[source] for source, path in paths.items()}
        if gone := [path for path in paths.values() if not stamp_of(path)]:
            keys = set(map(self._key, listed))
            folders = {self._real.resolve(_as_written(path)) for path in inputs}
            unlisted = [_as_written(path) for path in gone if self._key(path) not in keys]
            self._refuse([path for path in unlisted if folders.intersection(map(self._real.resolve, path.parents))])

    def __bool__(self) -> bool:
        return bool(self._frames)

    def add(self, outcome: Outcome) -> None:
        self._any_scored |= outcome.scored
        if outcome.failure and outcome.frames < self._frames.get(self._key(outcome.path), 0):
            stamp, written = stamp_of(outcome.path), stamp_of(self._output)
            changed = stamp and written and stamp[1] > written[1]  # then its result is of a file that is no more
            if not changed:
                self._unread.append(outcome.path)

    def may_be_replaced(self) -> bool:
        """After the last outcome. Raises UsageError if the run has results, but not for all of these files."""
        if self._any_scored:
            self._refuse(self._unread)
        return self._any_scored or not self._frames

    def _key(self, path: Path) -> Path:
        return self._real.file(_as_written(path))

    def _refuse(self, paths: list[Path]) -> None:
        if paths:
            raise UsageError(
                f"{self._output}: is left as it was, since it has results for {plural(len(paths), 'file')} that cannot "
                f"be read now, or not as far, such as {min(paths)}; run again when they can, or write somewhere else, "
                "or replace it with --restart"
            )


def reported_frames(report: Path) -> dict[str, int]:
    """How many frames each source in a report has. A page that is no report counts as a result of the source ""."""
    if not report.is_file():
        return {}
    rows = table_texts(report.read_text(encoding="utf-8", errors="replace"))
    if not rows:
        return {"": 1}
    scored = [row for row in rows if row and row[1:2] != ["unreadable"]]
    return {row[0]: int(row[-1]) if row[-1].isdecimal() else 1 for row in scored}  # a film's row ends in no count


def _as_written(path: Path) -> Path:
    """One spelling for a path, in which bytes that are no text are escaped, as they are in the outputs."""
    return Path(str(absolute(path)).encode(errors="backslashreplace").decode())
