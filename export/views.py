"""Exports a view classifier: the graph, its statistics, its threshold and its probes."""

from dataclasses import asdict, dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edge_infer import __version__, atomic
from edge_infer.arrays import Floats, Picture
from edge_infer.backends.onnx_runtime import OnnxRuntimeBackend, Session
from edge_infer.cores import usable_cores
from edge_infer.errors import UsageError
from edge_infer.export.check import FLOAT32_TOLERANCE, HALF_WEIGHTS_TOLERANCE, check_against_checkpoint
from edge_infer.export.features import Extracted, extract, real_inputs, scrambled_inputs
from edge_infer.export.graph import backbone_graph
from edge_infer.export.margin import Scored, check_margin, check_settings
from edge_infer.export.precision import lower_precision, stored_type
from edge_infer.export.rates import clip_rates
from edge_infer.fitting.gaussians import fit_gaussians
from edge_infer.fitting.temperature import fit_temperature
from edge_infer.fitting.threshold import (
    fit_threshold,
    note_too_few,
    patient_weights,
    score_percentiles,
)
from edge_infer.manifest import Manifest, Preprocessing, Scorer
from edge_infer.model_folder import MODEL_FILES, ModelFolder
from edge_infer.progress import SILENT, Progress
from edge_infer.synthetic import draw_probes
from edge_infer.training.checkpoint import Checkpoint
from edge_infer.training.samples import Sample, read_samples
from edge_infer.training.splits import assign_splits

_CHECKED_FRAMES = 128
_RANGE_FRAMES = 128  # each also redrawn once
_UNKNOWN_FRAMES = 256


@dataclass(frozen=True)
class _Fitted:
    """A model, with the held-out frames that set its threshold."""

    model: ModelFolder
    held_out: Extracted
    distances: Floats

    def score(self, unknown: list[Picture]) -> Scored:
        session = Session(self.model.backbone, usable_cores())
        features = np.concatenate([session(picture[None, None]) for picture in unknown])
        model, targets = self.model, self.held_out.features.targets
        distances = model.gaussians.distances(features)
        return Scored.of_distances(self.distances, targets, distances, model.manifest.scorer.threshold)


def export_views(
    checkpoint: str | PathLike[str],
    out: str | PathLike[str],
    *,
    data: str | PathLike[str] | None = None,
    false_rejection_rate: float = 0.05,
    precision: str = "fp32",
    margin: float = 0.01,
    half_weights: bool = False,
    licence: str | None = None,
    notice: str | None = None,
    force: bool = False,
    progress: Progress = SILENT,
) -> Manifest:
    """Write the model folder `out` from a checkpoint folder. `data` defaults to what it was trained on.

    Below fp32, the statistics and the threshold are fitted again, and accuracy and AUROC may fall by `margin`.
    """
    folder, out = Path(checkpoint), Path(out)
    check_settings(false_rejection_rate, precision, margin)
    atomic.check_replaceable(out, MODEL_FILES, force)
    trained = Checkpoint.read(folder)
    recipe = trained.recipe
    network, best_epoch = trained.best_network(folder, progress)
    training, calibration, unknown = _split_data(trained, data, progress)
    note_too_few(len({sample.patient for sample in calibration}), false_rejection_rate, progress)

    progress.note(f"Writing {recipe.backbone} as ONNX.")
    half_weights = half_weights and precision == "fp32"
    graph = backbone_graph(network.backbone, recipe.size_px, half_weights)
    ranging = progress.track(real_inputs(training, recipe, _RANGE_FRAMES, redrawn=1), "Measuring ranges", None)
    lowered = lower_precision(graph, precision, ranging)
    fitted = _fit(graph, "fp32", trained, training, calibration, false_rejection_rate, progress)
    inputs = progress.track(real_inputs(calibration + unknown, recipe, _CHECKED_FRAMES), "Checking", None)
    tolerance = HALF_WEIGHTS_TOLERANCE if half_weights else FLOAT32_TOLERANCE
    provenance = {
        "best_epoch": best_epoch,
        "stored_weights": stored_type(precision, half_weights),
        "check": check_against_checkpoint(fitted.model, network.backbone, inputs, tolerance),
    }
    if precision != "fp32":
        exact, fitted = fitted, _fit(lowered, precision, trained, training, calibration, false_rejection_rate, progress)
        strange = list((real_inputs if unknown else scrambled_inputs)(unknown or calibration, recipe, _UNKNOWN_FRAMES))
        cost = check_margin(exact.score(strange), fitted.score(strange), precision, margin)
        provenance["precision"] = cost | {"unknowns": "labelled" if unknown else "synthetic"}

    model = fitted.model
    measured = _frame_rates(fitted) | clip_rates(model, calibration, unknown, progress)
    manifest = replace(
        model.manifest,
        calibration=model.manifest.calibration | {"measured": measured},
        provenance=model.manifest.provenance | provenance,
        licence=licence,
        notice=notice,
    )
    replace(model, manifest=manifest).write(out, force)
    return manifest


def _fit(
    graph: bytes,
    precision: str,
    trained: Checkpoint,
    training: list[Sample],
    calibration: list[Sample],
    rate: float,
    progress: Progress,
) -> _Fitted:
    """Fit the statistics, the threshold and the probes to this graph's own features."""
    recipe, classes, session = trained.recipe, trained.classes, Session(graph, threads=1)
    fitted = extract(session, training, classes, recipe, f"Fitting statistics in {precision}", progress).features
    gaussians = fit_gaussians(fitted.values, fitted.targets)
    extracted = extract(session, calibration, classes, recipe, f"Setting the threshold in {precision}", progress)
    held_out = extracted.features
    distances = gaussians.distances(held_out.values)
    scores = distances.min(axis=1)
    threshold, method = fit_threshold(fitted, held_out, scores, rate)
    manifest = Manifest(
        classes=classes,
        preprocessing=Preprocessing(recipe.size_px, trained.preprocessing),
        scorer=Scorer(threshold, fit_temperature(distances, held_out.targets)),
        calibration={"method": method, "false_rejection_rate": rate, "patients": len(np.unique(held_out.patients))},
        fitted_by=OnnxRuntimeBackend.name,
        probe_scores=[],
        provenance={
            "edge_infer": __version__,
            "recipe": asdict(recipe),
            "training_patients": len(np.unique(fitted.patients)),
        },
        precision=precision,
    )
    global_gaussian = fit_gaussians(fitted.values, np.zeros_like(fitted.targets))
    quantiles = score_percentiles(scores, held_out.patients)
    model = ModelFolder(manifest, graph, gaussians, global_gaussian, quantiles, draw_probes(recipe.size_px))
    return _Fitted(model.with_new_probes(), extracted, distances)


def _split_data(
    trained: Checkpoint, data: str | PathLike[str] | None, progress: Progress
) -> tuple[list[Sample], list[Sample], list[Sample]]:
    """The files for the statistics, those for the threshold, and those of unknown views."""
    source = trained.find_data(data)
    samples = sorted(read_samples(source, progress), key=lambda sample: sample.digest)
    unknown = [sample for sample in samples if trained.recipe.is_unknown(sample.label)]
    known = [sample for sample in samples if not trained.recipe.is_unknown(sample.label)]
    if strange := sorted({sample.label for sample in known} - set(trained.classes)):
        raise UsageError(f"{source}: has the labels {strange}, and the checkpoint knows only {trained.classes}")
    digests = {sample.digest for sample in known}
    if (gone := len(trained.splits.keys() - digests)) and (new := len(digests - trained.splits.keys())):
        # An edited file looks new, and a patient who was trained on must not set the threshold.
        change = f"{source}: lacks {gone} of the files that training used, and has {new} that it did not"
        if data is None:
            raise UsageError(f"{change}; restore them, or pass it as --data if the new ones are of new patients")
        progress.note(f"{change}. Those are taken to be of new patients.")
    known = assign_splits(known, trained.recipe.seed, ("calibration",), trained.splits)
    training = [sample for sample in known if sample.split == "train"]
    if missing := sorted(set(trained.classes) - {sample.label for sample in training}):
        raise UsageError(f"{source}: has no training file for {missing}")
    calibration = [sample for sample in known if sample.split == "calibration"]
    return training, calibration, [sample for sample in unknown if sample.split != "test"]


def _frame_rates(fitted: _Fitted) -> dict[str, Any]:
    features, original, distances = fitted.held_out.features, fitted.held_out.original, fitted.distances
    rejected = distances.min(axis=1) > fitted.model.manifest.scorer.threshold
    right = distances.argmin(axis=1) == features.targets
    weights = patient_weights(features.patients[original])
    return {
        "right_view": float(weights @ right[original]),
        "frames_rejected": float(weights @ rejected[original]),
        "frames_rejected_with_augmentation": float(patient_weights(features.patients) @ rejected),
    }
