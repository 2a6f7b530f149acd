"""The files that a run writes."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edge_infer.errors import UsageError
from edge_infer.model_folder import Manifest
from edge_infer.outputs.rows import RowWriter
from edge_infer.system import atomic

if TYPE_CHECKING:
    from edge_infer.outputs.overlay import OverlayWriter


@dataclass(frozen=True)
class OutputPaths:
    rows: Path | None = None
    overlay: Path | None = None
    report: Path | None = None

    def check(self, inputs: list[Path]) -> None:
        """Refuse a bad name before any file is emptied."""
        if self.rows:
            RowWriter.check_name(self.rows)
        if self.overlay:
            from edge_infer.outputs.overlay import OverlayWriter  # PyAV, which DICOM and stills do not need

            OverlayWriter.check_name(self.overlay)
        if self.report:
            atomic.check_file(self.report, ".html")
        for target in filter(None, (self.rows, self.overlay, self.report)):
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


def _same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:
        return False
