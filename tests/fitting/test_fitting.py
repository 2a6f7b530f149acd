import numpy as np
import pytest
import torch

from edge_infer.errors import ModelError, UsageError
from edge_infer.fitting.features import Features, cross_fit, patient_folds
from edge_infer.fitting.temperature import fit_temperature
from edge_infer.fitting.threshold import conformal_threshold, fit_threshold, patients_needed
from edge_infer.scorers import REJECTED, DecisionRule
from edge_infer.scorers.gaussians import fit_gaussians


def patients_with_habits(rng, count, first=0, width=60, frames=8):
    """Frames of one patient lie close together, which is what makes reused patients dangerous."""
    patients = np.repeat(np.arange(count), frames)
    values = rng.normal(size=(count, width))[patients] + 0.3 * rng.normal(size=(len(patients), width))
    return Features(values + 5 * (patients % 2)[:, None], patients % 2, patients + first)


@pytest.mark.parametrize(("held_out", "method"), [(3, "cross-fit"), (60, "conformal")])
def test_new_patients_are_rejected_at_about_the_stated_rate(held_out, method):
    rng, rates = np.random.default_rng(0), []
    for _ in range(40):
        fitted, calibration = patients_with_habits(rng, 20), patients_with_habits(rng, held_out, first=100)
        gaussians = fit_gaussians(fitted.values, fitted.targets)
        threshold, used = fit_threshold(fitted, calibration, gaussians.distances(calibration.values).min(axis=1), 0.1)
        rates.append((gaussians.distances(patients_with_habits(rng, 100).values).min(axis=1) > threshold).mean())
        assert used == method
    assert 0.02 < np.mean(rates) <= 0.11


def test_a_long_clip_counts_no_more_than_a_still():
    scores, patients = np.arange(40.0), np.arange(40)
    long_scores, long_patients = np.r_[scores, np.zeros(5000)], np.r_[patients, np.zeros(5000, int)]
    assert conformal_threshold(long_scores, long_patients, 0.05) == conformal_threshold(scores, patients, 0.05) == 38


def test_patients_needed():
    assert [patients_needed(rate) for rate in (0.05, 0.01, 0.1, 0.03)] == [19, 99, 9, 33]
    with pytest.raises(UsageError, match=r"such as 0\.05"):
        patients_needed(5)


def test_temperature_is_recovered():
    rng = np.random.default_rng(0)
    distances = rng.uniform(100, 200, (4000, 3))
    targets = np.array([rng.choice(3, p=DecisionRule(1, 12).probabilities(row)) for row in distances.tolist()])
    assert fit_temperature(distances, targets) == pytest.approx(12, rel=0.15)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "not finite"), (1.0, "do not vary")])
def test_useless_features_are_refused(value, cause):
    with pytest.raises(ModelError, match=cause):
        fit_gaussians(np.full((10, 4), value), np.arange(10) % 2)


@pytest.mark.parametrize("temperature", [0.05, 12, 1e5])
def test_probabilities_are_the_softmax(temperature):
    for row in np.random.default_rng(0).normal(500, 300, (20, 9)):
        expected = torch.from_numpy(-row / (2 * temperature)).softmax(0).tolist()
        assert DecisionRule(1, temperature).probabilities(row.tolist()) == pytest.approx(expected)


def test_each_view_has_its_own_threshold_and_no_number_is_accepted():
    rule = DecisionRule(10, 1, thresholds={"b": 3})
    distances = np.array([[10, 11], [11, 12], [9, 3], [9, 4], [np.nan, 1]])
    assert rule.decide(distances, ["a", "b"]).tolist() == [0, REJECTED, 1, REJECTED, REJECTED]


def test_cross_fitting_keeps_the_order_and_never_shows_a_patient_to_their_own_fit():
    patients = np.random.default_rng(0).integers(13, size=100)
    frames = Features(np.arange(100.0)[:, None], np.zeros(100, int), patients)

    def score(rest, fold):
        assert not set(rest.patients) & set(fold.patients)
        assert len(rest.values) + len(fold.values) == 100
        return fold.values[:, 0]

    assert cross_fit(frames, patient_folds(patients), score).tolist() == list(range(100))
