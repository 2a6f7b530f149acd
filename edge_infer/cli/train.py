"""`edge-infer train`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from edge_infer.cli.process import keep_freed_memory
from edge_infer.cli.terminal import TerminalProgress, printable

app = Typer(no_args_is_help=True, help="Train a checkpoint. Needs the train extra.")


@app.command()
def views(
    data: Annotated[
        Path,
        Option(metavar="DIR_OR_CSV", help="A folder for each view, or a table of path, label, patient, split."),
    ],
    out: Annotated[Path, Option(metavar="CHECKPOINT", help="The folder to write. The same command resumes it.")],
    backbone: Annotated[str, Option(help="Any timm model.")] = "efficientnet_b3",
    pretrained: Annotated[bool, Option(help="Start from timm's weights, downloaded once.")] = True,
    size: Annotated[int, Option(help="The side of the input, in pixels.")] = 224,
    epochs: Annotated[int, Option(help="0 keeps the backbone as it is.")] = 200,
    batch_size: Annotated[int, Option(help="Frames in each step.")] = 32,
    learning_rate: Annotated[float, Option(help="Adam's, at the start of the cosine schedule.")] = 1e-3,
    label_smoothing: Annotated[float, Option(help="Share of each target spread over all classes.")] = 0.1,
    frames_per_clip: Annotated[int, Option(help="Frames drawn from a clip in each epoch.")] = 8,
    scanner_augmentation: Annotated[bool, Option(help="Redraw frames as other scanners show them.")] = True,
    synthetic_unknowns: Annotated[float, Option(help="Share of frames scrambled into no view; try 0.3.")] = 0.0,
    unknown: Annotated[
        list[str] | None,
        Option(metavar="LABEL", help="A label that must not become a view. May be repeated."),
    ] = None,
    seed: Annotated[int, Option(help="Decides splits, sampling and augmentation.")] = 0,
    workers: Annotated[
        int | None,
        Option(min=0, help="Processes that decode.", show_default="0 on a CPU, up to 12 with a GPU"),
    ] = None,
    force: Annotated[bool, Option("--force", help="Start again, replacing the checkpoint.")] = False,
) -> None:
    """Train a view classifier on stills, clips and DICOM cines.

    Example: edge-infer train views --data labels.csv --out checkpoint --unknown Other
    """
    keep_freed_memory()
    from edge_infer.training.recipe import Recipe
    from edge_infer.training.views import train_views

    recipe = Recipe(
        backbone=backbone,
        pretrained=pretrained,
        size_px=size,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        label_smoothing=label_smoothing,
        frames_per_clip=frames_per_clip,
        scanner_augmentation=scanner_augmentation,
        synthetic_unknowns=synthetic_unknowns,
        unknown=tuple(unknown or ()),
        seed=seed,
    )
    checkpoint = train_views(data, out, recipe, workers=workers, force=force, progress=TerminalProgress())
    following = f"edge-infer export {shlex.quote(str(out))} --out model"
    print(printable(f"{out} knows {', '.join(checkpoint.classes)}. Next: {following}"))
