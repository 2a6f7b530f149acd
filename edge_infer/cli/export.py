"""`edge-infer export`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from edge_infer.cli.terminal import TerminalProgress, printable

_MEASURES = {
    "right_view": "right view",
    "frames_rejected": "frames rejected",
    "frames_rejected_with_augmentation": "frames rejected, with scanner augmentation",
    "smoothed_frames_rejected": "frames rejected after smoothing",
    "clips_rejected": "files rejected",
    "unknown_clips_rejected": "files of unknown views rejected",
}


class Precision(str, Enum):
    fp32 = "fp32"


def export(
    checkpoint: Annotated[Path, Argument(help="A folder from `train`.")],
    out: Annotated[Path, Option(metavar="MODEL", help="The model folder to write.")],
    data: Annotated[
        Path | None, Option(metavar="DIR_OR_CSV", help="Labelled scans.", show_default="the training data")
    ] = None,
    false_rejection_rate: Annotated[float, Option(help="Share of known-view frames that may be rejected.")] = 0.05,
    precision: Annotated[Precision, Option(help="Of the arithmetic.")] = Precision.fp32,
    half_weights: Annotated[bool, Option("--half-weights", help="Store weights as float16.")] = False,
    licence: Annotated[str | None, Option(help="The model's terms, for its manifest.")] = None,
    notice: Annotated[str | None, Option(help="A line to show on each run.")] = None,
    force: Annotated[bool, Option("--force", help="Replace an existing model folder.")] = False,
) -> None:
    """Turn a checkpoint into a model folder that runs without torch. Needs the train extra.

    Example: edge-infer export checkpoint --out model
    """
    from edge_infer.export.views import export_views

    manifest = export_views(
        checkpoint,
        out,
        data=data,
        false_rejection_rate=false_rejection_rate,
        half_weights=half_weights,
        licence=licence,
        notice=notice,
        force=force,
        progress=TerminalProgress(),
    )
    calibration = manifest.calibration
    print(printable(f"{out} knows {', '.join(manifest.classes)}, with a threshold of {manifest.scorer.threshold:.0f}."))
    print(f"It decides as its checkpoint does on {manifest.provenance['check']['frames']} real frames.")
    print(f"On the {calibration['patients']} held-out patients that set the threshold ({calibration['method']}):")
    for name, share in calibration["measured"].items():
        print(f"  {share:6.1%}  {_MEASURES[name]}")
