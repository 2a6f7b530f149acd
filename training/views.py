"""Trains a view classifier with label smoothing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from edge_infer.cores import usable_cores
from edge_infer.errors import UsageError
from edge_infer.labels import UNKNOWN
from edge_infer.progress import SILENT, Progress
from edge_infer.samples import Sample, read_samples
from edge_infer.training import team
from edge_infer.training.batches import Chunks
from edge_infer.training.checkpoint import Checkpoint
from edge_infer.training.loop import Loop, mixed_precision
from edge_infer.training.recipe import Recipe
from edge_infer.training.run import Run, describe_splits
from edge_infer.training.splits import assign_splits


def train_views(
    data: str | PathLike[str],
    out: str | PathLike[str],
    recipe: Recipe | None = None,
    *,
    workers: int | None = None,
    force: bool = False,
    samples: list[Sample] | None = None,
    progress: Progress = SILENT,
) -> Checkpoint:
    """Train on a folder for each class or a label table, into the checkpoint folder `out`.

    Called again with the same data and recipe, it resumes. `force` starts again instead.
    `workers` is the number of processes that decode and augment. `samples` stand in for those of `data`.
    """
    data, out, recipe = Path(data), Path(out), recipe or Recipe()
    run = Run(Checkpoint, out, recipe, force)
    samples = read_samples(data, progress) if samples is None else samples
    samples = assign_splits(_known_views(samples, recipe, progress), recipe.seed)
    samples.sort(key=lambda sample: sample.digest)
    checkpoint = _describe(samples, data, recipe, progress)
    if run.has_finished(checkpoint, progress):
        return checkpoint

    torch.manual_seed(recipe.seed)
    network = checkpoint.new_network(pretrained=recipe.pretrained and not run.resuming)
    run.begin(checkpoint)
    device = team.device()
    if workers is None:  # on a CPU the network needs every core itself
        workers = min(usable_cores() - 1, 12) if device.type == "cuda" else 0
    progress.note(f"Training {recipe.backbone} at {recipe.size_px} px on {device.type}.")
    task = _ViewTask(samples, checkpoint, device, workers)
    Loop(network, out, device).run(task, recipe.epochs, recipe.learning_rate, recipe.seed, progress)
    return checkpoint


def _known_views(samples: list[Sample], recipe: Recipe, progress: Progress) -> list[Sample]:
    labels = sorted({sample.label for sample in samples})
    for name in recipe.unknown:
        if name.casefold() not in (label.casefold() for label in labels):
            raise UsageError(f"no file is labelled {name!r}, which --unknown names; the labels are {labels}")
    known = [sample for sample in samples if not recipe.is_unknown(sample.label)]
    unknown = [replace(sample, label=UNKNOWN) for sample in samples if recipe.is_unknown(sample.label)]
    if recipe.outlier_exposure and not unknown:
        raise UsageError(f"--outlier-exposure needs files of unknown views; name one of {labels} with --unknown")
    if unknown and not recipe.outlier_exposure:
        progress.note(f"{len(unknown)} files of unknown views take no part in training.")
    views = sorted({sample.label for sample in known})
    if not views or len(views) + (recipe.learns_unknowns or recipe.epochs == 0) < 2:
        raise UsageError(f"the data's views are {views}; training needs at least two")
    return known + unknown * recipe.outlier_exposure


def _describe(samples: list[Sample], data: Path, recipe: Recipe, progress: Progress) -> Checkpoint:
    classes = sorted({sample.label for sample in samples} - {UNKNOWN})
    if missing := ", ".join(sorted(set(classes) - {sample.label for sample in samples if sample.split == "train"})):
        raise UsageError(f"{data}: has no training file for {missing}; add some, or name it with --unknown")
    return Checkpoint(recipe, classes, str(data.absolute()), *describe_splits(samples, progress))


@dataclass
class _ViewTask:
    samples: list[Sample]
    checkpoint: Checkpoint
    device: torch.device
    workers: int
    judged_by: str = "val_loss"

    def __post_init__(self) -> None:
        self.steps_per_epoch = self._chunks("train", 0).batch_count

    def _chunks(self, split: str, epoch: int | None) -> Chunks:
        members = [sample for sample in self.samples if sample.split == split]
        return Chunks(members, self.checkpoint.classes, self.checkpoint.recipe, epoch)

    def _logits(self, network: nn.Module, pixels: torch.Tensor) -> torch.Tensor:
        with mixed_precision(self.device):
            logits: torch.Tensor = network(pixels.to(self.device))
        return logits.float()

    def losses(self, network: nn.Module, epoch: int, start: int) -> Iterator[torch.Tensor]:
        smoothing = self.checkpoint.recipe.label_smoothing
        for pixels, targets in self._chunks("train", epoch).batches(self.workers, start):
            yield cross_entropy(self._logits(network, pixels), targets.to(self.device), label_smoothing=smoothing)

    def validate(self, network: nn.Module) -> dict[str, float]:
        """Loss and accuracy with every view weighted equally, as in training."""
        batches = self._chunks("val", None).batches(self.workers)
        outputs = [(self._logits(network, pixels).cpu(), targets) for pixels, targets in batches]
        logits, targets = (torch.cat(column) for column in zip(*outputs, strict=True))
        weights = 1 / (targets.bincount()[targets] * len(targets.unique()))
        smoothing = self.checkpoint.recipe.label_smoothing
        losses = cross_entropy(logits, targets, label_smoothing=smoothing, reduction="none")
        views = len(self.checkpoint.classes)
        right = torch.where(targets < views, logits[:, :views].argmax(dim=1), logits.argmax(dim=1)) == targets
        return {"val_loss": float(weights @ losses), "val_accuracy": float(weights[right].sum())}
