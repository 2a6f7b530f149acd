"""Exports a view classifier: the graph, its statistics, its threshold and its probes."""

from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edge_infer import __version__, atomic
from edge_infer.arrays import Floats, Picture
from edge_infer.backends.onnx_runtime import OnnxRuntimeBackend, Session
from edge_infer.errors import UsageError
from edge_infer.export.check import FLOAT32_TOLERANCE, HALF_WEIGHTS_TOLERANCE, check_against_checkpoint
from edge_infer.export.features import Extracted, extract, real_inputs
from edge_infer.export.graph import backbone_graph
from edge_infer.export.rates import clip_rates
from edge_infer.fitting.gaussians import fit_gaussians
from edge_infer.fitting.temperature import fit_temperature
from edge_infer.fitting.threshold import fit_threshold, patient_quantiles, patient_weights, patients_needed
from edge_infer.manifest import Manifest, Preprocessing, Scorer
from edge_infer.model_folder import MODEL_FILES, ModelFolder
from edge_infer.preprocess import prepare
from edge_infer.progress import SILENT, Progress
from edge_infer.synthetic import FOUR_CHAMBERS, TWO_CHAMBERS, draw_scan
from edge_infer.training.checkpoint import RESUME_STATE, Checkpoint
from edge_infer.training.samples import Sample, read_samples
from edge_infer.training.splits import assign_splits

_CHECKED_FRAMES = 128


def export_views(
    checkpoint: str | PathLike[str],
    out: str | PathLike[str],
    *,
    data: str | PathLike[str] | None = None,
    false_rejection_rate: float = 0.05,
    half_weights: bool = False,
    licence: str | None = None,
    notice: str | None = None,
    force: bool = False,
    progress: Progress = SILENT,
) -> Manifest:
    """Write the model folder `out` from a checkpoint folder. `data` defaults to what it was trained on."""
    folder, out = Path(checkpoint), Path(out)
    needed = patients_needed(false_rejection_rate)
    atomic.check_replaceable(out, MODEL_FILES, force)
    trained = Checkpoint.read(folder)
    recipe, classes = trained.recipe, trained.classes
    network, best_epoch = trained.best_network(folder)
    if (folder / RESUME_STATE).exists():
        progress.note(f"Training has not finished. Exporting its best epoch so far, {best_epoch['epoch']}.")
    training, calibration, unknown = _split_data(trained, data, progress)

    progress.note(f"Writing {recipe.backbone} as ONNX.")
    graph = backbone_graph(network.backbone, recipe.size_px, half_weights)
    session = Session(graph, threads=1)
    fitted = extract(session, training, classes, recipe, "Fitting statistics", progress).features
    gaussians = fit_gaussians(fitted.values, fitted.targets)
    extracted = extract(session, calibration, classes, recipe, "Setting the threshold", progress)
    held_out = extracted.features
    distances = gaussians.distances(held_out.values)
    scores = distances.min(axis=1)
    threshold, method = fit_threshold(fitted, held_out, scores, false_rejection_rate)
    patients = len(np.unique(held_out.patients))
    if patients < needed:
        progress.note(
            f"A false-rejection rate of {100 * false_rejection_rate:g}% takes {needed} held-out patients, and there "
            f"are {patients}. The threshold is cross-fitted by patient, and may reject more than that."
        )

    probes = _probes(recipe.size_px)
    manifest = Manifest(
        classes=classes,
        preprocessing=Preprocessing(recipe.size_px, trained.preprocessing),
        scorer=Scorer(threshold, fit_temperature(distances, held_out.targets)),
        calibration={"method": method, "false_rejection_rate": false_rejection_rate, "patients": patients},
        fitted_by=OnnxRuntimeBackend.name,
        probe_scores=gaussians.distances(session(probes[:, None])).min(axis=1).tolist(),
        provenance={
            "edge_infer": __version__,
            "recipe": asdict(recipe),
            "best_epoch": best_epoch,
            "training_patients": len(np.unique(fitted.patients)),
            "stored_weights": "float16" if half_weights else "float32",
        },
        licence=licence,
        notice=notice,
    )
    global_gaussian = fit_gaussians(fitted.values, np.zeros_like(fitted.targets))
    quantiles = patient_quantiles(scores, held_out.patients, np.linspace(0, 1, 101))
    model = ModelFolder(manifest, graph, gaussians, global_gaussian, quantiles, probes)

    inputs = progress.track(real_inputs(calibration + unknown, recipe, _CHECKED_FRAMES), "Checking", None)
    tolerance = HALF_WEIGHTS_TOLERANCE if half_weights else FLOAT32_TOLERANCE
    check = check_against_checkpoint(model, network.backbone, inputs, tolerance)
    measured = _frame_rates(extracted, distances, threshold) | clip_rates(model, calibration, unknown, progress)
    manifest = replace(
        manifest,
        calibration=manifest.calibration | {"measured": measured},
        provenance=manifest.provenance | {"check": check},
    )
    replace(model, manifest=manifest).write(out, force)
    return manifest


def _split_data(
    trained: Checkpoint, data: str | PathLike[str] | None, progress: Progress
) -> tuple[list[Sample], list[Sample], list[Sample]]:
    """The files for the statistics, those for the threshold, and those of unknown views."""
    if data is None and not Path(trained.data).exists():
        raise UsageError(f"{trained.data}: the training data is no longer there; say where it is with --data")
    source = Path(trained.data if data is None else data)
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


def _probes(size_px: int) -> Picture:
    rng = np.random.default_rng(0)
    scans = (draw_scan(chambers, rng) for chambers in (FOUR_CHAMBERS, TWO_CHAMBERS, ()))
    return np.stack([prepare(scan, size_px).pixels for scan in scans])


def _frame_rates(extracted: Extracted, distances: Floats, threshold: float) -> dict[str, Any]:
    features, original = extracted.features, extracted.original
    rejected = distances.min(axis=1) > threshold
    right = distances.argmin(axis=1) == features.targets
    weights = patient_weights(features.patients[original])
    return {
        "right_view": float(weights @ right[original]),
        "frames_rejected": float(weights @ rejected[original]),
        "frames_rejected_with_augmentation": float(patient_weights(features.patients) @ rejected),
    }
