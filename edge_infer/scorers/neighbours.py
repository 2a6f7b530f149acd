"""A baseline with no model of the classes: the distance to the k-th nearest training frame (Sun et al. 2022)."""

import numpy as np

from edge_infer.arrays import Floats
from edge_infer.kernels.mahalanobis.reference import unit_rows
from edge_infer.scorers.base import FeatureScorer, TrainingSet

_ROWS_AT_ONCE = 256


class NearestNeighbours(FeatureScorer):
    """On features of length 1. The class is the commonest among the neighbours."""

    def __init__(self, training: TrainingSet, neighbours: int = 10) -> None:
        self._rows = unit_rows(training.features).astype(np.float32)
        self._targets = training.targets
        self._count = min(neighbours, len(self._rows))

    def distances(self, features: Floats) -> Floats:
        rows = unit_rows(features).astype(np.float32)
        return np.concatenate([self._part(rows[at : at + _ROWS_AT_ONCE]) for at in range(0, len(rows), _ROWS_AT_ONCE)])

    def _part(self, rows: Floats) -> Floats:
        squared = 2 - 2 * rows @ self._rows.T
        nearest = squared.argpartition(self._count - 1, axis=1)[:, : self._count]
        scores = np.sqrt(np.take_along_axis(squared, nearest, axis=1).max(axis=1, keepdims=True).clip(0))
        votes = np.eye(self._targets.max() + 1)[self._targets[nearest]].mean(axis=1)
        distances: Floats = scores + votes.max(axis=1, keepdims=True) - votes
        return distances
