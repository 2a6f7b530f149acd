"""The subspace head's weights, and the public function that runs it on a GPU."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge_infer.kernels.cuda.memory import CudaArray, DeviceArray, to_host
from edge_infer.kernels.head import AnyArray, Head, check_shape, weight_type
from edge_infer.kernels.onnx_builder import GraphBuilder
from edge_infer.kernels.plan import Buffer, Plan, Target
from edge_infer.kernels.run_head import run_head
from edge_infer.kernels.subspace_vote.onnx_graph import add_embeddings, add_votes
from edge_infer.kernels.subspace_vote.reference import Subspaces, embed, vote

if TYPE_CHECKING:
    from edge_infer.kernels.subspace_vote.triton_kernels import SubspaceWeights


class SubspaceHead(Head):
    """Gives the `soft` and the `hard` vote (N, C) of S subspaces that each map D to H to E.

    The shapes are `first` (S, H, D), `first_bias` (S, H), `second` (S, E, H), `second_bias` (S, E) and `prototypes`
    (S, C, E). `dtype` is the type in which the GPU keeps the two matrices; all three forms use them as rounded to it.
    """

    def __init__(
        self,
        first: AnyArray,
        first_bias: AnyArray,
        second: AnyArray,
        second_bias: AnyArray,
        prototypes: AnyArray,
        *,
        squared: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        with np.errstate(over="ignore"):  # the checks below name a weight that float16 cannot hold
            first, second = (to_host(matrix).astype(weight_type(dtype)) for matrix in (first, second))
        first_bias, second_bias, prototypes = (
            to_host(array).astype(np.float32) for array in (first_bias, second_bias, prototypes)
        )
        check_shape("first", first, "subspaces", "hidden", "width")
        count, hidden, self.width = first.shape
        check_shape("first_bias", first_bias, count, hidden)
        check_shape("second", second, count, "embedding", hidden)
        check_shape("second_bias", second_bias, count, second.shape[1])
        check_shape("prototypes", prototypes, count, "classes", second.shape[1])
        self._subspaces = Subspaces(first, first_bias, second, second_bias)
        self._prototypes, self._squared = prototypes, squared
        self.outputs = {"soft": prototypes.shape[1], "hard": prototypes.shape[1]}

    def reference(self, features: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        return vote(embed(features, self._subspaces), self._prototypes, self._squared)

    def add_operators(self, graph: GraphBuilder, features: str) -> dict[str, str]:
        embeddings = add_embeddings(graph, features, self._subspaces)
        return add_votes(graph, features, embeddings, self._prototypes, self._squared)

    def plan(self, features: Buffer, target: Target) -> Plan:
        from edge_infer.kernels.subspace_vote.triton_kernels import plan

        return plan(features, self._weights, self._squared, target)

    @cached_property
    def _weights(self) -> "SubspaceWeights":
        from edge_infer.kernels.subspace_vote.triton_kernels import SubspaceWeights

        first, first_bias, second, second_bias = self._subspaces
        return SubspaceWeights.pack(first, first_bias, second, self._prototypes - second_bias[:, None])


class Votes(NamedTuple):
    """Each is (N, C) float32. A row adds up to 1, or is NaN if its features were not finite."""

    soft: DeviceArray  # the subspaces' mean probabilities
    hard: DeviceArray  # the share of subspaces that chose each class


def subspace_vote(features: CudaArray, head: SubspaceHead, *, stream: int | None = None) -> Votes:
    """Vote on contiguous float32 or float16 features (N, D) on their GPU, in two launches.

    It returns once the results are ready. Given a stream's address, it queues the work there and returns at once.
    """
    return Votes(**run_head(head, features, stream))
