"""The definition, in float64. Every fast version is tested against it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def squared_distances(features: NDArray[Any], means: NDArray[Any], whitening: NDArray[Any]) -> NDArray[np.float64]:
    """Distances (N, C) for features (N, D), means (C, D) and a whitening matrix (D, D)."""
    transposed = whitening.astype(np.float64).T
    whitened = features.astype(np.float64) @ transposed
    distances = [np.square(whitened - mean).sum(axis=1) for mean in means.astype(np.float64) @ transposed]
    return np.stack(distances, axis=1)


def unit_rows(features: NDArray[Any]) -> NDArray[np.float64]:
    """A row of zeros has no direction, and becomes NaN."""
    rows = features.astype(np.float64)
    with np.errstate(invalid="ignore"):
        rows /= np.sqrt(np.square(rows).sum(axis=1, keepdims=True))
    return rows
