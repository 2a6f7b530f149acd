"""Temperature scaling (Guo et al. 2017), so that a frame's confidence means what it says."""

import math

import numpy as np

from edge_infer.arrays import Floats, Integers

_LEAST_LOG_PROBABILITY = math.log(1e-30)


def fit_temperature(distances: Floats, targets: Integers) -> float:
    """The temperature with the lowest log loss on held-out distances (N, C)."""
    count, classes = distances.shape
    # One imagined mistake, or a set with none would drive every confidence to 1.
    truth = (np.eye(classes)[targets] * count + 1 / classes) / (count + 1)

    def log_loss(temperature: float) -> float:
        logits = -distances / (2 * temperature)
        log_probabilities = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
        return float(-(truth * log_probabilities.clip(_LEAST_LOG_PROBABILITY)).sum())

    return float(min(np.geomspace(0.05, 1e5, 128), key=log_loss))
