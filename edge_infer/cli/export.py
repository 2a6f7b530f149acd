"""`edge-infer export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from edge_infer.cli.build import print_built
from edge_infer.cli.options import Force, Out, Precision, Rate, ScorerName
from edge_infer.cli.terminal import TerminalProgress, print_lines
from edge_infer.export import MARGIN
from edge_infer.fitting import FALSE_REJECTION_RATE

_MEASURES = {
    "right_view": "right view",
    "frames_rejected": "frames rejected",
    "frames_rejected_with_augmentation": "frames rejected, with scanner augmentation",
    "smoothed_frames_rejected": "frames rejected or unsure, after smoothing",
    "films_rejected": "films rejected",
    "films_rejected_when_redrawn": "films rejected, with augmented copies",
    "clips_rejected": "files rejected or unsure",
    "unknown_clips_rejected": "files of unknown views rejected",
}


def export(
    context: Context,
    checkpoint: Annotated[Path, Argument(help="A folder from `train`.")],
    out: Out,
    data: Annotated[
        Path | None, Option(metavar="DIR_OR_CSV", help="Labelled scans.", show_default="the training data")
    ] = None,
    hearts: Annotated[
        Path | None, Option(metavar="DIR", help="Where its hearts are now.", show_default="where they were")
    ] = None,
    false_rejection_rate: Rate = FALSE_REJECTION_RATE,
    scorer: Annotated[ScorerName | None, Option(help="Of a view model.", show_default="normalised-mahalanobis")] = None,
    precision: Annotated[Precision, Option(help="Of the backbone. The head stays fp32.")] = Precision.fp32,
    margin: Annotated[float, Option(help="How far accuracy and AUROC may fall below fp32's.")] = MARGIN,
    tensorrt: Annotated[bool, Option("--tensorrt", help="Also build an engine for this machine.")] = False,
    half_weights: Annotated[bool, Option("--half-weights", help="Store an fp32 model's weights as float16.")] = False,
    licence: Annotated[str | None, Option(help="The model's terms, for its manifest.")] = None,
    notice: Annotated[str | None, Option(help="A line to show on each run.")] = None,
    force: Force = False,
) -> None:
    """Turn a checkpoint into a model folder that runs without torch. Needs the train extra.

    Example: edge-infer export checkpoint --out model
    """
    from edge_infer.export.build import build, find_builder
    from edge_infer.export.checkpoints import export_model

    if tensorrt:
        find_builder()  # before the long part
    options = {name: value for name, value in context.params.items() if name != "tensorrt"}
    options |= {"precision": precision.value, "scorer": scorer.value if scorer else None}
    manifest = export_model(progress=TerminalProgress(), **options)
    calibration = manifest.calibration
    what = f"knows {', '.join(manifest.classes)}" if manifest.classes else "is a base for `edge-infer enroll`"
    print_lines([f"{out} {what}, with a threshold of {manifest.scorer.threshold:.0f}."])
    print(f"In fp32 it decides as its checkpoint does on {manifest.provenance['check']['frames']} real pictures.")
    if cost := manifest.provenance.get("precision"):
        print(f"From fp32 to {precision.value}, on {cost['frames']} held-out cases, with {cost['unknowns']} unknowns:")
        for name, key in (("accuracy", "accuracy"), ("AUROC", "auroc")):
            print(f"  {name} {cost[key]['fp32']:.4f} to {cost[key][precision.value]:.4f}")
        print(f"  {cost['decisions_changed']} decisions changed")
        print("  A CPU does not round as a GPU does. On the GPU, check with `edge-infer build MODEL --video CLIPS`.")
    print(f"On the {calibration['patients']} held-out patients that set the threshold ({calibration['method']}):")
    for name, share in calibration["measured"].items():
        print(f"  {share:6.1%}  {_MEASURES[name]}")
    if tensorrt:
        print_built(build(out, in_model_folder=True, progress=TerminalProgress()))
