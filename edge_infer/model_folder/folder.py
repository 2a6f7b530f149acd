"""Reads and writes a model folder."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import safetensors.numpy

from edge_infer import starter
from edge_infer.arrays import Floats, Picture
from edge_infer.backends import Network
from edge_infer.backends.base import ENGINES
from edge_infer.errors import ModelError
from edge_infer.kernels.head import FeaturesHead, JoinedHead
from edge_infer.model_folder.heads import HEADS, StoredHead
from edge_infer.model_folder.manifest import FORMAT_VERSION, MANIFEST, Manifest
from edge_infer.scorers.mahalanobis import VARIANTS
from edge_infer.system import atomic

BACKBONE = "backbone.onnx"
HEAD = "head.safetensors"
MODEL_FILES = (MANIFEST, BACKBONE, HEAD, ENGINES)
CHECKPOINT = "checkpoint.json"  # the file by which a checkpoint folder is told from a model folder

TaskHead = TypeVar("TaskHead", bound=StoredHead)


@dataclass(frozen=True)
class ModelFolder(Generic[TaskHead]):
    """A model folder's whole content, in memory."""

    manifest: Manifest
    backbone: bytes = field(repr=False)
    head: TaskHead = field(repr=False)
    score_quantiles: Floats = field(repr=False)  # (101,) percentiles of the calibration patients' scores
    probes: Picture = field(repr=False)  # (count, size, size) synthetic inputs to the backbone
    folder: Path | None = None  # where it was read from

    def network(self, features: bool = False) -> Network:
        """With `features`, a backend also gives the backbone's features, as `embedding`."""
        manifest, rule = self.manifest, self.manifest.scorer
        head = self.head.runnable(manifest)
        if features:
            head = JoinedHead(head, FeaturesHead(head.width))
        # A relative score can lie near 0, where a share of it would allow no rounding at all.
        scale = rule.threshold - rule.floor if self.head.scorer.variant.relative else 0.0
        scores, votes = manifest.probe_scores, manifest.probe_votes
        return Network(self.backbone, head, self.probes, scores, self.folder, votes, scale)

    def with_manifest(self, **changes: Any) -> "ModelFolder[TaskHead]":
        return replace(self, manifest=replace(self.manifest, **changes))

    def with_new_probes(self) -> "ModelFolder[TaskHead]":
        """The model with what its head now makes of the probes, by the float64 reference."""
        from edge_infer.backends.onnx_runtime import OnnxSession

        outputs = self.network().head.reference(OnnxSession(self.backbone, threads=1).embed(self.probes))
        votes = outputs["soft"].tolist() if "soft" in outputs else None
        return self.with_manifest(probe_scores=outputs["distances"].min(axis=1).tolist(), probe_votes=votes)

    def write(self, folder: Path, force: bool = False) -> None:
        tensors = {"calibration.quantiles": self.score_quantiles, "probes": self.probes, **self.head.pack()}
        tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        files = {BACKBONE: self.backbone, HEAD: safetensors.numpy.save(tensors)}
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        files[MANIFEST] = replace(self.manifest, files=hashes, format_version=FORMAT_VERSION).to_json().encode()
        with atomic.new_folder(folder, MODEL_FILES, force) as draft:
            for name, content in files.items():
                atomic.write_file(draft / name, content)

    @staticmethod
    def open_as(kind: type[TaskHead], path: str | PathLike[str] | None) -> "ModelFolder[TaskHead]":
        """The model at `path`, or the starter of this kind. A model for another task is refused."""
        model = ModelFolder.open(kind.STARTER if path is None else path)
        if not isinstance(model.head, kind):
            raise ModelError(f"{path}: is {model.head.KIND}, and this needs {kind.KIND}")
        return model

    @staticmethod
    def open(path: str | PathLike[str] | None) -> "ModelFolder[Any]":
        """The model at `path`, for either task, or the echo starter."""
        folder = starter.VIEWS if path is None else Path(path)
        if (folder / CHECKPOINT).is_file():
            raise ModelError(f"{folder}: is a checkpoint; make a model from it with `edge-infer export`")
        if not (folder / MANIFEST).is_file():
            problem = f"has no {MANIFEST}" if folder.exists() else "does not exist"
            raise ModelError(f"{folder}: {problem}; expected a folder from `edge-infer export`")
        try:
            manifest = Manifest.read(folder)
            _check_is_supported(folder, manifest)
            backbone = _read_checked(folder, BACKBONE, manifest)
            tensors = safetensors.numpy.load(_read_checked(folder, HEAD, manifest))
            head = HEADS[manifest.task].unpack(tensors, VARIANTS[manifest.scorer.name])
            quantiles, probes = tensors["calibration.quantiles"], tensors["probes"]
        except OSError as error:
            raise ModelError(f"{error.filename}: {error.strerror}; copy or export the model again") from error
        except (safetensors.SafetensorError, KeyError, ValueError, AttributeError, TypeError) as error:
            raise ModelError(f"{folder}: is damaged ({error!r}); copy or export the model again") from error
        size = manifest.preprocessing.size_px
        if head.class_count() != len(manifest.classes) or probes.shape != (len(manifest.probe_scores), size, size):
            raise ModelError(f"{folder}: {MANIFEST} does not describe {HEAD}; copy or export the model again")
        return ModelFolder(manifest, backbone, head, quantiles, probes, folder)


def _check_is_supported(folder: Path, manifest: Manifest) -> None:
    def require(what: str, found: str, known: Collection[str]) -> None:
        if found not in known:
            raise ModelError(f"{folder}: needs the {what} {found!r}; upgrade edge-infer, or train again")

    require("task", manifest.task, HEADS)
    require("preprocessing", manifest.preprocessing.method, [HEADS[manifest.task].PREPROCESSING])
    require("scorer", manifest.scorer.name, VARIANTS)


def _read_checked(folder: Path, name: str, manifest: Manifest) -> bytes:
    content = (folder / name).read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest.files.get(name):
        raise ModelError(f"{folder / name}: is damaged (wrong SHA-256); copy or export the model again")
    return content
