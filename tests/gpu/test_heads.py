"""Both Triton heads against their float64 references, through the public functions."""

from dataclasses import replace

import numpy as np
import pytest

from edge_infer.kernels.cuda.memory import DeviceArray, to_host
from edge_infer.kernels.mahalanobis import MahalanobisHead, mahalanobis
from edge_infer.kernels.plan import Buffer
from edge_infer.kernels.subspace_vote import SubspaceHead, subspace_vote
from tests.support.heads import gaussian_weights, random_features, subspace_weights

# With float16 weights, tensor cores take the features as float16 too.
TOLERANCE = {"float32": 1e-4, "float16": 5e-3}


def run(function, gpu, head, features):
    return [to_host(array) for array in function(DeviceArray.of(gpu, features), head)]


@pytest.fixture
def tile_rows(gpu, monkeypatch):
    """On a GPU of four multiprocessors, small problems reach every tile. Gives the rows of a batch's tile."""
    monkeypatch.setattr(gpu, "target", replace(gpu.target, multiprocessors=4))
    return lambda head, batch: head.plan(Buffer((batch, head.width)), gpu.target).launches[0].constants["ROWS"]


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("batch", "width", "classes", "rows"),
    [
        (1, 1, 1, {1}),
        (1, 131, 3, {1}),  # one past a multiple of every tile
        (1, 37, 70, {1}),  # more classes than either kernel takes at once
        (2, 5, 2, {16}),
        (17, 263, 15, {16}),  # a second block of rows, and a second step in depth
        (70, 97, 5, {64}),
        (131, 257, 3, {64, 128}),
    ],
)
def test_mahalanobis(gpu, tile_rows, batch, width, classes, rows, dtype):
    means, whitening, draw = gaussian_weights(width, classes)
    head, features = MahalanobisHead(means, whitening, dtype=dtype), draw(batch)
    assert tile_rows(head, batch) in rows
    distances, scores, nearest = run(mahalanobis, gpu, head, features)
    np.testing.assert_allclose(distances, head.reference(features)["distances"], rtol=TOLERANCE[dtype])
    assert (scores.tolist(), nearest.tolist()) == (distances.min(axis=1).tolist(), distances.argmin(axis=1).tolist())


@pytest.mark.parametrize(("batch", "width"), [(1, 2051), (3, 200), (70, 200)])  # 2,051 takes two steps at batch 1
def test_ill_conditioned_covariance(gpu, tile_rows, batch, width):
    means, whitening, draw = gaussian_weights(width, 2, condition=1e8)
    head, features = MahalanobisHead(means, whitening), draw(batch)
    np.testing.assert_allclose(run(mahalanobis, gpu, head, features)[0], head.reference(features)["distances"], 1e-4)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("scale", [1e-6, 1e6])  # both past float16's range
def test_scale_of_features_does_not_matter(gpu, scale, dtype):
    means, whitening, draw = gaussian_weights(40, 3, scale=scale)
    features, exact = draw(3), MahalanobisHead(means, whitening)
    distances = run(mahalanobis, gpu, MahalanobisHead(means, whitening, dtype=dtype), features)[0]
    np.testing.assert_allclose(distances, exact.reference(features)["distances"], rtol=TOLERANCE[dtype])


@pytest.mark.parametrize("batch", [1, 5, 70])
@pytest.mark.parametrize(("normalise", "relative"), [(True, False), (False, True), (True, True)])
def test_variants(gpu, tile_rows, batch, normalise, relative):
    scale = 0.04 if normalise else 1.0  # which puts the means near length 1
    means, whitening, draw = gaussian_weights(70, 3, scale=scale)
    centre, spread, _ = gaussian_weights(70, 1, condition=10, scale=scale, seed=1)
    background = (centre[0], spread) if relative else None
    head, features = MahalanobisHead(means, whitening, normalise=normalise, background=background), draw(batch) / scale
    plain = MahalanobisHead(means, whitening, normalise=normalise).reference(features)["distances"]
    distances, scores, _ = run(mahalanobis, gpu, head, features)
    assert (abs(distances - head.reference(features)["distances"]) <= 1e-4 * plain).all()
    assert scores.tolist() == distances.min(axis=1).tolist()


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("batch", "sizes", "rows"),
    [
        (1, (1, 2, 3, 1, 1), {1}),
        (1, (5, 301, 130, 20, 3), {1}),
        (1, (35, 9, 5, 70, 6), {1}),  # more subspaces, and a longer embedding, than one block holds
        (19, (3, 70, 130, 7, 150), {16}),
        (131, (3, 45, 250, 20, 2), {64, 128}),
        (131, (13, 45, 380, 20, 2), {64, 128}),  # a program takes several tiles of the hidden layer in turn
    ],
)
def test_subspace_vote(gpu, tile_rows, batch, sizes, rows, dtype):
    head = SubspaceHead(*subspace_weights(*sizes), squared=sizes[0] != 5, dtype=dtype)
    features = random_features(batch, head.width)
    assert tile_rows(head, batch) in rows
    (soft, hard), expected = run(subspace_vote, gpu, head, features), head.reference(features)
    np.testing.assert_allclose(soft, expected["soft"], rtol=TOLERANCE[dtype])
    # Rounding to float16 can turn a near tie.
    assert (abs(hard - expected["hard"]) > 1e-6).mean() <= (0.02 if dtype == "float16" else 0)


@pytest.mark.parametrize("batch", [1, 4, 70])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_row_alone(gpu, tile_rows, batch, bad):
    features, spoilt = random_features(batch, 70), np.arange(batch) == batch - 1
    features[-1, -1] = bad
    distances, scores, nearest = run(mahalanobis, gpu, MahalanobisHead(*gaussian_weights(70, 3)[:2]), features)
    assert (~np.isfinite(distances)).tolist() == [[row] * 3 for row in spoilt]
    assert np.isnan(scores).tolist() == (nearest == -1).tolist() == spoilt.tolist()
    for votes in run(subspace_vote, gpu, SubspaceHead(*subspace_weights(3, 70, 20, 6, 2)), features):
        assert np.isnan(votes).tolist() == [[row] * 2 for row in spoilt]


def test_ties_go_to_the_first_class(gpu):
    features = random_features(2, 8)
    assert run(mahalanobis, gpu, MahalanobisHead(np.ones((70, 8)), np.eye(8)), features)[2].tolist() == [0, 0]
    *layers, prototypes = subspace_weights(3, 8, 5, 4, 3)
    soft, hard = run(subspace_vote, gpu, SubspaceHead(*layers, 0 * prototypes), features)
    np.testing.assert_allclose([soft, hard], [[[1 / 3] * 3] * 2, [[1, 0, 0]] * 2], rtol=1e-5)


def test_float16_features_and_an_empty_batch(gpu):
    head, features = MahalanobisHead(*gaussian_weights(40, 3)[:2]), random_features(3, 40).astype(np.float16)
    np.testing.assert_allclose(run(mahalanobis, gpu, head, features)[0], head.reference(features)["distances"], 1e-4)
    assert [array.shape for array in run(mahalanobis, gpu, head, features[:0])] == [(0, 3), (0,), (0,)]


@pytest.mark.parametrize("gpu", [pytest.param("real", marks=pytest.mark.hardware)], indirect=True)
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_full_sizes_are_right_and_the_same_on_every_run(gpu, dtype):
    means, whitening, draw = gaussian_weights(1536, 15, condition=1e4)
    gaussians = MahalanobisHead(means, whitening, dtype=dtype)
    subspaces = SubspaceHead(*subspace_weights(30, 1000, 512, 64, 3), dtype=dtype)
    for batch in (1, 16, 256, 4096):
        for function, head, name, features in (
            (mahalanobis, gaussians, "distances", draw(batch)),
            (subspace_vote, subspaces, "soft", random_features(batch, 1000)),
        ):
            first, *again = (run(function, gpu, head, features)[0] for _ in range(5))
            assert all(np.array_equal(first, repeat) for repeat in again)
            rows = slice(None, None, max(1, batch // 61))
            np.testing.assert_allclose(first[rows], head.reference(features[rows])[name], rtol=TOLERANCE[dtype])
