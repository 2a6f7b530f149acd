"""The loss of a view classifier, on real and simulated pictures together."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import cross_entropy, one_hot

from edge_infer.data import UNKNOWN
from edge_infer.data.samples import Sample, in_split
from edge_infer.training.trainer import mixed_precision
from edge_infer.training.views.batches import Batch, Chunks
from edge_infer.training.views.checkpoint import ViewCheckpoint

# Real files cover only some classes, so a network would learn that a real look means one of those, and then misname
# real scans of the others. The loss grants real pictures this head start, in logits, for the classes that they
# cover. That leaves the network little to gain from telling real from simulated.
_REAL_PRIOR = 3.5


@dataclass
class ViewObjective:
    samples: list[Sample]
    checkpoint: ViewCheckpoint
    device: torch.device
    workers: int
    frozen: list[nn.Module]
    judged_by: str = "val_loss"

    def __post_init__(self) -> None:
        self.steps_per_epoch = self._chunks("train", 0).batch_count
        labels = {sample.label for sample in self.samples if not sample.simulated}
        if self.checkpoint.recipe.synthetic_unknowns:
            labels.add(UNKNOWN)
        self._has_real_files = torch.tensor([label in labels for label in self.checkpoint.outputs])

    def losses(self, network: nn.Module, epoch: int, start: int) -> Iterator[torch.Tensor]:
        for layer in self.frozen:
            layer.eval()  # or batch norm would move their statistics
        for batch in self._chunks("train", epoch).batches(self.workers, start):
            yield self.loss_of_each(self._logits(network, batch), batch).mean()

    def validate(self, network: nn.Module) -> dict[str, float]:
        """Loss and accuracy with every view weighted equally, as in training."""
        losses, right, targets = [], [], []
        views = len(self.checkpoint.classes)
        for batch in self._chunks("val", None).batches(self.workers):
            logits = self._logits(network, batch).cpu()
            chosen = torch.where(batch.targets < views, logits[:, :views].argmax(dim=1), logits.argmax(dim=1))
            losses.append(self.loss_of_each(logits, batch))
            right.append(chosen == batch.targets)
            targets.append(batch.targets)
        every = torch.cat(targets)
        weights = 1 / (every.bincount()[every] * len(every.unique()))
        return {"val_loss": float(weights @ torch.cat(losses)), "val_accuracy": float(weights[torch.cat(right)].sum())}

    def _chunks(self, split: str, epoch: int | None) -> Chunks:
        return Chunks(in_split(self.samples, split), self.checkpoint.classes, self.checkpoint.recipe, epoch)

    def _logits(self, network: nn.Module, batch: Batch) -> torch.Tensor:
        with mixed_precision(self.device, self.checkpoint.recipe.bfloat16):
            logits: torch.Tensor = network(batch.pixels.to(self.device))
        return logits.float()

    def loss_of_each(self, logits: torch.Tensor, batch: Batch) -> torch.Tensor:
        """Cross-entropy (batch,), with each label smoothed over the classes that its source covers."""
        smoothing = self.checkpoint.recipe.label_smoothing
        if self._has_real_files.all() and batch.real.all():
            return cross_entropy(logits, batch.targets.to(logits.device), label_smoothing=smoothing, reduction="none")
        covered = (self._has_real_files | ~batch.real[:, None]).float().to(logits.device)
        truth = one_hot(batch.targets, logits.shape[1]).to(logits.device)
        spread = covered * (smoothing / logits.shape[1])
        smoothed = spread + truth * (1 - spread.sum(dim=1, keepdim=True))
        return cross_entropy(logits + _REAL_PRIOR * covered, smoothed, reduction="none")
