"""Exports a view classifier: the graph, its statistics, its threshold and its probes."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edge_infer import atomic
from edge_infer.arrays import Floats, Picture
from edge_infer.backends.onnx_runtime import Session
from edge_infer.cores import usable_cores
from edge_infer.export.check import FLOAT32_TOLERANCE, HALF_WEIGHTS_TOLERANCE, check_against_checkpoint
from edge_infer.export.features import Extracted, extract, real_inputs, scrambled_inputs
from edge_infer.export.graph import backbone_graph
from edge_infer.export.manifests import first_manifest, write_model
from edge_infer.export.margin import Scored, check_margin, check_settings
from edge_infer.export.precision import lower_precision, stored_type
from edge_infer.export.rates import clip_rates
from edge_infer.fitting.gaussians import MIN_SHRINKAGE
from edge_infer.fitting.temperature import fit_temperature
from edge_infer.fitting.threshold import Features, fit_threshold, note_too_few, patient_weights, score_percentiles
from edge_infer.manifest import Manifest, Scorer
from edge_infer.model_folder import MODEL_FILES, ModelFolder
from edge_infer.progress import SILENT, Progress
from edge_infer.scorers.base import Evidence
from edge_infer.scorers.mahalanobis import DEFAULT_SCORER, Mahalanobis, find_variant
from edge_infer.synthetic import draw_probes
from edge_infer.training.checkpoint import Checkpoint
from edge_infer.training.roles import Roles, find_roles

_CHECKED_FRAMES = 128
_RANGE_FRAMES = 128  # each also redrawn once
_UNKNOWN_FRAMES = 256
_STORED_UNKNOWNS = 136
# For a model with views that were learnt from simulation alone. Real scans vary in directions in which simulated
# ones hardly do, and the temperature is fitted without a real scan of those views.
_SIMULATED_SHRINKAGE = 0.9
_SIMULATED_ODDS = 3.0
_SIMULATED_BORDERLINE = 1.1  # its threshold is wide already, and unknown pictures lie just beyond it


@dataclass(frozen=True)
class Fitted:
    """A model, with the frames that gave its statistics, and the held-out ones that set its threshold."""

    model: ModelFolder
    training: Features
    held_out: Extracted
    distances: Floats  # of the held-out frames

    def score(self, unknown: list[Picture]) -> Scored:
        session = Session(self.model.backbone, usable_cores())
        features = np.concatenate([session(picture[None, None]) for picture in unknown])
        model, targets = self.model, self.held_out.features.targets
        distances = model.scorer.distances(features)
        return Scored.of_distances(self.distances, targets, distances, model.manifest.scorer.threshold)


@dataclass(frozen=True)
class Fitter:
    """Fits the statistics, the threshold and the probes to a graph's own features."""

    trained: Checkpoint
    roles: Roles
    scorer: str
    rate: float
    progress: Progress

    def fit(self, graph: bytes, precision: str = "fp32") -> Fitted:
        recipe, classes, session = self.trained.recipe, self.trained.classes, Session(graph, threads=1)
        simulated = bool(self.roles.simulated_only)
        training, calibration = (
            extract(session, samples, classes, recipe, f"{title} in {precision}", self.progress)
            for samples, title in (
                (self.roles.for_statistics, "Fitting statistics"),
                (self.roles.calibration, "Setting the threshold"),
            )
        )
        fitted, shrinkage = training.features, _SIMULATED_SHRINKAGE if simulated else MIN_SHRINKAGE
        scorer = Mahalanobis.fit(Evidence(fitted.values, fitted.targets), self.scorer, shrinkage)
        distances = scorer.distances(calibration.features.values)
        # Some redrawings ruin a scan, and a threshold that made room for those would let unknown views through.
        # But to a view learnt from simulation every real scan is from another scanner, so then they count.
        counted = calibration.original | simulated
        held_out, scores = calibration.features.rows(counted), distances[counted].min(axis=1)
        threshold, method = fit_threshold(
            fitted, held_out, scores, self.rate, self.scorer, training.original, shrinkage
        )
        near = counted | (distances.min(axis=1) <= threshold)  # confidence matters only for those
        temperature = fit_temperature(distances[near], calibration.features.targets[near])
        settings = Scorer(threshold, temperature, self.scorer, floor=min(0.0, 2 * float(scores.min())))
        if simulated:
            settings = replace(settings, least_odds=_SIMULATED_ODDS, borderline=_SIMULATED_BORDERLINE)
        manifest = first_manifest(self.trained, classes, settings, method, self.rate, fitted, held_out, precision)
        quantiles, probes = score_percentiles(scores, held_out.patients), draw_probes(recipe.size_px)
        model = ModelFolder(manifest, graph, scorer.classes, scorer.background, quantiles, probes)
        if self.roles.simulated_unknown:
            pictures = real_inputs(self.roles.simulated_unknown, recipe, _STORED_UNKNOWNS)
            unknowns = np.concatenate([session(picture[None, None]) for picture in pictures])
            model = replace(model, unknowns=unknowns.astype(np.float16))
        return Fitted(model.with_new_probes(), fitted, calibration, distances)


def export_views(
    checkpoint: str | PathLike[str],
    out: str | PathLike[str],
    *,
    data: str | PathLike[str] | None = None,
    hearts: str | PathLike[str] | None = None,
    false_rejection_rate: float = 0.05,
    scorer: str = DEFAULT_SCORER,
    precision: str = "fp32",
    margin: float = 0.01,
    half_weights: bool = False,
    licence: str | None = None,
    notice: str | None = None,
    force: bool = False,
    progress: Progress = SILENT,
) -> Manifest:
    """Write the model folder `out` from a checkpoint folder. `data` and `hearts` default to its own.

    Below fp32, the statistics and the threshold are fitted again, and accuracy and AUROC may fall by `margin`.
    """
    folder, out = Path(checkpoint), Path(out)
    check_settings(false_rejection_rate, precision, margin)
    find_variant(scorer)
    atomic.check_replaceable(out, MODEL_FILES, force)
    trained = Checkpoint.read(folder)
    recipe = trained.recipe
    network, best_epoch = trained.best_network(folder, progress)
    roles = find_roles(trained, data, progress, hearts)
    training, calibration, unknown = roles.training, roles.calibration, roles.unknown
    note_too_few(len({sample.patient for sample in calibration}), false_rejection_rate, progress)
    if any(sample.simulated for sample in calibration):
        progress.note("The threshold is set on simulated views. Set it on real scans with `edge-infer calibrate`.")

    progress.note(f"Writing {recipe.backbone} as ONNX.")
    half_weights = half_weights and precision == "fp32"
    graph = backbone_graph(network.backbone, recipe.size_px, half_weights)
    ranging = progress.track(real_inputs(training, recipe, _RANGE_FRAMES, redrawn=1), "Measuring ranges", None)
    lowered = lower_precision(graph, precision, ranging)
    fitter = Fitter(trained, roles, scorer, false_rejection_rate, progress)
    fitted = fitter.fit(graph)
    inputs = progress.track(real_inputs(calibration + unknown, recipe, _CHECKED_FRAMES), "Checking", None)
    tolerance = HALF_WEIGHTS_TOLERANCE if half_weights else FLOAT32_TOLERANCE
    provenance: dict[str, Any] = {
        "best_epoch": best_epoch,
        "stored_weights": stored_type(precision, half_weights),
        "check": check_against_checkpoint(fitted.model, network.backbone, inputs, tolerance),
    }
    if trained.hearts:
        provenance["simulated_only"] = roles.simulated_only
        provenance["training_hearts"] = len({sample.patient for sample in training if sample.simulated})
        provenance["training_patients"] = len({sample.patient for sample in training if not sample.simulated})
    if precision != "fp32":
        exact, fitted = fitted, fitter.fit(lowered, precision)
        strange = list((real_inputs if unknown else scrambled_inputs)(unknown or calibration, recipe, _UNKNOWN_FRAMES))
        cost = check_margin(exact.score(strange), fitted.score(strange), precision, margin)
        provenance["precision"] = cost | {"unknowns": "labelled" if unknown else "synthetic"}

    measured = _frame_rates(fitted) | clip_rates(fitted.model, calibration, unknown, progress)
    return write_model(fitted.model, out, force, measured, provenance, licence, notice)


def _frame_rates(fitted: Fitted) -> dict[str, Any]:
    features, original, distances = fitted.held_out.features, fitted.held_out.original, fitted.distances
    rejected = distances.min(axis=1) > fitted.model.manifest.scorer.threshold
    right = distances.argmin(axis=1) == features.targets
    weights = patient_weights(features.patients[original])
    return {
        "right_view": float(weights @ right[original]),
        "frames_rejected": float(weights @ rejected[original]),
        "frames_rejected_with_augmentation": float(patient_weights(features.patients) @ rejected),
    }
