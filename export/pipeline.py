"""The steps from a checkpoint to a model folder. An `Exporter` is one task's part in them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from edge_infer.arrays import Picture
from edge_infer.data.samples import count_patients
from edge_infer.errors import UsageError, refuse_options
from edge_infer.export import MARGIN
from edge_infer.export.check import FLOAT32_TOLERANCE, HALF_WEIGHTS_TOLERANCE
from edge_infer.export.margin import Scored, check_margin
from edge_infer.export.precision import check_precision, lower_precision
from edge_infer.fitting import FALSE_REJECTION_RATE
from edge_infer.fitting.threshold import note_too_few, patients_needed
from edge_infer.model_folder import MODEL_FILES, Manifest, ModelFolder
from edge_infer.progress import SILENT, Progress
from edge_infer.scorers.mahalanobis import find_variant
from edge_infer.system import atomic
from edge_infer.training.fit import Fitted, Fitter
from edge_infer.training.onnx_graph import backbone_graph


@dataclass(frozen=True)
class ExportOptions:
    """The options of `edge-infer export`."""

    data: str | PathLike[str] | None = None  # where the training data is now
    hearts: str | PathLike[str] | None = None  # likewise
    false_rejection_rate: float = FALSE_REJECTION_RATE
    scorer: str | None = None
    precision: str = "fp32"
    margin: float = MARGIN
    half_weights: bool = False
    licence: str | None = None
    notice: str | None = None
    force: bool = False
    progress: Progress = SILENT

    def __post_init__(self) -> None:
        patients_needed(self.false_rejection_rate)
        check_precision(self.precision)
        if self.scorer is not None:
            find_variant(self.scorer)
        if not 0 <= self.margin <= 1:
            raise UsageError(f"the margin is {self.margin}; expected a share between 0 and 1, such as 0.01")
        if self.precision != "fp32":
            refuse_options(
                f"an {self.precision} model, whose weights are already small", half_weights=self.half_weights
            )

    @property
    def stored_weights(self) -> str:
        exact = "float16" if self.half_weights else "float32"
        return {"fp32": exact, "fp16": "float16", "int8": "int8"}[self.precision]

    @property
    def tolerance(self) -> float:
        return HALF_WEIGHTS_TOLERANCE if self.half_weights else FLOAT32_TOLERANCE


class Exporter(ABC):
    backbone: torch.nn.Module
    fitter: Fitter
    provenance: dict[str, Any]
    unknowns = "synthetic"  # the kind that `score` uses

    @abstractmethod
    def __init__(self, checkpoint: Path, options: ExportOptions) -> None:
        """Read the checkpoint, and find its data."""

    @abstractmethod
    def calibration_inputs(self) -> Iterable[Picture]:
        """Training pictures, which show the range of each value for a lower precision."""

    @abstractmethod
    def check(self, model: ModelFolder[Any]) -> dict[str, Any]:
        """Raises ModelError unless the model does as the checkpoint does."""

    @abstractmethod
    def score(self, fitted: Fitted) -> Scored:
        """The cases on which two precisions are compared."""

    @abstractmethod
    def measure(self, fitted: Fitted) -> dict[str, float]:
        """Rates on the calibration patients, for the manifest."""


def run_export(
    kind: type[Exporter], checkpoint: str | PathLike[str], out: str | PathLike[str], options: ExportOptions
) -> Manifest:
    with atomic.claim_folder(Path(out), MODEL_FILES, options.force):
        model = _make_model(kind(Path(checkpoint), options), options)
        model.write(Path(out), options.force)
    return model.manifest


def _make_model(exporter: Exporter, options: ExportOptions) -> ModelFolder[Any]:
    progress, precision = options.progress, options.precision
    fitter = exporter.fitter
    note_too_few(count_patients(fitter.calibration), options.false_rejection_rate, progress)

    progress.note(f"Writing {fitter.recipe.backbone} as ONNX.")
    graph = backbone_graph(exporter.backbone, fitter.recipe.size_px, options.half_weights)
    lowered = lower_precision(graph, precision, progress.track(exporter.calibration_inputs(), "Measuring ranges", None))
    fitted = fitter.fit(graph)
    provenance = exporter.provenance | {"stored_weights": options.stored_weights, "check": exporter.check(fitted.model)}
    if precision != "fp32":
        exact, fitted = fitted, fitter.fit(lowered, precision)
        cost = check_margin(exporter.score(exact), exporter.score(fitted), precision, options.margin)
        provenance["precision"] = cost | {"unknowns": exporter.unknowns}

    return fitted.model.with_manifest(
        calibration=fitted.model.manifest.calibration | {"measured": exporter.measure(fitted)},
        provenance=fitted.model.manifest.provenance | provenance,
        licence=options.licence,
        notice=options.notice,
    )
