"""Each scorer, and each metric, against an independent implementation."""

import numpy as np
import pytest
import torch
from pytorch_ood import detector
from sklearn import metrics
from sklearn.covariance import LedoitWolf
from sklearn.neighbors import NearestNeighbors

from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.cli.options import ScorerName
from edge_infer.errors import UsageError
from edge_infer.fitting.ranking import Ranking
from edge_infer.scorers import SCORERS, TrainingSet
from edge_infer.scorers.mahalanobis import VARIANTS

rng = np.random.default_rng(0)
TARGETS = rng.integers(3, size=3000)
FEATURES = ((rng.normal(size=(3, 6))[TARGETS] + rng.normal(size=(3000, 6))) * np.linspace(1, 2, 6) + 1).astype("f4")
QUERIES = (2 * rng.normal(size=(50, 6))).astype("f4")
CLASSIFIER = rng.normal(size=(3, 6)), rng.normal(size=3)
TRAINING = TrainingSet(FEATURES, TARGETS, CLASSIFIER)


def score(name):
    return SCORERS[name](TRAINING).distances(QUERIES).min(axis=1)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


@pytest.mark.parametrize("name", VARIANTS)
def test_mahalanobis_variants_match_scikit_learn(name):
    fitted, queries = (unit(rows) if "normalised" in name else rows for rows in (FEATURES, QUERIES))
    # Few samples, so that the shrinkage is Ledoit and Wolf's own and not the least that is allowed.
    fitted, targets = fitted[:40].astype(float), TARGETS[:40]
    means = np.stack([fitted[targets == at].mean(axis=0) for at in range(3)])
    shared = LedoitWolf(assume_centered=True).fit(fitted - means[targets])
    expected = np.stack([shared.mahalanobis(queries - mean) for mean in means], axis=1)
    if "relative" in name:
        expected -= LedoitWolf().fit(fitted).mahalanobis(queries)[:, None]
    scorer = SCORERS[name](TrainingSet(FEATURES[:40], targets))
    np.testing.assert_allclose(scorer.distances(QUERIES), expected, rtol=1e-4, atol=1e-4)
    deployed = OnnxSession(scorer.head().onnx_graph(), 1)(QUERIES)
    np.testing.assert_allclose(deployed, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("name", "theirs"), [("mahalanobis", "Mahalanobis"), ("relative-mahalanobis", "RMD")])
def test_mahalanobis_matches_pytorch_ood_up_to_its_scale(name, theirs):
    fitted = getattr(detector, theirs)(None).fit_features(torch.from_numpy(FEATURES), torch.from_numpy(TARGETS))
    assert (
        np.corrcoef(score(name), fitted.predict_features(torch.from_numpy(QUERIES)))[0, 1] > 0.998
    )  # ours is shrunk by 1%


@pytest.mark.parametrize(("name", "theirs"), [("maximum-softmax", "MaxSoftmax"), ("energy", "EnergyBased")])
def test_logit_baselines_match_pytorch_ood(name, theirs):
    logits = QUERIES @ CLASSIFIER[0].T + CLASSIFIER[1]
    np.testing.assert_allclose(score(name), getattr(detector, theirs).score(torch.from_numpy(logits)), rtol=1e-6)
    assert (SCORERS[name](TRAINING).distances(QUERIES).argmin(axis=1) == logits.argmax(axis=1)).all()


def test_nearest_neighbours_match_scikit_learn():
    distances, _ = NearestNeighbors(n_neighbors=10).fit(unit(FEATURES)).kneighbors(unit(QUERIES))
    np.testing.assert_allclose(score("nearest-neighbours"), distances[:, -1], atol=1e-4)


def test_scorers_that_cannot_be_fitted_say_why():
    with pytest.raises(UsageError, match="two views or more"):
        SCORERS["relative-mahalanobis"](TrainingSet(FEATURES, 0 * TARGETS))
    with pytest.raises(UsageError, match="only a checkpoint"):
        SCORERS["energy"](TrainingSet(FEATURES, TARGETS))


def test_the_command_line_offers_every_deployable_scorer():
    assert [name.value for name in ScorerName] == list(VARIANTS)


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn_with_ties_and_weights(seed):
    rng = np.random.default_rng(seed)
    positive, weights = rng.random(300) < 0.3, rng.integers(0, 4, 300).astype(float)
    scores = (positive + rng.normal(size=300)).round(1)
    ranking, options = Ranking(positive, scores), {"sample_weight": weights}
    assert ranking.auroc(weights) == pytest.approx(metrics.roc_auc_score(positive, scores, **options))
    assert ranking.average_precision(weights) == pytest.approx(
        metrics.average_precision_score(positive, scores, **options)
    )
    false, true, bars = metrics.roc_curve(positive, scores, drop_intermediate=False, **options)
    given = scores >= bars[at := np.argmax(true >= 0.95)]
    expected = (
        false[at],
        metrics.precision_score(positive, given, **options),
        metrics.f1_score(positive, given, **options),
    )
    assert ranking.at_recall(0.95, weights) == pytest.approx(expected)
