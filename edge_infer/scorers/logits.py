"""Baselines that read the trained classifier's logits."""

import numpy as np

from edge_infer.arrays import Floats
from edge_infer.errors import UsageError
from edge_infer.scorers.base import FeatureScorer, TrainingSet


class _OfLogits(FeatureScorer):
    def __init__(self, training: TrainingSet) -> None:
        if training.classifier is None:
            raise UsageError("this scorer needs the classifier's weights, which only a checkpoint holds")
        self._weights, self._biases = training.classifier
        self._views = int(training.targets.max()) + 1

    def _logits(self, features: Floats) -> Floats:
        logits: Floats = features.astype(np.float64) @ self._weights.T + self._biases
        return logits


class MaximumSoftmax(_OfLogits):
    """Minus a view's probability (Hendrycks and Gimpel 2017). A class of unknown views takes its share."""

    def distances(self, features: Floats) -> Floats:
        logits = self._logits(features)
        shares: Floats = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        return -shares[:, : self._views]


class Energy(_OfLogits):
    """Minus the log of the sum of the views' exponentiated logits (Liu et al. 2020)."""

    def distances(self, features: Floats) -> Floats:
        logits = self._logits(features)[:, : self._views]
        behind: Floats = logits.max(axis=1, keepdims=True) - logits
        return np.asarray(behind - np.logaddexp.reduce(logits, axis=1, keepdims=True))
