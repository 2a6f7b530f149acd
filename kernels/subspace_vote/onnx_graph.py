"""The vote as plain ONNX operators in float32, for any runtime that reads ONNX."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_infer.kernels.onnx_builder import FLOAT, GraphBuilder
from edge_infer.kernels.subspace_vote.reference import Subspaces


def add_embeddings(graph: GraphBuilder, features: str, subspaces: Subspaces) -> str:
    """From features (N, D) to embeddings (S, N, E). All the first layers are one product."""
    count, hidden, width = subspaces.first.shape
    first, bias = graph.constant(subspaces.first.reshape(-1, width)), graph.constant(subspaces.first_bias.ravel())
    units = graph.apply("Relu", graph.apply("Gemm", features, first, bias, transB=1))
    units = graph.apply("Transpose", graph.apply("Reshape", units, graph.constant([0, count, hidden])), perm=[1, 0, 2])
    embeddings = graph.apply("MatMul", units, graph.constant(subspaces.second.swapaxes(1, 2)))
    return graph.apply("Add", embeddings, graph.constant(subspaces.second_bias[:, None]))


def add_votes(
    graph: GraphBuilder, features: str, embeddings: str, prototypes: NDArray[Any], squared: bool
) -> dict[str, str]:
    """From embeddings (S, N, E) to both votes (N, C)."""
    zero, one, two, three = (graph.constant([value]) for value in range(4))
    offsets = graph.apply("Sub", graph.apply("Unsqueeze", embeddings, two), graph.constant(prototypes[:, None]))
    closeness = graph.apply(
        "Neg", graph.apply("ReduceSumSquare" if squared else "ReduceL2", offsets, three, keepdims=0)
    )
    winners = graph.apply("Cast", graph.apply("ArgMax", closeness, axis=2), to=FLOAT)
    ballots = graph.apply("Equal", winners, graph.constant(np.arange(prototypes.shape[1])[None, None]))
    votes = {"soft": graph.apply("Softmax", closeness, axis=2), "hard": graph.apply("Cast", ballots, to=FLOAT)}
    # Runtimes differ on what Relu and ArgMax make of NaN, so features that are not finite are caught here.
    finite = graph.apply("Less", graph.apply("ReduceSumSquare", features, one), graph.constant(np.array([[np.inf]])))
    nan = graph.constant(np.array([[np.nan]]))
    return {
        name: graph.apply("Where", finite, graph.apply("ReduceMean", value, zero, keepdims=0), nan)
        for name, value in votes.items()
    }
