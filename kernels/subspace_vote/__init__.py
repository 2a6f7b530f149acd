"""An ensemble of subspaces, each of which votes for the class whose prototype is nearest.

embedding[s] = second[s] relu(first[s] features + first_bias[s]) + second_bias[s]
distance[s, c] = |embedding[s] - prototypes[s, c]|, or its square
soft[c] = the mean over s of softmax(-distance[s])[c]
hard[c] = the share of subspaces in which c is nearest
"""

from edge_infer.kernels.subspace_vote.head import SubspaceHead, Votes, subspace_vote
from edge_infer.kernels.subspace_vote.reference import fold_batch_norm

__all__ = ["SubspaceHead", "Votes", "fold_batch_norm", "subspace_vote"]
