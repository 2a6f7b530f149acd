"""Sets the rejection threshold for a stated false-rejection rate, with patients weighted equally."""

import math
from functools import partial

import numpy as np

from edge_infer.arrays import Flags, Floats, Integers
from edge_infer.errors import UsageError
from edge_infer.fitting.features import Features, cross_fit, patient_folds
from edge_infer.progress import Progress
from edge_infer.scorers import REJECTED, Mahalanobis, TrainingSet
from edge_infer.scorers.gaussians import MIN_SHRINKAGE
from edge_infer.scorers.mahalanobis import find_variant

_DRAWS = 1000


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


def rejected_share(decisions: Integers, patients: Integers) -> float:
    return float(patient_weights(patients) @ (decisions == REJECTED))


def patient_quantiles(scores: Floats, patients: Integers, levels: Floats) -> Floats:
    order = np.argsort(scores)
    reached = patient_weights(patients)[order].cumsum()
    ranks = np.searchsorted(reached, levels - 1e-9).clip(max=len(scores) - 1)
    return np.asarray(scores[order[ranks]])


def score_percentiles(scores: Floats, patients: Integers) -> Floats:
    """The 101 that a model folder stores."""
    return patient_quantiles(scores, patients, np.linspace(0, 1, 101))


def conformal_threshold(scores: Floats, patients: Integers, rate: float) -> float:
    """A score that a new patient's frames exceed at `rate` or just under, on average.

    With one frame drawn from each of n patients, the score of rank ceil((1 - rate) (n + 1)) is exceeded with the chance
    `promised_rate`, however alike a patient's frames are (Dunn et al. 2023). The result is that score's mean place
    among all frames, over many draws. With fewer patients than `patients_needed`, the rank is the highest.
    """
    _, members, sizes = np.unique(patients, return_inverse=True, return_counts=True)
    order = np.argsort(scores)
    reached = patient_weights(patients)[order].cumsum()
    places = reached[np.argsort(order)][np.argsort(members, kind="stable")]  # grouped by patient
    starts = sizes.cumsum() - sizes
    drawn = places[starts + np.random.default_rng(0).integers(sizes, size=(_DRAWS, len(sizes)))]
    rank = _conformal_rank(len(sizes), rate)
    place = np.partition(drawn, rank - 1, axis=1)[:, rank - 1].mean()
    return float(np.interp(round(place, 12), reached.round(12), scores[order]))


def promised_rate(patients: int, rate: float) -> float:
    return 1 - _conformal_rank(patients, rate) / (patients + 1)


def _conformal_rank(patients: int, rate: float) -> int:
    return min(patients, math.ceil((1 - rate) * (patients + 1) - 1e-9))


def fit_threshold(
    fitted: Features,
    held_out: Features,
    held_out_scores: Floats,
    rate: float,
    scorer: str = "mahalanobis",
    judged: Flags | None = None,
    least_shrinkage: float = MIN_SHRINKAGE,
) -> tuple[float, str]:
    """The threshold, and the name of the method that gave it.

    `fitted` gave the statistics. `held_out` patients took no part in them, nor in choosing the epoch.
    If they are too few, the `judged` rows of `fitted` are scored as well, or all of them.
    """
    if held_out.patient_count >= patients_needed(rate):
        return conformal_threshold(held_out_scores, held_out.patients, rate), "conformal"
    # Both estimates run low: one has few patients, and the other has patients that the backbone has seen.
    level = np.array([1 - rate])
    score_fold = partial(_score_fold, scorer=scorer, least_shrinkage=least_shrinkage)
    scores = cross_fit(fitted, patient_folds(fitted.patients), score_fold)
    usable = ~np.isnan(scores) if judged is None else ~np.isnan(scores) & judged
    scores, patients = scores[usable], fitted.patients[usable]
    alone = patient_quantiles(held_out_scores, held_out.patients, level)
    pooled = patient_quantiles(np.r_[scores, held_out_scores], np.r_[patients, held_out.patients], level)
    return float(max(alone[0], pooled[0])), "cross-fit"


def _score_fold(rest: Features, fold: Features, scorer: str, least_shrinkage: float) -> Floats:
    """The fold's scores under statistics fitted to the rest. NaN where that says nothing."""
    views, targets = np.unique(rest.targets, return_inverse=True)
    fewest_views = 2 if find_variant(scorer).relative else 1
    if not fewest_views <= len(views) < len(targets):
        return np.full(len(fold.targets), np.nan)
    fitted = Mahalanobis.fit(TrainingSet(rest.values, targets), scorer, least_shrinkage)
    # A view whose every patient lies in this fold would look unknown, and widen the threshold.
    return np.where(np.isin(fold.targets, views), fitted.distances(fold.values).min(axis=1), np.nan)
