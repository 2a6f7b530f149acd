"""The definition, in float64. Every fast version is tested against it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def mahalanobis(features: NDArray[Any], means: NDArray[Any], whitening: NDArray[Any]) -> NDArray[np.float64]:
    """Distances (N, C) for features (N, D), means (C, D) and a whitening matrix (D, D)."""
    transposed = whitening.astype(np.float64).T
    whitened = features.astype(np.float64) @ transposed
    distances = [np.square(whitened - mean).sum(axis=1) for mean in means.astype(np.float64) @ transposed]
    return np.stack(distances, axis=1)
