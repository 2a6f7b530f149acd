"""The distances as plain ONNX operators in float32, for any runtime that reads ONNX."""

from itertools import pairwise
from typing import Any

from numpy.typing import NDArray

from edge_infer.kernels.onnx_builder import GraphBuilder

# At batch 1 the time goes on reading the matrix. Bands of rows leave out most of its upper triangle of zeros.
_BAND_ROWS = 256


def add_distances(
    graph: GraphBuilder, features: str, centre: NDArray[Any], whitening: NDArray[Any], whitened_means: NDArray[Any]
) -> str:
    """From features (N, D) to distances (N, C). Features are whitened once, and that serves every class."""
    width = len(centre)
    zero, one, two = (graph.constant([value]) for value in range(3))
    centred = graph.apply("Sub", features, graph.constant(centre[None]))
    bands = []
    for start, end in pairwise([*range(0, width, _BAND_ROWS), width]):
        leading = graph.apply("Slice", centred, zero, graph.constant([end]), one)
        bands.append(graph.apply("MatMul", leading, graph.constant(whitening[start:end, :end].T)))
    whitened = graph.apply("Unsqueeze", graph.apply("Concat", *bands, axis=1), one)
    offsets = graph.apply("Sub", whitened, graph.constant(whitened_means[None]))
    return graph.apply("ReduceSumSquare", offsets, two, keepdims=0)


def add_unit_rows(graph: GraphBuilder, features: str) -> str:
    return graph.apply("Div", features, graph.apply("ReduceL2", features, graph.constant([1])))
