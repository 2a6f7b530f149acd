"""Results on standard output, and notices and progress on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from edge_infer.progress import Item, Progress
from edge_infer.system.text import printable

if TYPE_CHECKING:
    import rich.progress

_BAR_AFTER_S = 0.3
_LOG_LINE_EVERY_S = 10.0


def print_lines(lines: Iterable[str], stream: TextIO | None = None) -> None:
    print(*map(printable, lines), sep="\n", file=stream, flush=True)


def print_note(message: str) -> None:
    print_lines([message], sys.stderr)


def print_written(*paths: Path | None) -> None:
    for path in filter(None, paths):
        print_note(f"Wrote {path}")


def print_error(message: str) -> None:
    print_note(f"error: {message}")


class ProgressMeter:
    """Counts work that is done: a bar on a terminal, and a line now and then in a log. Quick work shows nothing."""

    def __init__(self, title: str, total: int | None, bar_allowed: bool) -> None:
        self._title, self._total, self._done = printable(title), total, 0
        self._draws = bar_allowed and sys.stderr.isatty()
        self._due = time.monotonic() + (_BAR_AFTER_S if self._draws else _LOG_LINE_EVERY_S)
        self._bar: rich.progress.Progress | None = None

    def advance(self) -> None:
        self._done += 1
        if time.monotonic() < self._due:
            return
        if not self._draws:
            print_note(f"{self._title}: {self._done}" + (f" of {self._total}" if self._total else ""))
            self._due = time.monotonic() + _LOG_LINE_EVERY_S
            return
        self._bar = self._bar or self._start_bar()
        self._bar.update(self._bar.task_ids[0], completed=self._done)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()

    def _start_bar(self) -> "rich.progress.Progress":
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            refresh_per_second=5,
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task(self._title, total=self._total)
        bar.start()
        return bar


class TerminalProgress(Progress):
    def note(self, message: str) -> None:
        print_note(message)

    def track(self, items: Iterable[Item], title: str, total: int | None) -> Iterator[Item]:
        with closing(ProgressMeter(title, total, bar_allowed=True)) as meter:
            for item in items:
                yield item
                meter.advance()
