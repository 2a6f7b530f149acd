"""The distances as plain ONNX operators in float32, for any runtime that reads ONNX."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_infer.kernels.onnx_builder import GraphBuilder

# At batch 1 the time goes on reading the matrix. Bands of rows leave out most of its upper triangle of zeros.
_BAND_ROWS = 256


def mahalanobis_graph(means: NDArray[Any], whitening: NDArray[Any]) -> bytes:
    """A graph from `features` (N, D) to `distances` (N, C), for means (C, D) and a lower triangle (D, D).

    Features are whitened once, and that serves every class. Two choices keep float32 accurate: features are
    centred first, and differences are squared as they are, since |z|^2 - 2 z.m + |m|^2 cancels when classes
    lie far apart.
    """
    classes, width = means.shape
    centre = means.mean(axis=0).astype(np.float32)
    # einsum, since a BLAS call would wake a thread pool that then spins against the backbone's.
    whitened_means = np.einsum("cd,ed->ce", means.astype(np.float64) - centre, whitening.astype(np.float64))
    graph = GraphBuilder("mahalanobis")
    zero, one, two = (graph.constant([value]) for value in range(3))
    centred = graph.apply("Sub", graph.input("features", width), graph.constant(centre))
    bands = []
    for start, end in pairwise([*range(0, width, _BAND_ROWS), width]):
        leading = graph.apply("Slice", centred, zero, graph.constant([end]), one)
        bands.append(graph.apply("MatMul", leading, graph.constant(whitening[start:end, :end].T)))
    whitened = graph.apply("Unsqueeze", graph.apply("Concat", *bands, axis=1), one)
    offsets = graph.apply("Sub", whitened, graph.constant(whitened_means))
    graph.apply("ReduceSumSquare", offsets, two, keepdims=0)
    return graph.finish("distances", classes)
