"""The checkpoint folder: JSON and safetensors only, so that opening one runs no code."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from edge_infer.data.splits import carried_splits
from edge_infer.errors import ModelError, UsageError
from edge_infer.model_folder import CHECKPOINT
from edge_infer.preprocess.echo import ECHO_METHOD
from edge_infer.progress import SILENT, Progress
from edge_infer.system import atomic
from edge_infer.training.recipe import AnyRecipe

FORMAT_VERSION = 2
BEST_WEIGHTS = "weights.safetensors"
RESUME_STATE = "resume.safetensors"
CHECKPOINT_FILES = (CHECKPOINT, BEST_WEIGHTS, RESUME_STATE)


AnyNetwork = TypeVar("AnyNetwork", bound=torch.nn.Module)
Kind = TypeVar("Kind", bound="Checkpoint[Any, Any]")


@dataclass(frozen=True)
class Checkpoint(ABC, Generic[AnyRecipe, AnyNetwork]):
    """What a training run was asked to do. It does not change while the run goes on."""

    COMMAND: ClassVar[str]  # the word after `edge-infer train`, which is stored as its task
    RECIPE: ClassVar[type]

    recipe: AnyRecipe
    classes: list[str]  # those that it trains on
    data: str  # where the data was, for `export` to find it again. Empty if there were only hearts.
    splits: dict[str, str] = field(repr=False)  # by file digest
    labels_digest: str  # changes if any file's label does
    preprocessing: str = ECHO_METHOD
    format_version: int = FORMAT_VERSION

    def write(self, folder: Path) -> None:
        atomic.write_file(folder / CHECKPOINT, json.dumps({"task": self.COMMAND} | asdict(self), indent=1).encode())

    @classmethod
    def read(cls: type[Kind], folder: Path) -> Kind:
        with _description(folder) as fields:
            if (task := fields.pop("task")) != cls.COMMAND:
                raise ModelError(f"{folder}: is from `train {task}`, and this needs one from `train {cls.COMMAND}`")
            if fields["preprocessing"] != cls.preprocessing:
                raise ModelError(
                    f"{folder}: was trained with the preprocessing {fields['preprocessing']!r}; train again"
                )
            settings = {name: tuple(v) if isinstance(v, list) else v for name, v in fields["recipe"].items()}
            return cls(**fields | {"recipe": cls.RECIPE(**settings)})

    def find_data(self, given: str | PathLike[str] | None) -> Path:
        if given is None and not Path(self.data).exists():
            raise UsageError(f"{self.data}: the training data is no longer there; say where it is with --data")
        return Path(self.data if given is None else given)

    def splits_in(self, data: str | PathLike[str] | None, progress: Progress) -> dict[str, str]:
        """`splits`, and the split of each file in other `data` that is of one of the same patients."""
        if data is None or not self.data:
            return self.splits
        return carried_splits(self.splits, Path(self.data), Path(data), progress)

    @abstractmethod
    def new_network(self, pretrained: bool) -> AnyNetwork: ...

    def best_network(self, folder: Path, progress: Progress = SILENT) -> tuple[AnyNetwork, dict[str, Any]]:
        """The network at its best epoch so far, ready for inference, and that epoch's figures."""
        if not (folder / BEST_WEIGHTS).is_file():
            raise ModelError(f"{folder}: has not finished an epoch; run the same `train` command to resume it")
        weights, figures = read_tensors(folder / BEST_WEIGHTS)
        if (folder / RESUME_STATE).exists():
            progress.note(f"Training has not finished. Using its best epoch so far, {figures['epoch']}.")
        network = self.new_network(pretrained=False)
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise ModelError(f"{folder / BEST_WEIGHTS}: does not fit {self.recipe.backbone}") from error
        return network.eval(), figures


def read_command(folder: Path) -> str:
    with _description(folder) as fields:
        if fields["task"] not in ("views", "fewshot"):
            raise ModelError(f"{folder}: is from `train {fields['task']}`; upgrade edge-infer to open it")
        return str(fields["task"])


@contextmanager
def _description(folder: Path) -> Iterator[dict[str, Any]]:
    if not (folder / CHECKPOINT).is_file():
        raise ModelError(f"{folder}: has no {CHECKPOINT}; expected a folder from `edge-infer train`")
    try:
        fields = json.loads((folder / CHECKPOINT).read_bytes())
        if (version := fields["format_version"]) > FORMAT_VERSION:
            raise ModelError(f"{folder}: has checkpoint format {version}; upgrade edge-infer to open it")
        yield fields
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ModelError(f"{folder / CHECKPOINT}: is damaged ({error!r}); restore it or train again") from error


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
