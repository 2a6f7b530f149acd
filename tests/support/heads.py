"""Heads with random weights, and features for them. The GPU benchmark uses these too."""

import numpy as np


def gaussian_weights(width, classes, condition=100.0, scale=1.0, seed=0):
    """Means, a whitening, and a function that draws features, for a covariance with this condition number."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(width, width)))[0]
    root = rotation * np.geomspace(1, condition**-0.5, width) * scale
    means = 3 * scale + rng.normal(size=(classes, width)) @ root.T
    whitening = np.tril(np.linalg.inv(np.linalg.cholesky(root @ root.T))).astype(np.float32)

    def draw(batch):
        return (means[rng.integers(classes, size=batch)] + rng.normal(size=(batch, width)) @ root.T).astype(np.float32)

    return means, whitening, draw


def subspace_weights(count, width, hidden, embedding, classes, seed=0):
    """Scaled so that distances differ by about 1, where a softmax is at its most sensitive."""
    rng = np.random.default_rng(seed)
    spreads = {
        (count, hidden, width): width**-0.5,
        (count, hidden): 0.3,
        (count, embedding, hidden): (hidden * embedding**0.5) ** -0.5,
        (count, embedding): 0.3 * embedding**-0.25,
    }
    assert len(spreads) == 4, "choose sizes that tell the axes apart"
    layers = [rng.standard_normal(shape, np.float32) * np.float32(spread) for shape, spread in spreads.items()]
    return (*layers, rng.normal(0, 0.5 * embedding**-0.25, (count, classes, embedding)).astype(np.float32))


def random_features(batch, width):
    return np.random.default_rng(batch).standard_normal((batch, width), np.float32)
