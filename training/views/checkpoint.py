"""A view classifier's checkpoint, and its network."""

from dataclasses import dataclass

import torch
from torch import nn

from edge_infer.data import UNKNOWN
from edge_infer.training.checkpoint import Checkpoint
from edge_infer.training.network import Backbone
from edge_infer.training.recipe import Recipe


class ViewNetwork(nn.Module):
    """Maps pixels to logits. Only its backbone is exported."""

    def __init__(self, backbone: Backbone, outputs: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.classifier = nn.Linear(backbone.width, outputs)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.classifier(self.backbone(pixels))
        return logits


@dataclass(frozen=True)
class ViewCheckpoint(Checkpoint[Recipe, ViewNetwork]):
    COMMAND, RECIPE = "views", Recipe

    hearts: str | None = None  # where they were, if it learnt from simulation

    @property
    def outputs(self) -> list[str]:
        """What each of the network's logits stands for."""
        return [*self.classes, UNKNOWN] if self.recipe.learns_unknowns else self.classes

    def new_network(self, pretrained: bool) -> ViewNetwork:
        return ViewNetwork(Backbone(self.recipe.backbone, self.recipe.size_px, pretrained), len(self.outputs))
