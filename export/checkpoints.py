"""Exports a checkpoint of either task."""

from os import PathLike
from pathlib import Path
from typing import Any

from edge_infer.export.pipeline import Exporter, ExportOptions, run_export
from edge_infer.export.views import ViewExporter
from edge_infer.export.xray import XrayExporter
from edge_infer.model_folder import Manifest
from edge_infer.training.checkpoint import read_command
from edge_infer.training.fewshot.checkpoint import XrayCheckpoint
from edge_infer.training.views.checkpoint import ViewCheckpoint

EXPORTERS: dict[str, type[Exporter]] = {ViewCheckpoint.COMMAND: ViewExporter, XrayCheckpoint.COMMAND: XrayExporter}


def export_model(checkpoint: str | PathLike[str], out: str | PathLike[str], **options: Any) -> Manifest:
    """Write the model folder `out`. `options` are the fields of `ExportOptions`."""
    checked = ExportOptions(**options)
    return run_export(EXPORTERS[read_command(Path(checkpoint))], checkpoint, out, checked)
