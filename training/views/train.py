"""Trains a view classifier with label smoothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

import torch

from edge_infer.data import UNKNOWN
from edge_infer.data.samples import Sample, in_split, read_samples, spelled_as
from edge_infer.errors import UsageError
from edge_infer.progress import SILENT, Progress
from edge_infer.system.cores import usable_cores
from edge_infer.training import distributed
from edge_infer.training.recipe import SIMULATED_FRAMES, Recipe
from edge_infer.training.run import TrainingRun, describe_splits, open_run
from edge_infer.training.splits import assign_splits, stated_roles
from edge_infer.training.trainer import Trainer
from edge_infer.training.views.checkpoint import ViewCheckpoint
from edge_infer.training.views.depthwise import speed_up_depthwise
from edge_infer.training.views.objective import ViewObjective
from edge_infer.training.views.simulation.samples import LABELS as SIMULATED_LABELS
from edge_infer.training.views.simulation.splits import split_hearts
from edge_infer.training.views.start_from import earlier_splits, take_weights


def train_views(
    data: str | PathLike[str] | None,
    out: str | PathLike[str],
    recipe: Recipe | None = None,
    *,
    hearts: str | PathLike[str] | None = None,
    workers: int | None = None,
    force: bool = False,
    samples: list[Sample] | None = None,
    progress: Progress = SILENT,
) -> ViewCheckpoint:
    """Train on a folder for each class or a label table, into the checkpoint folder `out`.

    With a folder of `hearts`, each epoch also draws fresh simulated views, and `data` may be None.
    Called again with the same data and recipe, it resumes. `force` starts again instead.
    `workers` is the number of processes that decode and augment. `samples` stand in for those of `data`.
    """
    out, recipe = Path(out), _settle(recipe or Recipe(), data, hearts)
    with open_run(ViewCheckpoint, out, recipe, force) as run:
        samples = _split(data, hearts, samples, recipe, progress)
        checkpoint = _describe(samples, data, hearts, recipe, progress)
        if not run.has_finished(checkpoint, progress):
            _train(run, checkpoint, samples, workers, progress)
    return checkpoint


def _split(
    data: str | PathLike[str] | None,
    hearts: str | PathLike[str] | None,
    samples: list[Sample] | None,
    recipe: Recipe,
    progress: Progress,
) -> list[Sample]:
    """The real and the simulated samples that take part, ordered by content, each with its split."""
    settled = earlier_splits(recipe, data, progress)
    simulated = split_hearts(Path(hearts), recipe, settled, with_real_files=data is not None) if hearts else []
    if samples is None:
        samples = read_samples(Path(data), progress) if data is not None else []
    stated_roles(samples)  # of every row, before unknown views and settled patients are set aside
    if simulated:
        samples = spelled_as(SIMULATED_LABELS, samples)
    real = _known_views(samples, recipe, progress)
    samples = simulated + (assign_splits(real, recipe.seed, settled=settled) if data is not None else [])
    return sorted(samples, key=lambda sample: sample.digest)


def _train(
    run: TrainingRun, checkpoint: ViewCheckpoint, samples: list[Sample], workers: int | None, progress: Progress
) -> None:
    recipe = checkpoint.recipe
    torch.manual_seed(recipe.seed)
    network = checkpoint.new_network(pretrained=recipe.pretrained and not (run.resuming or recipe.start_from))
    if recipe.start_from and not run.resuming:
        take_weights(network, checkpoint, Path(recipe.start_from), progress)
    device = distributed.device()
    frozen = network.backbone.early_layers() if recipe.freeze_early else []
    for layer in frozen:
        layer.requires_grad_(False)
    if recipe.bfloat16 and device.type == "cpu":
        speed_up_depthwise(network)
    run.begin(checkpoint)
    if workers is None:  # on a CPU the network needs every core itself
        workers = min(usable_cores() - 1, 12) if device.type == "cuda" else 0
    progress.note(f"Training {recipe.backbone} at {recipe.size_px} px on {device.type}.")
    objective = ViewObjective(samples, checkpoint, device, workers, frozen)
    with _cores_left_by(workers if device.type == "cpu" else 0):
        Trainer(network, run.out, device).run(objective, recipe.epochs, recipe.learning_rate, recipe.seed, progress)


def _settle(recipe: Recipe, data: object, hearts: object) -> Recipe:
    if data is None and not hearts:
        raise UsageError("there is nothing to train on; give --data, --hearts or both")
    if recipe.simulated_frames and not hearts:
        raise UsageError("--simulated-frames needs --hearts")
    if recipe.freeze_early and not (recipe.pretrained or recipe.start_from):
        raise UsageError("--freeze-early keeps pretrained weights, so it does not go with --no-pretrained")
    return replace(recipe, simulated_frames=recipe.simulated_frames or SIMULATED_FRAMES) if hearts else recipe


@contextmanager
def _cores_left_by(workers: int) -> Iterator[None]:
    """Torch's threads wait for each other, so one that shares its core with a worker holds up the rest."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, min(threads, usable_cores() - workers)) if workers else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _known_views(samples: list[Sample], recipe: Recipe, progress: Progress) -> list[Sample]:
    simulated = SIMULATED_LABELS if recipe.simulated_frames else ()
    labels = sorted({sample.label for sample in samples}.union(simulated))
    for name in recipe.unknown:
        if name.casefold() not in (label.casefold() for label in labels):
            raise UsageError(f"no file is labelled {name!r}, which --unknown names; the labels are {labels}")
    known = [sample for sample in samples if not recipe.is_unknown(sample.label)]
    unknown = [replace(sample, label=UNKNOWN) for sample in samples if recipe.is_unknown(sample.label)]
    if recipe.outlier_exposure and not unknown:
        raise UsageError(f"--outlier-exposure needs files of unknown views; name one of {labels} with --unknown")
    if unknown and not recipe.outlier_exposure:
        progress.note(f"{len(unknown)} files of unknown views take no part in training.")
    views = [label for label in labels if not recipe.is_unknown(label)]
    fewest_views = 1 if recipe.learns_unknowns or recipe.epochs == 0 else 2
    if len(views) < fewest_views:
        raise UsageError(f"the data's views are {views}; training needs at least two")
    if samples and not known:
        raise UsageError("the data has no file of a view; leave out --data to train on the hearts alone")
    return known + unknown if recipe.outlier_exposure else known


def _describe(
    samples: list[Sample],
    data: str | PathLike[str] | None,
    hearts: str | PathLike[str] | None,
    recipe: Recipe,
    progress: Progress,
) -> ViewCheckpoint:
    classes = sorted({sample.label for sample in samples} - {UNKNOWN})
    trained_on = {sample.label for sample in in_split(samples, "train")}
    if missing := ", ".join(name for name in classes if name not in trained_on):
        raise UsageError(f"{data}: has no training file for {missing}; add some, or name it with --unknown")
    data_at, hearts_at = (None if path is None else str(Path(path).absolute()) for path in (data, hearts))
    return ViewCheckpoint(recipe, classes, data_at or "", *describe_splits(samples, progress), hearts=hearts_at)
