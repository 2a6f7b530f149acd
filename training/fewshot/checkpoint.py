"""The checkpoint of `train fewshot`."""

from dataclasses import dataclass

from edge_infer.preprocess.xray import XRAY_METHOD
from edge_infer.training.checkpoint import Checkpoint
from edge_infer.training.fewshot.network import XrayNetwork
from edge_infer.training.recipe import FewShotRecipe


@dataclass(frozen=True)
class XrayCheckpoint(Checkpoint[FewShotRecipe, XrayNetwork]):
    COMMAND, RECIPE = "fewshot", FewShotRecipe

    preprocessing: str = XRAY_METHOD

    def new_network(self, pretrained: bool) -> XrayNetwork:
        return XrayNetwork(self.recipe, len(self.classes), pretrained)
