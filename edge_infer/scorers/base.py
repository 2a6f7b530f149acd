"""What a scorer is fitted to, and what it has to do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from edge_infer.arrays import Floats, Integers


@dataclass(frozen=True)
class TrainingSet:
    features: Floats  # (N, D) of the training frames
    targets: Integers  # (N,) class numbers from 0, with none left out
    # The trained classifier's weights (C, D) and biases (C,). Rows past the classes are for unknown views.
    classifier: tuple[Floats, Floats] | None = None


class FeatureScorer(ABC):
    @abstractmethod
    def distances(self, features: Floats) -> Floats:
        """(N, C) for features (N, D). A row's smallest value is its score, and lies at its class."""
