"""Moves a model's statistics towards a site's frames, and sets a threshold for each view from them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edge_infer.arrays import Flags, Floats, Integers
from edge_infer.errors import UsageError
from edge_infer.fitting.features import Features, cross_fit, patient_folds
from edge_infer.fitting.temperature import fit_temperature
from edge_infer.fitting.threshold import conformal_threshold, patient_weights, patients_needed
from edge_infer.scorers import REJECTED, DecisionRule, Mahalanobis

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
    rule: DecisionRule
    views: dict[str, ViewThreshold]
    distances: Floats  # (N, C), each under statistics that were fitted without its patient


def fit_site(
    base: Mahalanobis,
    rule: DecisionRule,
    site: Features,
    classes: list[str],
    rate: float,
    unknowns: Floats | None = None,
) -> SiteFit:
    """`classes` are the base's, and then any new ones. `unknowns` (N, D) are features of pictures of no view."""
    known, needed = len(base.classes.counts), patients_needed(rate)
    counts = np.array([len(np.unique(site.patients[site.targets == at])) for at in range(len(classes))])
    if lonely := [name for name, count in zip(classes[known:], counts[known:], strict=True) if count < 2]:
        raise UsageError(
            f"the new view {lonely[0]!r} has one patient, and takes at least 2; add some, or check its spelling "
            f"against the model's views, {', '.join(classes[:known])}"
        )
    distances = _cross_fit(base, site)
    scores = distances.min(axis=1)

    def threshold_of(views: Integers) -> float:
        rows = np.isin(site.targets, views)
        return conformal_threshold(scores[rows], site.patients[rows], rate)

    # A new view's scores run higher, and would loosen the threshold of any view that they were pooled with.
    rare = np.flatnonzero(counts[:known] < needed)
    pooled = len(np.unique(site.patients[np.isin(site.targets, rare)])) >= needed
    rejected_by_base = rule.decide(base.distances(site.values), classes) == REJECTED
    views = {}
    for at, (name, count) in enumerate(zip(classes, counts.tolist(), strict=True)):
        view = ViewThreshold(rule.threshold_of(name), "base", count, max(0, needed - count), at >= known)
        if count >= needed:
            view = replace(view, threshold=threshold_of(np.array([at])), method="conformal")
        elif view.new:  # the base's threshold would reject nearly every new patient's frames of it
            view = replace(view, threshold=max(view.threshold, threshold_of(np.array([at]))), method="few")
        elif count and pooled:
            view = replace(view, threshold=threshold_of(rare), method="pooled")
        rows = np.isin(site.targets, rare if view.method == "pooled" else at)
        needs_room = view.new or _exceeds_rate(rejected_by_base[rows], site.patients[rows], rate)
        views[name] = _capped(view, rule, name, needs_room)
    scorer = _adapt(base, site)
    if unknowns is not None:
        # A network that has learnt an unknown class gathers all that it does not know in one place, a new view too.
        from_unknowns = scorer.distances(unknowns.astype(np.float32))
        for at, name in enumerate(classes[known:], known):
            ceiling = float(np.quantile(from_unknowns[:, at], _UNKNOWNS_LET_IN))
            if views[name].threshold > ceiling:
                views[name] = replace(views[name], threshold=ceiling, capped=True)
    thresholds = {name: view.threshold for name, view in views.items()}
    rule = replace(
        rule,
        threshold=max(thresholds.values()),
        thresholds=thresholds,
        floor=min(rule.floor, 2 * float(scores.min()), 2 * min(thresholds.values())),
    )
    if site.patient_count >= needed and np.count_nonzero(counts) > 1:
        rule = replace(rule, temperature=fit_temperature(distances, site.targets))
    return SiteFit(scorer, rule, views, distances)


def _capped(view: ViewThreshold, base: DecisionRule, name: str, needs_room: bool) -> ViewThreshold:
    """A threshold rises well above the base's only if it has to, and then only so far."""
    ceiling = base.times(_MOST_LOOSENING if needs_room else _SLIGHT_LOOSENING, base.threshold_of(name))
    return replace(view, threshold=ceiling, capped=True) if view.threshold > ceiling else view


def _exceeds_rate(rejected: Flags, patients: Integers, rate: float) -> bool:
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
    weights = np.minimum(1, _FRAMES_WORTH / sizes)[members.ravel()]
    return base.adapted(site.values, site.targets, weights)


def _cross_fit(base: Mahalanobis, site: Features) -> Floats:
    folds = patient_folds(site.patients, _FOLDS)
    for view in np.unique(site.targets[site.targets >= len(base.classes.counts)]):
        its_folds = np.unique(folds[site.targets == view])
        if len(its_folds) == 1 and its_folds[0] < _FOLDS:  # the rest would lack this new view, so split the fold up
            folds = np.where(folds == its_folds[0], _FOLDS + site.patients, folds)

    def score(rest: Features, fold: Features) -> Floats:
        scorer = _adapt(base, rest) if len(rest.targets) else base
        return scorer.distances(fold.values)

    return cross_fit(site, folds, score)
