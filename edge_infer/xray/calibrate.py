"""Refits a chest model's gate to a site's own films, which need no labels. Needs no torch."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np

from edge_infer import atomic
from edge_infer.arrays import Floats
from edge_infer.errors import InputError, UsageError
from edge_infer.fitting.gaussians import Gaussians, adapt_gaussians
from edge_infer.fitting.threshold import (
    conformal_threshold,
    patient_folds,
    patient_weights,
    patients_needed,
    score_percentiles,
)
from edge_infer.labels import read_unlabelled
from edge_infer.model_folder import MODEL_FILES, ModelFolder
from edge_infer.progress import SILENT, Progress
from edge_infer.xray.measure import measure_films

_FARTHEST = 1.4  # in thresholds. Ultrasound starts a little above it.
_LEAST_KEPT = 0.9
_SAMPLED = 7


@dataclass(frozen=True)
class Calibration:
    films: int
    patients: int
    rejected_before: float  # shares of the site's films, with patients weighted equally
    rejected_after: float  # each under statistics that were fitted without its patient


def calibrate_gate(
    data: str | PathLike[str],
    out: str | PathLike[str],
    model: str | PathLike[str] | None = None,
    *,
    false_rejection_rate: float = 0.05,
    force: bool = False,
    progress: Progress = SILENT,
) -> Calibration:
    """Write the model folder `out`: the chest `model`, or the starter, with its classes and a new gate."""
    data, out, needed = Path(data), Path(out), patients_needed(false_rejection_rate)
    atomic.check_replaceable(out, MODEL_FILES, force)
    base = ModelFolder.open(model, "xray")
    measured = measure_films(base, read_unlabelled(data), progress)
    if measured.nameless:
        progress.note(f"{measured.nameless} films have no patient in a table or a tag, so each counts as its own.")
    ratios = base.gaussians.distances(measured.features)[:, 0] / base.manifest.scorer.threshold
    # Fitted to other pictures, the gate would let their kind through.
    kept = (ratios <= _FARTHEST) & ~measured.negatives
    if not kept.mean() >= _LEAST_KEPT:
        raise UsageError(
            f"{data}: {np.sum(~kept)} of these {len(kept)} do not look like frontal chest X-rays, such as "
            f"{measured.files[int(kept.argmin())].path}; remove them. The gate was not refitted"
        )
    for at in np.flatnonzero(~kept):
        progress.note(f"Left out {measured.files[at].path}, which does not look like a frontal chest X-ray.")
    features, patients = measured.features[kept], measured.patients[kept]
    if (count := len(np.unique(patients))) < needed:
        raise UsageError(
            f"{data}: has films of {count} patients, and a false-rejection rate of {100 * false_rejection_rate:g}% "
            f"takes {needed}; add {needed - count} more"
        )

    folds, scores = patient_folds(patients), np.empty(len(patients))
    for fold in progress.track(numbers := np.unique(folds), "Setting the threshold", len(numbers)):
        held_out = folds == fold
        scores[held_out] = _adapt(base, features[~held_out]).distances(features[held_out])[:, 0]
    threshold, weights = conformal_threshold(scores, patients, false_rejection_rate), patient_weights(patients)
    found = Calibration(
        len(patients), count, float(weights @ (ratios[kept] > 1)), float(weights @ (scores > threshold))
    )
    calibration = {
        "method": "site cross-fit",
        "false_rejection_rate": false_rejection_rate,
        "patients": count,
        "measured": {"films_rejected": found.rejected_after},
    }
    manifest = replace(
        base.manifest, scorer=replace(base.manifest.scorer, threshold=threshold), calibration=calibration
    )
    gate, quantiles = _adapt(base, features), score_percentiles(scores, patients)
    refitted = replace(base, manifest=manifest, gaussians=gate, global_gaussian=gate, score_quantiles=quantiles)
    refitted.with_new_probes().write(out, force)
    return found


def _adapt(base: ModelFolder, features: Floats) -> Gaussians:
    return adapt_gaussians(base.gaussians, features, np.zeros(len(features), int), np.ones(len(features)))


def holds_films(data: Path) -> bool:
    """Whether a few files of `data` look like chest films to the starter's gate."""
    base, files = ModelFolder.open(None, "xray"), read_unlabelled(data)
    films = []
    for file in files[:: -(-len(files) // _SAMPLED)]:
        try:
            features = measure_films(base, [replace(file, split=None)], SILENT).features
            films.append(base.gaussians.distances(features)[0, 0] <= _FARTHEST * base.manifest.scorer.threshold)
        except (InputError, UsageError):  # a video, or another modality
            films.append(False)
    return 2 * sum(films) > len(films)
