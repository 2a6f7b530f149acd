"""Keeps a run from replacing an earlier run's output while it cannot read the files that this has results for."""

import os
from collections.abc import Iterable
from pathlib import Path

from edge_infer.archive.jobs import Outcome
from edge_infer.archive.journal import stamp_of
from edge_infer.errors import InputError, UsageError
from edge_infer.outputs.page import table_texts
from edge_infer.sources import InputFile
from edge_infer.system.text import plural


class EarlierResults:
    """The files that `output` has results for."""

    def __init__(self, output: Path, sources: Iterable[str]) -> None:
        self._output = output
        self._paths = {_as_written(source) for source in set(sources)}
        self._unread: list[Path] = []
        self._any_scored = False

    def __bool__(self) -> bool:
        return bool(self._paths)

    def check_present(self, inputs: Iterable[Path], files: list[InputFile]) -> None:
        """Refuse to start if some are gone from an input folder, as when a share below it is not mounted."""
        if self._paths:
            unlisted = self._paths - {_as_written(file.path) for file in files}
            folders = set(map(_as_written, inputs))
            self._refuse([path for path in unlisted if folders.intersection(path.parents) and not stamp_of(path)])

    def add(self, outcome: Outcome) -> None:
        self._any_scored |= outcome.scored
        if isinstance(outcome.result, InputError) and _as_written(outcome.path) in self._paths:
            stamp, written = stamp_of(outcome.path), stamp_of(self._output)
            changed = stamp and written and stamp[1] > written[1]  # then its result is of a file that is no more
            if not changed:
                self._unread.append(outcome.path)

    def may_be_replaced(self) -> bool:
        """After the last outcome. Raises UsageError if the run has results, but not for all of these files."""
        if self._any_scored:
            self._refuse(self._unread)
        return self._any_scored or not self._paths

    def _refuse(self, paths: list[Path]) -> None:
        if paths:
            raise UsageError(
                f"{self._output}: is left as it was, since it has results for {plural(len(paths), 'file')} that cannot "
                f"be read now, such as {min(paths)}; run again when they can, or write somewhere else, or replace it "
                "with --restart"
            )


def report_sources(report: Path) -> list[str]:
    """As `scored_sources`, for a report."""
    if not report.is_file():
        return []
    rows = table_texts(report.read_text(encoding="utf-8", errors="replace"))
    return [row[0] for row in rows if row and row[1:2] != ["unreadable"]] if rows else [""]


def _as_written(path: str | Path) -> Path:
    """One spelling for a path, in which bytes that are no text are escaped, as they are in the outputs."""
    return Path(os.path.abspath(path).encode(errors="backslashreplace").decode())  # noqa: PTH100 (links may be broken)
