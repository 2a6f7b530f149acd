"""Turns class distances into probabilities."""

import math

import numpy as np

from edge_infer.arrays import Floats, Integers


def probabilities(distances: Floats, temperature: float) -> Floats:
    """The softmax of -distance / (2 temperature) over the last axis. At 1 it is the Gaussians' posterior."""
    odds = np.exp((distances.min(axis=-1, keepdims=True) - distances) / (2 * temperature))
    shares: Floats = odds / odds.sum(axis=-1, keepdims=True)
    return shares


def frame_probabilities(distances: list[float], temperature: float) -> list[float]:
    """As `probabilities`, for a live frame. For so few numbers, Python takes a third of NumPy's time."""
    nearest, scale = min(distances), 0.5 / temperature
    odds = [math.exp((nearest - distance) * scale) for distance in distances]
    total = sum(odds)
    return [each / total for each in odds]


def fit_temperature(distances: Floats, targets: Integers) -> float:
    """The temperature with the lowest log loss on held-out distances (N, C)."""
    count, classes = distances.shape
    # One imagined mistake, or a set with none would drive every confidence to 1.
    truth = (np.eye(classes)[targets] * count + 1 / classes) / (count + 1)
    candidates = np.geomspace(0.05, 1e5, 128).tolist()
    losses = [-(truth * np.log(probabilities(distances, value) + 1e-30)).sum() for value in candidates]
    return float(candidates[int(np.argmin(losses))])
