"""The rule that turns a frame's distances into a decision."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edge_infer.arrays import Floats, Integers

REJECTED = -1


@dataclass(frozen=True)
class DecisionRule:
    """A manifest stores it as `scorer`."""

    threshold: float
    temperature: float
    name: str = "mahalanobis"  # of the scorer that gives the distances
    layers: list[str] = field(default_factory=lambda: ["features"])  # the graph's outputs that it reads
    thresholds: dict[str, float] = field(default_factory=dict)  # of the views that have their own
    floor: float = 0.0  # where scores are measured from. Relative scores reach below 0.
    least_odds: float = 2.0  # a frame is unsure unless its nearest view is this many times as likely as the next
    borderline: float = 2.0  # smoothing carries an odd frame up to this many times the threshold

    def threshold_of(self, view: str) -> float:
        return self.thresholds.get(view, self.threshold)

    def accepts(self, score: float, view: str = "") -> bool:
        """False for a score that is not a number."""
        return score <= self.threshold_of(view)

    def decide(self, distances: Floats, views: Sequence[str] = ()) -> Integers:
        """For distances (N, C), each row's nearest class, or REJECTED. `views` names the classes."""
        names = dict(enumerate(views))
        nearest = distances.argmin(axis=1)
        rows = zip(distances.min(axis=1).tolist(), nearest.tolist(), strict=True)
        accepted = [self.accepts(score, names.get(at, "")) for score, at in rows]
        return np.where(accepted, nearest, REJECTED)

    def probabilities(self, distances: list[float]) -> list[float]:
        """The softmax of -distance / (2 temperature). For so few numbers, Python takes a third of NumPy's time."""
        nearest, scale = min(distances), 0.5 / self.temperature
        odds = [math.exp((nearest - distance) * scale) for distance in distances]
        total = sum(odds)
        return [each / total for each in odds]

    def times(self, factor: float, score: float) -> float:
        """The score that lies `factor` times as far from the floor."""
        return self.floor + factor * (score - self.floor)
