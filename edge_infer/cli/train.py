"""`edge-infer train`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from edge_infer.cli.figures import describe_views
from edge_infer.cli.options import VoteRule
from edge_infer.cli.process import keep_freed_memory
from edge_infer.cli.terminal import TerminalProgress, printable, say
from edge_infer.errors import UsageError
from edge_infer.progress import SILENT, Progress

_HELP = """Train a checkpoint. Needs the train extra.

Example: edge-infer train views --data labels.csv --out checkpoint
"""
app = Typer(no_args_is_help=True, help=_HELP)


@app.command()
def views(
    out: Annotated[Path, Option(metavar="CHECKPOINT", help="The folder to write. The same command resumes it.")],
    data: Annotated[
        Path | None,
        Option(metavar="DIR_OR_CSV", help="A folder for each view, or a table of path, label, patient, split."),
    ] = None,
    hearts: Annotated[
        Path | None, Option(metavar="DIR", help="3-D hearts, to draw fresh simulated views from in each epoch.")
    ] = None,
    simulated_frames: Annotated[int, Option(help="In each epoch.", show_default="8000 with --hearts")] = 0,
    backbone: Annotated[str, Option(help="Any timm model.")] = "efficientnet_b3",
    pretrained: Annotated[bool, Option(help="Start from timm's weights, downloaded once.")] = True,
    start_from: Annotated[
        Path | None, Option(metavar="CHECKPOINT", help="Go on from its weights, keeping or changing its views.")
    ] = None,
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
    outlier_exposure: Annotated[
        bool, Option("--outlier-exposure", help="Train on the files of unknown views, as one more class.")
    ] = False,
    freeze_early: Annotated[
        bool, Option("--freeze-early", help="Keep the first layers' pretrained weights, for speed.")
    ] = False,
    bfloat16: Annotated[bool, Option("--bfloat16", help="Faster on a CPU with AVX-512 BF16 or AMX.")] = False,
    folds: Annotated[
        int | None, Option(metavar="K", help="Cross-validate by patient: train K checkpoints, and test each.")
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
    progress = _progress()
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
        outlier_exposure=outlier_exposure,
        simulated_frames=simulated_frames,
        freeze_early=freeze_early,
        bfloat16=bfloat16,
        start_from=str(start_from.absolute()) if start_from else None,
        seed=seed,
    )
    if folds is not None:
        from edge_infer.training.evaluation.folds import REPORT, cross_validate

        if data is None:
            raise UsageError("--folds tests on real patients, so it needs --data")
        found = cross_validate(data, out, folds, recipe, hearts=hearts, workers=workers, force=force, progress=progress)
        print(*map(printable, describe_views(found.figures)), sep="\n")
        say(f"Wrote {out / REPORT}.json and .html")
        return
    checkpoint = train_views(data, out, recipe, hearts=hearts, workers=workers, force=force, progress=progress)
    following = f"edge-infer export {shlex.quote(str(out))} --out model"
    if progress is not SILENT:
        print(printable(f"{out} knows {', '.join(checkpoint.classes)}. Next: {following}"))


@app.command()
def fewshot(
    data: Annotated[
        Path, Option(metavar="DIR_OR_CSV", help="NIH's Data_Entry_2017.csv, a label table, or a folder for each class.")
    ],
    out: Annotated[Path, Option(metavar="CHECKPOINT", help="The folder to write. The same command resumes it.")],
    group: Annotated[
        int | None, Option(help="The paper's split of NIH's classes, 1 to 5.", show_default="1 for NIH")
    ] = None,
    backbone: Annotated[str, Option(help="Any timm model.")] = "tf_efficientnet_b7.ns_jft_in1k",
    pretrained: Annotated[bool, Option(help="Start from timm's weights, downloaded once.")] = True,
    start_from: Annotated[
        Path | None, Option(metavar="CHECKPOINT", help="Take the backbone's weights from it.")
    ] = None,
    frozen: Annotated[bool, Option("--frozen", help="Train only the subspaces, on cached features.")] = False,
    size: Annotated[int, Option(help="The side of the input, in pixels.")] = 128,
    features: Annotated[int, Option(help="The backbone's outputs. 0 takes its pooled features.")] = 1000,
    centred: Annotated[bool, Option("--centred", help="Centre the features, and scale them to one length.")] = False,
    method: Annotated[str, Option(help="subspaces, protonet, dsn, classifier or nearest-mean.")] = "subspaces",
    subspaces: Annotated[int, Option(help="How many vote.")] = 30,
    hidden: Annotated[int, Option(help="The width of a subspace's first layer.")] = 512,
    embedding: Annotated[int, Option(help="The width of its second.")] = 64,
    squared: Annotated[bool, Option("--squared/--euclidean", help="The distance to a prototype.")] = True,
    temperature: Annotated[float, Option(help="Divides the distances.")] = 1.0,
    vote: Annotated[VoteRule, Option(help="Mean probability, or most votes.")] = VoteRule.soft,
    support_loss: Annotated[float, Option(help="Its weight.")] = 1.0,
    discriminative_loss: Annotated[float, Option(help="Its weight.")] = 1.0,
    ways: Annotated[int, Option(help="Classes in an episode.")] = 3,
    shots: Annotated[int, Option(help="Support films of each class.")] = 5,
    queries: Annotated[int, Option(help="Query films of each class.")] = 5,
    epochs: Annotated[int, Option(help="The one with the best validation accuracy is kept.")] = 80,
    episodes: Annotated[int, Option(help="In each epoch.")] = 1000,
    learning_rate: Annotated[float, Option(help="Adam's, at the start of the cosine schedule.")] = 1e-4,
    seed: Annotated[int, Option(help="Decides splits, episodes and augmentation.")] = 0,
    force: Annotated[bool, Option("--force", help="Start again, replacing the checkpoint.")] = False,
) -> None:
    """Train the ensemble of subspaces that `enroll` builds on, on episodes of chest X-rays.

    Example: edge-infer train fewshot --data Data_Entry_2017.csv --out checkpoint --frozen --epochs 5
    """
    keep_freed_memory()
    progress = _progress()
    from edge_infer.training.fewshot.train import train_fewshot
    from edge_infer.training.recipe import FewShotRecipe

    recipe = FewShotRecipe(
        group=group,
        backbone=backbone,
        pretrained=pretrained,
        start_from=str(start_from.absolute()) if start_from else None,
        frozen=frozen,
        size_px=size,
        features=features,
        centred=centred,
        method=method,
        subspaces=subspaces,
        hidden=hidden,
        embedding=embedding,
        squared=squared,
        temperature=temperature,
        vote=vote.value,
        support_loss=support_loss,
        discriminative_loss=discriminative_loss,
        ways=ways,
        shots=shots,
        queries=queries,
        epochs=epochs,
        episodes=episodes,
        learning_rate=learning_rate,
        seed=seed,
    )
    train_fewshot(data, out, recipe, force=force, progress=progress)
    name = shlex.quote(str(out))
    if progress is not SILENT:
        print(printable(f"{out} is trained. Next: edge-infer evaluate {name}, or edge-infer export {name} --out base"))


def _progress() -> Progress:
    """Under torchrun, only the first process speaks."""
    from edge_infer.training import team

    return SILENT if team.rank() else TerminalProgress()
