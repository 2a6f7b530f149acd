"""The definition, in float64. Every fast version is tested against it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Subspaces(NamedTuple):
    """The two linear layers of S subspaces, laid out as torch's are."""

    first: NDArray[Any]  # (S, H, D), with batch norm folded in
    first_bias: NDArray[Any]  # (S, H)
    second: NDArray[Any]  # (S, E, H)
    second_bias: NDArray[Any]  # (S, E)


def fold_batch_norm(
    weight: NDArray[Any],
    bias: NDArray[Any],
    mean: NDArray[Any],
    variance: NDArray[Any],
    scale: NDArray[Any],
    shift: NDArray[Any],
    epsilon: float = 1e-5,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The weight (S, H, D) and bias (S, H) of one layer that does a linear layer and then a batch norm."""
    factor = scale / np.sqrt(variance.astype(np.float64) + epsilon)
    return weight * factor[..., None], (bias - mean.astype(np.float64)) * factor + shift


def embed(features: NDArray[Any], subspaces: Subspaces) -> NDArray[np.float64]:
    """Embeddings (N, S, E) for features (N, D)."""
    rows = features.astype(np.float64)
    embeddings = [
        np.maximum(rows @ first.T + first_bias, 0) @ second.T + second_bias
        for first, first_bias, second, second_bias in zip(*subspaces, strict=True)
    ]
    return np.stack(embeddings, axis=1)


def vote(embeddings: NDArray[Any], prototypes: NDArray[Any], squared: bool) -> dict[str, NDArray[np.float64]]:
    """Both votes (N, C) for prototypes (S, C, E). A tie goes to the first class, and a row with a NaN stays NaN."""
    distances = np.stack([np.square(embeddings - each).sum(axis=2) for each in prototypes.swapaxes(0, 1)], axis=2)
    distances = distances if squared else np.sqrt(distances)
    odds = np.exp(distances.min(axis=2, keepdims=True) - distances)
    softmax = odds / odds.sum(axis=2, keepdims=True)
    ballots = distances.argmin(axis=2)[..., None] == np.arange(prototypes.shape[1])
    return {"soft": softmax.mean(axis=1), "hard": np.where(np.isnan(softmax), np.nan, ballots).mean(axis=1)}
