import numpy as np
import onnx
import pytest
from sklearn.covariance import ledoit_wolf_shrinkage, shrunk_covariance
from sklearn.preprocessing import normalize

from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.kernels.mahalanobis import MahalanobisHead
from edge_infer.scorers.gaussians import MIN_SHRINKAGE, fit_gaussians


def draw(samples, width, classes, apart=1.0):
    """Features as a network gives them: a steep spectrum, a large common offset, and one dead channel."""
    rng = np.random.default_rng(width)
    mixing = rng.normal(size=(width, width)) * np.geomspace(1, 1e-4, width)[:, None]
    targets = np.arange(samples + 20) % classes
    features = rng.normal(size=(samples + 20, width)) @ mixing + apart * rng.normal(size=(classes, width))[targets]
    features += 50
    features[:, 0] *= width == 1
    return features[20:], targets[20:], features[:20]


def textbook(features, targets, queries):
    """Shares no code with the product: scikit-learn's shrinkage, and a linear solve in float64."""
    features, queries = features.astype(np.float64), queries.astype(np.float64)
    means = np.stack([features[targets == label].mean(axis=0) for label in np.unique(targets)])
    residuals = features - means[targets]
    shrinkage = max(MIN_SHRINKAGE, ledoit_wolf_shrinkage(residuals, assume_centered=True))
    covariance = shrunk_covariance(residuals.T @ residuals / len(residuals), shrinkage)
    offsets = (queries[:, None] - means).reshape(-1, means.shape[1])
    return (offsets * np.linalg.solve(covariance, offsets.T).T).sum(axis=1).reshape(len(queries), -1)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize(
    ("samples", "width", "classes", "apart"),
    [
        (200, 1536, 15, 1),  # B3's width, with far fewer samples than features
        (3000, 257, 2, 1),  # one feature past a band
        (500, 64, 3, 300),  # classes so far apart that an expanded square would cancel
        (6, 33, 1, 1),
    ],
)
def test_scores_match_float64(samples, width, classes, apart, scale):
    features, targets, queries = draw(samples, width, classes, apart)
    features, queries = (scale * features).astype(np.float32), (scale * queries).astype(np.float32)
    gaussians = fit_gaussians(features, targets)
    head = OnnxSession(MahalanobisHead(gaussians.means, gaussians.whitening).onnx_graph(), threads=1)

    expected = textbook(features, targets, queries)
    np.testing.assert_allclose(gaussians.distances(queries), expected, rtol=1e-5)
    np.testing.assert_allclose(head(queries), expected, rtol=1e-4)
    np.testing.assert_allclose(head(queries[:1]), expected[:1], rtol=1e-4)


def test_graph_is_valid_onnx_and_keeps_a_nan_to_its_own_row():
    features, targets, queries = draw(100, 300, 3)
    gaussians = fit_gaussians(features, targets)
    graph = MahalanobisHead(gaussians.means, gaussians.whitening).onnx_graph()
    onnx.checker.check_model(onnx.load_from_string(graph), full_check=True)

    queries[1, -1] = np.nan
    finite = np.isfinite(OnnxSession(graph, threads=1)(queries[:3].astype(np.float32)))
    assert finite.tolist() == [[True] * 3, [False] * 3, [True] * 3]


@pytest.mark.parametrize("normalise", [False, True])
def test_relative_and_normalised_variants(normalise):
    features, targets, queries = draw(400, 70, 3)
    seen, asked = (normalize(rows) if normalise else rows for rows in (features, queries))
    classes, everything = fit_gaussians(seen, targets), fit_gaussians(seen, 0 * targets)
    background = (everything.means[0], everything.whitening)
    head = MahalanobisHead(classes.means, classes.whitening, normalise=normalise, background=background)

    plain = textbook(seen, targets, asked)
    expected = plain - textbook(seen, 0 * targets, asked)
    assert (abs(head.reference(queries)["distances"] - expected) <= 1e-5 * plain).all()
    assert (abs(OnnxSession(head.onnx_graph(), threads=1)(queries.astype(np.float32)) - expected) <= 1e-4 * plain).all()


@pytest.mark.parametrize(
    ("means", "whitening", "cause"),
    [
        (np.ones((2, 3)), np.ones((3, 3)), "not lower triangular"),
        (np.ones((2, 3)), np.eye(4), r"whitening has shape \(4, 4\); expected \(3, 3\)"),
        (np.ones(3), np.eye(3), r"expected \(classes, width\)"),
        (np.full((2, 3), np.nan), np.eye(3), "not finite"),
    ],
)
def test_bad_weights_are_refused(means, whitening, cause):
    with pytest.raises(ValueError, match=cause):
        MahalanobisHead(means, whitening)
