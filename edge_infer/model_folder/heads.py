"""What head.safetensors holds for each task."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edge_infer import starter
from edge_infer.arrays import Floats
from edge_infer.errors import ModelError
from edge_infer.kernels.head import Head, JoinedHead
from edge_infer.kernels.subspace_vote import SubspaceHead
from edge_infer.kernels.subspace_vote.reference import Subspaces
from edge_infer.model_folder.ensemble import Ensemble
from edge_infer.model_folder.manifest import Manifest
from edge_infer.preprocess.echo import ECHO_METHOD
from edge_infer.preprocess.xray import XRAY_METHOD
from edge_infer.scorers import Mahalanobis
from edge_infer.scorers.gaussians import Gaussians
from edge_infer.scorers.mahalanobis import Variant

Tensors: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class StoredHead(ABC):
    TASK: ClassVar[str]
    KIND: ClassVar[str]  # for messages
    STARTER: ClassVar[Path]
    PREPROCESSING: ClassVar[str]

    scorer: Mahalanobis

    @abstractmethod
    def class_count(self) -> int: ...

    @abstractmethod
    def pack(self) -> Tensors: ...

    @staticmethod
    @abstractmethod
    def unpack(tensors: Tensors, variant: Variant) -> "StoredHead": ...

    def runnable(self, manifest: Manifest) -> Head:
        """The head as a backend takes it."""
        return self.scorer.head()


@dataclass(frozen=True)
class ViewHead(StoredHead):
    """A Gaussian for each view."""

    TASK = "views"
    KIND = "an echo model (for `run --video`)"
    STARTER = starter.VIEWS
    PREPROCESSING = ECHO_METHOD

    unknowns: Floats | None = None  # (count, D) features of simulated pictures of no view

    def class_count(self) -> int:
        return len(self.scorer.classes.counts)

    def pack(self) -> Tensors:
        tensors = _pack("classes", self.scorer.classes)
        if self.scorer.background:
            tensors |= _pack("global", self.scorer.background)
        if self.unknowns is not None:
            tensors["unknowns"] = self.unknowns
        return tensors

    @staticmethod
    def unpack(tensors: Tensors, variant: Variant) -> "ViewHead":
        background = _unpack("global", tensors) if variant.relative else None
        return ViewHead(Mahalanobis(_unpack("classes", tensors), background, variant), tensors.get("unknowns"))


@dataclass(frozen=True)
class XrayHead(StoredHead):
    """The ensemble that votes on a film. The scorer is the gate: one Gaussian of all chest films."""

    TASK = "xray"
    KIND = "a chest model (for `run --images`)"
    STARTER = starter.XRAY
    PREPROCESSING = XRAY_METHOD

    ensemble: Ensemble

    def class_count(self) -> int:
        return len(self.ensemble.counts)

    def pack(self) -> Tensors:
        subspaces = {f"subspaces.{name}": array for name, array in self.ensemble.subspaces._asdict().items()}
        prototypes: Tensors = {"prototypes.means": self.ensemble.prototypes, "prototypes.counts": self.ensemble.counts}
        return _pack("global", self.scorer.classes) | subspaces | prototypes

    @staticmethod
    def unpack(tensors: Tensors, variant: Variant) -> "XrayHead":
        subspaces = Subspaces(*(tensors[f"subspaces.{name}"] for name in Subspaces._fields))
        ensemble = Ensemble(subspaces, tensors["prototypes.means"], tensors["prototypes.counts"])
        return XrayHead(Mahalanobis(_unpack("global", tensors), None, variant), ensemble)

    def runnable(self, manifest: Manifest) -> Head:
        if manifest.vote is None:
            raise ModelError("the chest model's manifest has no vote; copy or export the model again")
        if not self.class_count():
            return self.scorer.head()
        voting = SubspaceHead(*self.ensemble.subspaces, self.ensemble.prototypes, squared=manifest.vote.squared)
        return JoinedHead(self.scorer.head(), voting)


HEADS: dict[str, type[StoredHead]] = {ViewHead.TASK: ViewHead, XrayHead.TASK: XrayHead}


def _pack(prefix: str, gaussians: Gaussians) -> Tensors:
    return {
        f"{prefix}.counts": gaussians.counts,
        f"{prefix}.means": gaussians.means,
        f"{prefix}.whitening": gaussians.whitening[np.tri(len(gaussians.whitening), dtype=bool)],
    }


def _unpack(prefix: str, tensors: Tensors) -> Gaussians:
    means = tensors[f"{prefix}.means"]
    width = means.shape[1]
    whitening = np.zeros((width, width), np.float32)
    whitening[np.tri(width, dtype=bool)] = tensors[f"{prefix}.whitening"]
    return Gaussians(tensors[f"{prefix}.counts"], means, whitening)
