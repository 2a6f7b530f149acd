"""How well a score puts one kind of case above another."""

import numpy as np

from edge_infer.arrays import Flags, Floats


class Ranking:
    """Cases sorted once, to be measured under many weightings. A positive case should score high."""

    def __init__(self, positive: Flags, scores: Floats) -> None:
        self._positive, self._ranks = positive, np.unique(-scores, return_inverse=True)[1]

    def curve(self, weights: Floats) -> tuple[Floats, Floats]:
        """The weights of true and of false positives, from none on, as the bar falls past each distinct score."""
        true, false = (np.bincount(self._ranks + 1, weights * side) for side in (self._positive, ~self._positive))
        return true.cumsum(), false.cumsum()

    def auroc(self, weights: Floats) -> float:
        """The chance that a positive case scores above a negative one, with ties counted as half."""
        true, false = self.curve(weights)
        return float(np.diff(false) @ (true[1:] + true[:-1]) / (2 * true[-1] * false[-1]))

    def average_precision(self, weights: Floats) -> float:
        true, false = self.curve(weights)
        return float(np.diff(true) @ (true / np.maximum(true + false, 1e-300))[1:] / true[-1])

    def at_recall(self, least: float, weights: Floats) -> tuple[float, float, float]:
        """The false-positive rate, precision and F1 at the first bar that finds this share of the positives."""
        true, false = self.curve(weights)
        at = np.searchsorted(true, least * true[-1] - 1e-9)
        recall, precision = true[at] / true[-1], true[at] / (true[at] + false[at])
        return float(false[at] / false[-1]), float(precision), float(2 * precision * recall / (precision + recall))


def auroc(positive: Flags, scores: Floats, weights: Floats) -> float:
    return Ranking(positive, scores).auroc(weights)
