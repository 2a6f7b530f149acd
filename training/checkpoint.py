"""The checkpoint folder: JSON and safetensors only, so that opening one runs no code."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from edge_infer import atomic, preprocess
from edge_infer.errors import ModelError
from edge_infer.training.network import Backbone, ViewNetwork
from edge_infer.training.recipe import Recipe

FORMAT_VERSION = 1
DESCRIPTION = "checkpoint.json"
BEST_WEIGHTS = "weights.safetensors"
RESUME_STATE = "resume.safetensors"
CHECKPOINT_FILES = (DESCRIPTION, BEST_WEIGHTS, RESUME_STATE)


@dataclass(frozen=True)
class Checkpoint:
    """What a training run was asked to do. It does not change while the run goes on."""

    recipe: Recipe
    classes: list[str]
    data: str  # where the data was, for `export` to find it again
    splits: dict[str, str] = field(repr=False)  # by file digest
    labels_digest: str  # changes if any file's label does
    task: str = "views"
    preprocessing: str = preprocess.METHOD
    format_version: int = FORMAT_VERSION

    def write(self, folder: Path) -> None:
        atomic.write_file(folder / DESCRIPTION, json.dumps(asdict(self), indent=1).encode())

    @staticmethod
    def read(folder: Path) -> "Checkpoint":
        if not (folder / DESCRIPTION).is_file():
            raise ModelError(f"{folder}: has no {DESCRIPTION}; expected a folder from `edge-infer train`")
        try:
            fields = json.loads((folder / DESCRIPTION).read_bytes())
            if (version := fields["format_version"]) > FORMAT_VERSION:
                raise ModelError(f"{folder}: has checkpoint format {version}; upgrade edge-infer to open it")
            recipe = Recipe(**fields["recipe"] | {"unknown": tuple(fields["recipe"]["unknown"])})
            return Checkpoint(**fields | {"recipe": recipe})
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{folder / DESCRIPTION}: is damaged ({error!r}); restore it or train again") from error

    def new_network(self, pretrained: bool) -> ViewNetwork:
        outputs = len(self.classes) + (self.recipe.synthetic_unknowns > 0)
        return ViewNetwork(Backbone(self.recipe.backbone, self.recipe.size_px, pretrained), outputs)

    def best_network(self, folder: Path) -> tuple[ViewNetwork, dict[str, Any]]:
        """The network at its best epoch so far, ready for inference, and that epoch's figures."""
        if not (folder / BEST_WEIGHTS).is_file():
            raise ModelError(f"{folder}: has not finished an epoch; run the same `train` command to resume it")
        weights, figures = read_tensors(folder / BEST_WEIGHTS)
        network = self.new_network(pretrained=False)
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise ModelError(f"{folder / BEST_WEIGHTS}: does not fit {self.recipe.backbone}") from error
        return network.eval(), figures


def write_tensors(path: Path, tensors: dict[str, torch.Tensor], facts: dict[str, Any]) -> None:
    """Store tensors and the facts that go with them in one file, so that they cannot fall out of step."""
    plain = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    atomic.write_file(path, save(plain, {"facts": json.dumps(facts)}))


def read_tensors(path: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, json.loads(file.metadata()["facts"])
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path}: is damaged ({error}); restore it or train again") from error
