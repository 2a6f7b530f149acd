"""Reads and writes a model folder: manifest.json, backbone.onnx and head.safetensors."""

import hashlib
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from edge_infer import atomic, starter
from edge_infer.arrays import Floats, Picture
from edge_infer.backends.base import Network
from edge_infer.errors import ModelError
from edge_infer.fitting.gaussians import Gaussians
from edge_infer.kernels.head import FeaturesHead, Head, JoinedHead
from edge_infer.kernels.subspace_vote import SubspaceHead
from edge_infer.manifest import FORMAT_VERSION, MANIFEST, Manifest
from edge_infer.scorers.mahalanobis import VARIANTS, Mahalanobis
from edge_infer.xray.ensemble import Ensemble

BACKBONE = "backbone.onnx"
HEAD = "head.safetensors"
ENGINES = "engines"  # a folder that is outside the hashes
MODEL_FILES = (MANIFEST, BACKBONE, HEAD, ENGINES)
_KINDS = {"views": "an echo model, for `run --video`", "xray": "a chest model, for `run --images`"}


@dataclass(frozen=True)
class ModelFolder:
    """A model folder's whole content, in memory."""

    manifest: Manifest
    backbone: bytes = field(repr=False)
    gaussians: Gaussians = field(repr=False)
    global_gaussian: Gaussians | None = field(repr=False)  # of all frames: a relative scorer's, or a chest gate
    score_quantiles: Floats = field(repr=False)  # (101,) percentiles of the calibration patients' scores
    probes: Picture = field(repr=False)  # (count, size, size) synthetic inputs to the backbone
    ensemble: Ensemble | None = field(default=None, repr=False)  # of a chest model, whose one Gaussian is the gate
    folder: Path | None = None  # where it was read from
    unknowns: Floats | None = field(default=None, repr=False)  # (count, D) features of simulated pictures of no view

    @property
    def scorer(self) -> Mahalanobis:
        variant = VARIANTS[self.manifest.scorer.name]
        return Mahalanobis(self.gaussians, self.global_gaussian if variant.relative else None, variant)

    def network(self, features: bool = False) -> Network:
        """With `features`, a backend also gives the backbone's features, as `embedding`."""
        head: Head = self.scorer.head()
        if self.ensemble and self.manifest.vote and len(self.ensemble.counts):
            squared = self.manifest.vote.squared
            head = JoinedHead(head, SubspaceHead(*self.ensemble.subspaces, self.ensemble.prototypes, squared=squared))
        if features:
            head = JoinedHead(head, FeaturesHead(head.width))
        manifest, scorer = self.manifest, self.manifest.scorer
        # A relative score can lie near 0, where a share of it would allow no rounding at all.
        scale = (scorer.threshold - scorer.floor) * self.scorer.variant.relative
        return Network(
            self.backbone, head, self.probes, manifest.probe_scores, self.folder, manifest.probe_votes, scale
        )

    def with_new_probes(self) -> "ModelFolder":
        """The model with what its head now makes of the probes, by the float64 reference."""
        from edge_infer.backends.onnx_runtime import Session

        outputs = self.network().head.reference(Session(self.backbone, threads=1)(self.probes[:, None]))
        scores, votes = (
            outputs["distances"].min(axis=1).tolist(),
            outputs["soft"].tolist() if "soft" in outputs else None,
        )
        return replace(self, manifest=replace(self.manifest, probe_scores=scores, probe_votes=votes))

    def write(self, folder: Path, force: bool = False) -> None:
        tensors = {"calibration.quantiles": self.score_quantiles, "probes": self.probes}
        if self.unknowns is not None:
            tensors["unknowns"] = self.unknowns
        if self.global_gaussian:
            tensors |= _pack("global", self.global_gaussian)
        tensors |= self.ensemble.pack() if self.ensemble else _pack("classes", self.gaussians)
        tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        files = {BACKBONE: self.backbone, HEAD: safetensors.numpy.save(tensors)}
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        files[MANIFEST] = replace(self.manifest, files=hashes, format_version=FORMAT_VERSION).to_json().encode()
        with atomic.new_folder(folder, MODEL_FILES, force) as draft:
            for name, content in files.items():
                atomic.write_file(draft / name, content)

    @staticmethod
    def open(path: str | PathLike[str] | None, task: str | None = None) -> "ModelFolder":
        """The model at `path`, or a starter model. With `task`, a model of the other task is refused."""
        model = ModelFolder.read(Path(path) if path is not None else starter.XRAY if task == "xray" else starter.VIEWS)
        if task and model.manifest.task != task:
            raise ModelError(f"{path}: is {_KINDS[model.manifest.task]}, and this needs {_KINDS[task]}")
        return model

    @staticmethod
    def read(folder: Path) -> "ModelFolder":
        if (folder / "checkpoint.json").is_file():
            raise ModelError(f"{folder}: is a checkpoint; make a model from it with `edge-infer export`")
        if not (folder / MANIFEST).is_file():
            problem = f"has no {MANIFEST}" if folder.exists() else "does not exist"
            raise ModelError(f"{folder}: {problem}; expected a folder from `edge-infer export`")
        try:
            manifest = Manifest.read(folder)
            backbone, head = (_read_checked(folder, name, manifest) for name in (BACKBONE, HEAD))
            tensors = safetensors.numpy.load(head)
            ensemble = Ensemble.unpack(tensors) if manifest.vote else None
            gaussians = _unpack("global" if ensemble else "classes", tensors)
            everything = gaussians if ensemble else None
            if VARIANTS[manifest.scorer.name].relative:
                everything = _unpack("global", tensors)
            quantiles, probes = tensors["calibration.quantiles"], tensors["probes"]
            unknowns = tensors.get("unknowns")
            model = ModelFolder(
                manifest, backbone, gaussians, everything, quantiles, probes, ensemble, folder, unknowns
            )
        except OSError as error:
            raise ModelError(f"{error.filename}: {error.strerror}; copy or export the model again") from error
        except (safetensors.SafetensorError, KeyError, ValueError, AttributeError) as error:
            raise ModelError(f"{folder}: is damaged ({error!r}); copy or export the model again") from error
        size = manifest.preprocessing.size_px
        expected = (len(manifest.classes), (len(manifest.probe_scores), size, size))
        if (len((ensemble or gaussians).counts), model.probes.shape) != expected:
            raise ModelError(f"{folder}: {MANIFEST} does not describe {HEAD}; copy or export the model again")
        return model


def _read_checked(folder: Path, name: str, manifest: Manifest) -> bytes:
    content = (folder / name).read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest.files.get(name):
        raise ModelError(f"{folder / name}: is damaged (wrong SHA-256); copy or export the model again")
    return content


def _pack(prefix: str, gaussians: Gaussians) -> dict[str, NDArray[Any]]:
    return {
        f"{prefix}.counts": gaussians.counts,
        f"{prefix}.means": gaussians.means,
        f"{prefix}.whitening": gaussians.whitening[np.tri(len(gaussians.whitening), dtype=bool)],
    }


def _unpack(prefix: str, tensors: dict[str, NDArray[Any]]) -> Gaussians:
    means = tensors[f"{prefix}.means"]
    width = means.shape[1]
    whitening = np.zeros((width, width), np.float32)
    whitening[np.tri(width, dtype=bool)] = tensors[f"{prefix}.whitening"]
    return Gaussians(tensors[f"{prefix}.counts"], means, whitening)
