"""`edge-infer train`."""

import shlex
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option, Typer

from edge_infer.cli.options import VoteRule
from edge_infer.cli.process import keep_freed_memory
from edge_infer.cli.terminal import TerminalProgress, print_lines, print_note
from edge_infer.errors import UsageError
from edge_infer.progress import SILENT, Progress
from edge_infer.training.recipe import SIMULATED_FRAMES, AnyRecipe, FewShotRecipe, Recipe

_HELP = """Train a checkpoint. Needs the train extra.

Example: edge-infer train views --data labels.csv --out checkpoint
"""
app = Typer(no_args_is_help=True, help=_HELP)


@app.command()
def views(
    context: Context,
    out: Annotated[Path, Option(metavar="CHECKPOINT", help="The folder to write. The same command resumes it.")],
    data: Annotated[
        Path | None,
        Option(metavar="DIR_OR_CSV", help="A folder for each view, or a table of path, label, patient, split."),
    ] = None,
    hearts: Annotated[
        Path | None, Option(metavar="DIR", help="3-D hearts, to draw fresh simulated views from in each epoch.")
    ] = None,
    simulated_frames: Annotated[
        int, Option(help="In each epoch.", show_default=f"{SIMULATED_FRAMES} with --hearts")
    ] = Recipe.simulated_frames,
    backbone: Annotated[str, Option(help="Any timm model.")] = Recipe.backbone,
    pretrained: Annotated[bool, Option(help="Start from timm's weights, downloaded once.")] = Recipe.pretrained,
    start_from: Annotated[
        Path | None, Option(metavar="CHECKPOINT", help="Go on from its weights, keeping or changing its views.")
    ] = None,
    size_px: Annotated[int, Option("--size", help="The side of the input, in pixels.")] = Recipe.size_px,
    epochs: Annotated[int, Option(help="0 keeps the backbone as it is.")] = Recipe.epochs,
    batch_size: Annotated[int, Option(help="Frames in each step.")] = Recipe.batch_size,
    learning_rate: Annotated[float, Option(help="Adam's, at the start of the cosine schedule.")] = Recipe.learning_rate,
    label_smoothing: Annotated[
        float, Option(help="Share of each target spread over all classes.")
    ] = Recipe.label_smoothing,
    frames_per_clip: Annotated[int, Option(help="Frames drawn from a clip in each epoch.")] = Recipe.frames_per_clip,
    scanner_augmentation: Annotated[
        bool, Option(help="Redraw frames as other scanners show them.")
    ] = Recipe.scanner_augmentation,
    synthetic_unknowns: Annotated[
        float, Option(help="Share of frames scrambled into no view; try 0.3.")
    ] = Recipe.synthetic_unknowns,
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
    seed: Annotated[int, Option(help="Decides splits, sampling and augmentation.")] = Recipe.seed,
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
    from edge_infer.training.views import train_views

    recipe = _recipe(Recipe, context, unknown=tuple(unknown or ()))
    if folds is not None:
        from edge_infer.training.evaluation.folds import REPORT, cross_validate

        if data is None:
            raise UsageError("--folds tests on real patients, so it needs --data")
        found = cross_validate(data, out, folds, recipe, hearts=hearts, workers=workers, force=force, progress=progress)
        print_lines(found.describe())
        print_note(f"Wrote {out / REPORT}.json and .html")
        return
    checkpoint = train_views(data, out, recipe, hearts=hearts, workers=workers, force=force, progress=progress)
    following = f"edge-infer export {shlex.quote(str(out))} --out model"
    if progress is not SILENT:
        print_lines([f"{out} knows {', '.join(checkpoint.classes)}. Next: {following}"])


@app.command()
def fewshot(
    context: Context,
    data: Annotated[
        Path, Option(metavar="DIR_OR_CSV", help="NIH's Data_Entry_2017.csv, a label table, or a folder for each class.")
    ],
    out: Annotated[Path, Option(metavar="CHECKPOINT", help="The folder to write. The same command resumes it.")],
    group: Annotated[
        int | None, Option(help="The paper's split of NIH's classes, 1 to 5.", show_default="1 for NIH")
    ] = None,
    backbone: Annotated[str, Option(help="Any timm model.")] = FewShotRecipe.backbone,
    pretrained: Annotated[bool, Option(help="Start from timm's weights, downloaded once.")] = FewShotRecipe.pretrained,
    start_from: Annotated[
        Path | None, Option(metavar="CHECKPOINT", help="Take the backbone's weights from it.")
    ] = None,
    frozen: Annotated[bool, Option("--frozen", help="Train only the subspaces, on cached features.")] = False,
    size_px: Annotated[int, Option("--size", help="The side of the input, in pixels.")] = FewShotRecipe.size_px,
    features: Annotated[
        int, Option(help="The backbone's outputs. 0 takes its pooled features.")
    ] = FewShotRecipe.features,
    centred: Annotated[bool, Option("--centred", help="Centre the features, and scale them to one length.")] = False,
    method: Annotated[str, Option(help="subspaces, protonet, dsn, classifier or nearest-mean.")] = FewShotRecipe.method,
    subspaces: Annotated[int, Option(help="How many vote.")] = FewShotRecipe.subspaces,
    hidden: Annotated[int, Option(help="The width of a subspace's first layer.")] = FewShotRecipe.hidden,
    embedding: Annotated[int, Option(help="The width of its second.")] = FewShotRecipe.embedding,
    squared: Annotated[
        bool, Option("--squared/--euclidean", help="The distance to a prototype.")
    ] = FewShotRecipe.squared,
    temperature: Annotated[float, Option(help="Divides the distances.")] = FewShotRecipe.temperature,
    vote: Annotated[VoteRule, Option(help="Mean probability, or most votes.")] = VoteRule.soft,
    support_loss: Annotated[float, Option(help="Its weight.")] = FewShotRecipe.support_loss,
    discriminative_loss: Annotated[float, Option(help="Its weight.")] = FewShotRecipe.discriminative_loss,
    ways: Annotated[int, Option(help="Classes in an episode.")] = FewShotRecipe.ways,
    shots: Annotated[int, Option(help="Support films of each class.")] = FewShotRecipe.shots,
    queries: Annotated[int, Option(help="Query films of each class.")] = FewShotRecipe.queries,
    epochs: Annotated[int, Option(help="The one with the best validation accuracy is kept.")] = FewShotRecipe.epochs,
    episodes: Annotated[int, Option(help="In each epoch.")] = FewShotRecipe.episodes,
    learning_rate: Annotated[
        float, Option(help="Adam's, at the start of the cosine schedule.")
    ] = FewShotRecipe.learning_rate,
    seed: Annotated[int, Option(help="Decides splits, episodes and augmentation.")] = FewShotRecipe.seed,
    force: Annotated[bool, Option("--force", help="Start again, replacing the checkpoint.")] = False,
) -> None:
    """Train the ensemble of subspaces that `enroll` builds on, on episodes of chest X-rays.

    Example: edge-infer train fewshot --data Data_Entry_2017.csv --out checkpoint --frozen --epochs 5
    """
    keep_freed_memory()
    progress = _progress()
    from edge_infer.training.fewshot.train import train_fewshot

    recipe = _recipe(FewShotRecipe, context, vote=vote.value)
    train_fewshot(data, out, recipe, force=force, progress=progress)
    name = shlex.quote(str(out))
    if progress is not SILENT:
        print_lines([f"{out} is trained. Next: edge-infer evaluate {name}, or edge-infer export {name} --out base"])


def _recipe(kind: type[AnyRecipe], context: Context, **converted: Any) -> AnyRecipe:
    """From the command's options, which are named as the recipe's fields are."""
    settings = {field.name: context.params[field.name] for field in fields(kind)}
    if settings["start_from"]:
        settings["start_from"] = str(Path(settings["start_from"]).absolute())
    return kind(**settings | converted)


def _progress() -> Progress:
    """Under torchrun, only the first process speaks."""
    from edge_infer.training import distributed

    return SILENT if distributed.rank() else TerminalProgress()
