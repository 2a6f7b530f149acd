"""Notices and progress, on standard error."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from edge_infer.progress import Item, Progress

if TYPE_CHECKING:
    import rich.progress

_BAR_AFTER_S = 0.3
_LOG_LINE_EVERY_S = 10.0


def printable(text: str) -> str:
    """Text as one line in which a file's name cannot move the cursor or recolour the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def complain(message: str) -> None:
    say(f"error: {message}")


class Meter:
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
            say(f"{self._title}: {self._done}" + (f" of {self._total}" if self._total else ""))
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


@contextmanager
def metered(title: str, total: int | None, bar_allowed: bool = True) -> Iterator[Meter]:
    meter = Meter(title, total, bar_allowed)
    try:
        yield meter
    finally:
        meter.close()


class TerminalProgress(Progress):
    def note(self, message: str) -> None:
        say(message)

    def track(self, items: Iterable[Item], title: str, total: int | None) -> Iterator[Item]:
        with metered(title, total) as meter:
            for item in items:
                yield item
                meter.advance()
