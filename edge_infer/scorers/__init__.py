"""Ways to say how unusual a feature vector is. Larger always means more unusual."""

from collections.abc import Callable
from functools import partial

from edge_infer.scorers.base import FeatureScorer, TrainingSet
from edge_infer.scorers.logits import Energy, MaximumSoftmax
from edge_infer.scorers.mahalanobis import VARIANTS, Mahalanobis
from edge_infer.scorers.neighbours import NearestNeighbours
from edge_infer.scorers.rule import REJECTED, DecisionRule

__all__ = ["REJECTED", "SCORERS", "DecisionRule", "FeatureScorer", "Mahalanobis", "TrainingSet"]

# Each fits a scorer. The Mahalanobis variants can be deployed, and the others are baselines for `evaluate`.
SCORERS: dict[str, Callable[[TrainingSet], FeatureScorer]] = {
    **{name: partial(Mahalanobis.fit, name=name) for name in VARIANTS},
    "maximum-softmax": MaximumSoftmax,
    "energy": Energy,
    "nearest-neighbours": NearestNeighbours,
}
