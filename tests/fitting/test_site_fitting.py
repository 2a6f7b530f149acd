"""Fitting and calibration on synthetic features, where thousands of patients are to be had."""

import numpy as np
import pytest

from edge_infer.errors import UsageError
from edge_infer.fitting.features import Features
from edge_infer.fitting.site import fit_site
from edge_infer.fitting.threshold import conformal_threshold, promised_rate
from edge_infer.scorers import DecisionRule, Mahalanobis, TrainingSet
from edge_infer.scorers.mahalanobis import VARIANTS

WIDTH, FRAMES = 24, 3


class World:
    """Classes in pairs that are nearly alike. A site shifts them all, and a patient's frames share a habit."""

    def __init__(self, classes):
        self.rng = rng = np.random.default_rng(0)
        self.means = 8 + np.repeat(3 * rng.normal(size=(classes, WIDTH)), 2, axis=0)[:classes]
        self.means += 0.5 * rng.normal(size=self.means.shape)
        self.names = [f"view {at}" for at in range(classes)]
        self.shares = np.geomspace(1, 0.04 if classes > 2 else 1, classes)  # of patients who have each view

    def draw(self, count, shift=0.0):
        patients, targets = np.nonzero(self.rng.random((count, len(self.means))) < self.shares)
        patients, targets = patients.repeat(FRAMES), targets.repeat(FRAMES)
        habits = self.rng.normal(size=(count, WIDTH))[patients]
        return Features(
            self.means[targets] + shift + 0.7 * (habits + self.rng.normal(size=habits.shape)), targets, patients
        )

    def base(self, name="mahalanobis"):
        training, held_out = self.draw(400), self.draw(200)
        scorer = Mahalanobis.fit(TrainingSet(training.values, training.targets), name)
        scores = scorer.distances(held_out.values).min(axis=1)
        threshold = conformal_threshold(scores, held_out.patients, 0.05)
        return scorer, DecisionRule(threshold, 1.0, name, floor=min(0, 2 * scores.min()))


def rejected(scorer, settings, names, frames):
    distances = scorer.distances(frames.values)
    return distances.min(axis=1) > np.array([settings.threshold_of(name) for name in names])[distances.argmin(axis=1)]


@pytest.mark.parametrize(("classes", "patients"), [(2, 20), (2, 200), (15, 20), (15, 200)])
def test_new_patients_are_rejected_as_the_rank_promises(classes, patients):
    world = World(classes)
    base, settings = world.base()
    assert rejected(base, settings, world.names, world.draw(200, 0.8)).mean() > 0.3, "the site must matter"
    rates = []
    for _ in range(200 if patients == 20 else 40):
        fitted = fit_site(base, settings, world.draw(patients, 0.8), world.names, 0.05)
        rates.append(rejected(fitted.scorer, fitted.rule, world.names, world.draw(60, 0.8)).mean())
    assert np.mean(rates) == pytest.approx(promised_rate(patients, 0.05), abs=0.015)


@pytest.mark.parametrize("name", VARIANTS)
def test_fifteen_unbalanced_classes_are_told_apart_and_none_is_shut_out(name):
    world = World(15)
    fitted, new = fit_site(*world.base(name), world.draw(200, 0.3), world.names, 0.05), world.draw(1500, 0.3)
    right = fitted.scorer.distances(new.values).argmin(axis=1) == new.targets
    refused = rejected(fitted.scorer, fitted.rule, world.names, new)
    assert {view.method for view in fitted.views.values()} == {"conformal", "pooled"}
    for view in range(15):
        assert right[new.targets == view].mean() > 0.75
        assert refused[new.targets == view].mean() < 0.25
    strangers = Features(new.values + 6 * np.sign(world.rng.normal(size=WIDTH)), new.targets, new.patients)
    assert (
        name.startswith("n") or "relative" in name or rejected(fitted.scorer, fitted.rule, world.names, strangers).all()
    )


def test_one_hard_patient_does_not_loosen_a_threshold_that_serves_the_site():
    world = World(2)
    base, settings = world.base()
    site = world.draw(25)
    hard = Features(site.values + 1.2 * (site.patients == 0)[:, None], site.targets, site.patients)
    fitted = fit_site(base, settings, hard, world.names, 0.05)
    assert conformal_threshold(fitted.distances.min(axis=1), site.patients, 0.05) > 1.2 * settings.threshold, (
        "it would have"
    )
    assert max(fitted.rule.thresholds.values()) == pytest.approx(1.1 * settings.threshold)


def test_a_scattered_new_view_does_not_swallow_its_neighbour():
    world = World(2)
    base, settings = world.base()
    centre = world.means[0] + 6
    habits = 3 * world.rng.normal(size=(4, WIDTH)).repeat(FRAMES, axis=0)
    site = Features(centre + habits, np.full(4 * FRAMES, 2), np.arange(4).repeat(FRAMES))
    names = [*world.names, "new"]
    fitted = fit_site(base, settings, site, names, 0.05)
    frames = world.draw(100)
    neighbour = Features(frames.values + 6 + 2 * (-1) ** np.arange(WIDTH), frames.targets, frames.patients)
    assert np.median(fitted.scorer.distances(neighbour.values)[:, 2]) < fitted.distances.min(axis=1).max(), (
        "it would have"
    )
    assert rejected(fitted.scorer, fitted.rule, names, neighbour).mean() > 0.95
    assert fitted.views["new"].capped


def test_a_new_view_that_lies_among_the_bases_unknowns_does_not_let_them_in():
    world = World(2)
    base, settings = world.base()
    stored, others, own = (world.means[0] + 6 + 0.3 * world.rng.normal(size=(count, WIDTH)) for count in (200, 200, 8))
    site, names = Features(own, np.full(8, 2), np.arange(8)), [*world.names, "new"]
    strangers = Features(others, np.zeros(200, int), np.arange(200))
    blind, guarded = (fit_site(base, settings, site, names, 0.05, unknowns) for unknowns in (None, stored))
    assert not rejected(blind.scorer, blind.rule, names, strangers).any()
    assert rejected(guarded.scorer, guarded.rule, names, strangers).mean() > 0.93


@pytest.mark.parametrize("alike", [0, 0.7, 1])
def test_the_promise_holds_however_alike_a_patients_frames_are(alike):
    rng, patients = np.random.default_rng(0), np.arange(20).repeat(6)

    def draw(patients):
        return alike * rng.normal(size=patients.max() + 1)[patients] + np.sqrt(1 - alike**2) * rng.normal(
            size=len(patients)
        )

    new = np.sort(draw(np.arange(20_000)))
    thresholds = [conformal_threshold(draw(patients), patients, 0.05) for _ in range(400)]
    assert 1 - np.searchsorted(new, thresholds).mean() / len(new) == pytest.approx(1 / 21, abs=0.008)


def test_few_patients_keep_the_bases_threshold_and_are_told_how_many_more():
    world = World(2)
    base, settings = world.base()
    view = fit_site(base, settings, world.draw(5), world.names, 0.05).views["view 0"]
    assert (view.method, view.threshold, view.patients_lacking) == ("base", settings.threshold, 14)


def test_a_new_view_whose_patients_share_a_fold():
    world = World(2)
    base, settings = world.base()
    site = world.draw(12)
    chosen = np.isin(site.patients, [1, 11]) & (site.targets == 1)
    site = Features(site.values + 9 * chosen[:, None], site.targets + chosen, site.patients)
    fitted = fit_site(base, settings, site, [*world.names, "new"], 0.05)
    assert (fitted.distances.argmin(axis=1)[chosen] == 2).all()
    with pytest.raises(UsageError, match="'new' has one patient"):
        fit_site(base, settings, site.rows(site.patients != 11), [*world.names, "new"], 0.05)
