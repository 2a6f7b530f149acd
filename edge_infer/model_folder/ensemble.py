"""A chest model's subspaces, and the prototypes of the classes that are enrolled."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edge_infer.arrays import Floats, Integers
from edge_infer.kernels.subspace_vote.reference import Subspaces, embed


@dataclass(frozen=True)
class Ensemble:
    subspaces: Subspaces
    prototypes: Floats  # (S, C, E). A base model has no classes.
    counts: Integers  # (C,) films behind each prototype

    @staticmethod
    def base(subspaces: Subspaces) -> "Ensemble":
        count, width = subspaces.second_bias.shape
        return Ensemble(subspaces, np.zeros((count, 0, width), np.float32), np.zeros(0, np.int64))

    def embed(self, features: Floats) -> Floats:
        """Embeddings (N, S, E), in float64."""
        return embed(features, self.subspaces)

    def enrolled(self, embeddings: Floats, targets: Integers) -> "Ensemble":
        """With a prototype for each of the classes 0, 1, ... in `targets`, in place of any that it had."""
        counts = np.bincount(targets).astype(np.int64)
        means = [embeddings[targets == target].mean(axis=0) for target in range(len(counts))]
        return replace(self, prototypes=np.stack(means, axis=1).astype(np.float32), counts=counts)


def winners(votes: Mapping[str, Floats], rule: str) -> Integers:
    """Each row's class. Under the hard rule, the soft vote settles a tie."""
    most = votes["hard"] >= votes["hard"].max(axis=1, keepdims=True) - 1e-6
    return np.asarray((np.where(most, votes["soft"], -1) if rule == "hard" else votes["soft"]).argmax(axis=1))
