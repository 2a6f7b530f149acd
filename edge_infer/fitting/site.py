"""Moves a model's statistics towards a site's frames, and sets a threshold for each view from them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edge_infer.arrays import Flags, Floats, Integers
from edge_infer.errors import UsageError
from edge_infer.fitting.temperature import fit_temperature
from edge_infer.fitting.threshold import Features, conformal_threshold, patient_folds, patient_weights, patients_needed
from edge_infer.manifest import Scorer
from edge_infer.scorers.mahalanobis import Mahalanobis

# More than export's, since the final statistics see every patient and a fold's should be nearly as good.
_FOLDS = 10
_FRAMES_WORTH = 4  # one patient's frames of a view count as this many samples, at most
# A site's files show what a threshold lets through, and never what it keeps out. Past this many times the base's, a
# view takes in its neighbours.
_MOST_LOOSENING = 1.5
_SLIGHT_LOOSENING = 1.1  # for a site that the base already serves
_UNKNOWNS_LET_IN = 0.02  # by a new view, at most
_CHANCE = 0.01  # below which a site's rejections are too many to be bad luck


@dataclass(frozen=True)
class ViewThreshold:
    threshold: float
    # conformal: from its own patients. pooled: with the other views that have too few. few: the highest of a new
    # view's too few patients. base: the base's. The last two promise no rate.
    method: Literal["conformal", "pooled", "few", "base"]
    patients: int
    patients_lacking: int  # for a threshold of its own
    new: bool
    capped: bool = False  # held below what its method gave, so it promises no rate


@dataclass(frozen=True)
class SiteFit:
    scorer: Mahalanobis
    settings: Scorer
    views: dict[str, ViewThreshold]
    distances: Floats  # (N, C), each under statistics that were fitted without its patient

    @property
    def scores(self) -> Floats:
        return np.asarray(self.distances.min(axis=1))


def fit_site(
    base: Mahalanobis, settings: Scorer, site: Features, classes: list[str], rate: float, unknowns: Floats | None = None
) -> SiteFit:
    """`classes` are the base's, and then any new ones. `unknowns` (N, D) are features of pictures of no view."""
    known, needed = len(base.classes.counts), patients_needed(rate)
    counts = np.array([len(np.unique(site.patients[site.targets == at])) for at in range(len(classes))])
    if lonely := [name for name, count in zip(classes[known:], counts[known:], strict=True) if count < 2]:
        raise UsageError(
            f"the new view {lonely[0]!r} has one patient, and takes at least 2; add some, or check its spelling "
            f"against the model's views, {', '.join(classes[:known])}"
        )
    distances = _cross_fit(base, site, len(classes))
    scores = distances.min(axis=1)

    def threshold_of(views: Integers) -> float:
        rows = np.isin(site.targets, views)
        return conformal_threshold(scores[rows], site.patients[rows], rate)

    # A new view's scores run higher, and would loosen the threshold of any view that they were pooled with.
    rare = np.flatnonzero(counts[:known] < needed)
    pooled = len(np.unique(site.patients[np.isin(site.targets, rare)])) >= needed
    rejected_by_base = _beyond_thresholds(base.distances(site.values), settings, classes)
    views = {}
    for at, (name, count) in enumerate(zip(classes, counts.tolist(), strict=True)):
        view = ViewThreshold(settings.threshold_of(name), "base", count, max(0, needed - count), at >= known)
        if count >= needed:
            view = replace(view, threshold=threshold_of(np.array([at])), method="conformal")
        elif view.new:  # the base's threshold would reject nearly every new patient's frames of it
            view = replace(view, threshold=max(view.threshold, threshold_of(np.array([at]))), method="few")
        elif count and pooled:
            view = replace(view, threshold=threshold_of(rare), method="pooled")
        rows = np.isin(site.targets, rare if view.method == "pooled" else at)
        needs_room = view.new or _is_too_often(rejected_by_base[rows], site.patients[rows], rate)
        views[name] = _limited(view, settings, name, needs_room)
    scorer = _adapt(base, site)
    if unknowns is not None:
        # A network that has learnt an unknown class gathers all that it does not know in one place, a new view too.
        from_unknowns = scorer.distances(unknowns.astype(np.float32))
        for at, name in enumerate(classes[known:], known):
            ceiling = float(np.quantile(from_unknowns[:, at], _UNKNOWNS_LET_IN))
            if views[name].threshold > ceiling:
                views[name] = replace(views[name], threshold=ceiling, capped=True)
    thresholds = {name: view.threshold for name, view in views.items()}
    settings = replace(
        settings,
        threshold=max(thresholds.values()),
        thresholds=thresholds,
        floor=min(settings.floor, 2 * float(scores.min()), 2 * min(thresholds.values())),
    )
    if len(np.unique(site.patients)) >= needed and np.count_nonzero(counts) > 1:
        settings = replace(settings, temperature=fit_temperature(distances, site.targets))
    return SiteFit(scorer, settings, views, distances)


def _limited(view: ViewThreshold, base: Scorer, name: str, needs_room: bool) -> ViewThreshold:
    """A threshold rises well above the base's only if it has to, and then only so far."""
    ceiling = base.times(_MOST_LOOSENING if needs_room else _SLIGHT_LOOSENING, base.threshold_of(name))
    return replace(view, threshold=ceiling, capped=True) if view.threshold > ceiling else view


def _beyond_thresholds(distances: Floats, settings: Scorer, classes: list[str]) -> Flags:
    thresholds = np.array([settings.threshold_of(name) for name in classes])
    return np.asarray(distances.min(axis=1) > thresholds[distances.argmin(axis=1)])


def _is_too_often(rejected: Flags, patients: Integers, rate: float) -> bool:
    """Whether more is rejected than chance explains at `rate`, by a binomial test over patients.

    Among 20 patients the highest score sets a threshold, so without this test one hard patient would loosen it.
    """
    if not rejected.any():
        return False
    count = len(np.unique(patients))
    failed = round(count * float(patient_weights(patients) @ rejected))
    outcomes = np.arange(count)
    log_steps = np.log((count - outcomes) / (outcomes + 1) * rate / (1 - rate))
    log_chances = count * np.log1p(-rate) + np.r_[0, log_steps.cumsum()]
    return bool(np.exp(log_chances[failed:]).sum() < _CHANCE)


def _adapt(base: Mahalanobis, site: Features) -> Mahalanobis:
    _, members, sizes = np.unique([site.patients, site.targets], axis=1, return_inverse=True, return_counts=True)
    return base.adapted(site.values, site.targets, np.minimum(1, _FRAMES_WORTH / sizes)[members.ravel()])


def _cross_fit(base: Mahalanobis, site: Features, classes: int) -> Floats:
    folds, distances = patient_folds(site.patients, _FOLDS), np.empty((len(site.targets), classes))
    masks = [folds == fold for fold in np.unique(folds)]
    while masks:
        held_out = masks.pop()
        rest, patients = site.rows(~held_out), np.unique(site.patients[held_out])
        if not set(range(len(base.classes.counts), classes)) <= set(rest.targets.tolist()):
            masks += [site.patients == patient for patient in patients]  # the fold holds all of a new view
        else:
            distances[held_out] = (_adapt(base, rest) if len(rest.targets) else base).distances(site.values[held_out])
    return distances
