"""How well a score puts one kind of case above another."""

import numpy as np
from numpy.typing import NDArray

from edge_infer.arrays import Floats


def auroc(positive: NDArray[np.bool_], scores: Floats, weights: Floats) -> float:
    """The chance that a positive case scores above a negative one, with ties counted as half."""
    ranks = np.unique(scores, return_inverse=True)[1]
    above, below = (np.bincount(ranks, weights * side) for side in (positive, ~positive))
    return float(above @ (below.cumsum() - below / 2) / (above.sum() * below.sum()))
