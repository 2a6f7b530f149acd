"""Sets the rejection threshold for a stated false-rejection rate, with patients weighted equally."""

import math
from dataclasses import dataclass

import numpy as np

from edge_infer.arrays import Floats, Integers
from edge_infer.errors import UsageError
from edge_infer.fitting.gaussians import fit_gaussians
from edge_infer.progress import Progress

_FOLDS = 5


@dataclass(frozen=True)
class Features:
    """The backbone's features for labelled frames."""

    values: Floats  # (N, D)
    targets: Integers  # (N,) class numbers
    patients: Integers  # (N,)


def patients_needed(rate: float) -> int:
    """The fewest held-out patients that can vouch for a false-rejection rate."""
    if not 0 < rate < 1:
        raise UsageError(f"the false-rejection rate is {rate}; expected a share between 0 and 1, such as 0.05")
    return math.ceil(1 / rate - 1 - 1e-9)


def note_too_few(patients: int, rate: float, progress: Progress) -> None:
    if patients < (needed := patients_needed(rate)):
        progress.note(
            f"A false-rejection rate of {100 * rate:g}% takes {needed} held-out patients, and there "
            f"are {patients}. The threshold is cross-fitted by patient, and may reject more than that."
        )


def patient_weights(patients: Integers) -> Floats:
    """A weight for each frame, such that all patients weigh the same and the sum is 1."""
    _, members, counts = np.unique(patients, return_inverse=True, return_counts=True)
    weights: Floats = 1 / (counts[members] * len(counts))
    return weights


def patient_quantiles(scores: Floats, patients: Integers, levels: Floats) -> Floats:
    order = np.argsort(scores)
    reached = patient_weights(patients)[order].cumsum()
    ranks = np.searchsorted(reached, levels - 1e-9).clip(max=len(scores) - 1)
    return np.asarray(scores[order[ranks]])


def score_percentiles(scores: Floats, patients: Integers) -> Floats:
    """The 101 that a model folder stores."""
    return patient_quantiles(scores, patients, np.linspace(0, 1, 101))


def patient_folds(patients: Integers) -> Integers:
    """A fold for each frame, such that a patient's frames share one."""
    return np.unique(patients, return_inverse=True)[1] % _FOLDS


def conformal_threshold(scores: Floats, patients: Integers, rate: float) -> float:
    """A score that a new patient's frames exceed at no more than `rate`, on average.

    The new patient counts as one more, with scores above all of these. With fewer patients than
    `patients_needed`, the result is the highest score, and promises only 1 / (patients + 1).
    """
    count = len(np.unique(patients))
    return float(patient_quantiles(scores, patients, np.array([(1 - rate) * (count + 1) / count]))[0])


def fit_threshold(fitted: Features, held_out: Features, held_out_scores: Floats, rate: float) -> tuple[float, str]:
    """The threshold, and the name of the method that gave it.

    `fitted` gave the statistics. `held_out` patients took no part in them, nor in choosing the epoch.
    """
    if len(np.unique(held_out.patients)) >= patients_needed(rate):
        return conformal_threshold(held_out_scores, held_out.patients, rate), "conformal"
    # Both estimates run low: one has few patients, and the other has patients that the backbone has seen.
    level = np.array([1 - rate])
    scores, patients = _cross_fit(fitted)
    alone = patient_quantiles(held_out_scores, held_out.patients, level)
    pooled = patient_quantiles(np.r_[scores, held_out_scores], np.r_[patients, held_out.patients], level)
    return float(max(alone[0], pooled[0])), "cross-fit"


def _cross_fit(features: Features) -> tuple[Floats, Integers]:
    """Scores, and their patients, under statistics fitted without each patient's fold."""
    folds = patient_folds(features.patients)
    scores = np.full(len(folds), np.nan)
    for fold in np.unique(folds):
        others = folds != fold
        # A view whose every patient lies in this fold would look unknown, and widen the threshold.
        scored = ~others & np.isin(features.targets, features.targets[others])
        if scored.any() and others.sum() > len(np.unique(features.targets[others])):
            gaussians = fit_gaussians(features.values[others], features.targets[others])
            scores[scored] = gaussians.distances(features.values[scored]).min(axis=1)
    return scores[~np.isnan(scores)], features.patients[~np.isnan(scores)]
