"""The options that every kind of `run` shares, and the outputs that they name."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edge_infer import atomic
from edge_infer.cli.terminal import say
from edge_infer.errors import UsageError
from edge_infer.manifest import Manifest
from edge_infer.outputs.rows import Record, RowWriter, json_line
from edge_infer.views.wanted import wanted_views

if TYPE_CHECKING:
    from edge_infer.outputs.overlay import OverlayWriter


@dataclass(frozen=True)
class Settings:
    model: Path | None = None
    backend: str = "auto"
    threads: int | None = None
    crop: Sequence[int] | None = None
    json: bool = False
    output: Path | None = None
    overlay: Path | None = None
    report: Path | None = None
    only: str | None = None

    def wanted(self, manifest: Manifest) -> tuple[str, ...] | None:
        return None if self.only is None else wanted_views(manifest.classes, self.only)

    @property
    def streams(self) -> bool:
        """Whether rows have standard output."""
        return self.output == Path("-")

    def check_outputs(self, inputs: list[Path]) -> None:
        """Refuse a bad name before any file is emptied."""
        if table := None if self.streams else self.output:
            RowWriter.check_name(table)
        if self.overlay:
            from edge_infer.outputs.overlay import OverlayWriter

            OverlayWriter.check_name(self.overlay)
        if self.report:
            atomic.check_file(self.report, ".html")
        for target in filter(None, (table, self.overlay, self.report)):
            atomic.check_writable(target)
            if target.is_dir():
                raise UsageError(f"{target}: is a folder; give a file's name")
            if target.exists() and any(_same_file(file, target) for file in inputs):
                raise UsageError(f"{target}: is one of the inputs, and would be overwritten; write somewhere else")

    def open_overlay(self, stack: ExitStack, manifest: Manifest) -> "OverlayWriter | None":
        if not self.overlay:
            return None
        from edge_infer.outputs.overlay import OverlayWriter

        return stack.enter_context(closing(OverlayWriter(self.overlay, floor=manifest.scorer.floor)))

    def say_written(self, overlay_too: bool) -> None:
        for path in filter(
            None, (self.overlay if overlay_too else None, None if self.streams else self.output, self.report)
        ):
            say(f"Wrote {path}")


def print_row(result: Record) -> None:
    sys.stdout.write(json_line(result))
    sys.stdout.flush()


def _same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False
