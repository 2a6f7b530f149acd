"""The Mahalanobis head's weights, and the public function that runs it on a GPU."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge_infer.kernels.cuda.memory import CudaArray, DeviceArray, to_host
from edge_infer.kernels.head import AnyArray, Head, check_shape, weight_type
from edge_infer.kernels.mahalanobis.onnx_graph import add_distances, add_unit_rows
from edge_infer.kernels.mahalanobis.reference import squared_distances, unit_rows
from edge_infer.kernels.onnx_builder import GraphBuilder
from edge_infer.kernels.plan import Buffer, Plan, Target
from edge_infer.kernels.run_head import run_head

if TYPE_CHECKING:
    from edge_infer.kernels.mahalanobis.triton_kernels import MahalanobisWeights


class _Gaussian:
    """Means under one covariance, as the fast versions need them.

    Two choices keep float32 accurate: features are centred first, and differences are squared as they are, since
    |z|^2 - 2 z.m + |m|^2 cancels when classes lie far apart.
    """

    def __init__(self, means: NDArray[Any], whitening: NDArray[Any]) -> None:
        self.means, self.whitening = means.astype(np.float64), whitening
        self.centre = self.means.mean(axis=0).astype(np.float32)
        # einsum, since a BLAS call would wake a thread pool that then spins against the backbone's.
        self.whitened_means = np.einsum("cd,ed->ce", self.means - self.centre, whitening.astype(np.float64))


class MahalanobisHead(Head):
    """Gives `distances` (N, C), for `means` (C, D) and a lower triangular `whitening` (D, D).

    `background` is a mean (D,) and its whitening, for the relative variant. With `normalise`, the statistics must
    have been fitted on features of length 1. `dtype` is the type in which the GPU keeps the whitening; all three
    forms use it as rounded to that type.
    """

    def __init__(
        self,
        means: AnyArray,
        whitening: AnyArray,
        *,
        normalise: bool = False,
        background: tuple[AnyArray, AnyArray] | None = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        parts = [(to_host(means), to_host(whitening))]
        check_shape("means", parts[0][0], "classes", "width")
        classes, self.width = parts[0][0].shape
        if background is not None:
            check_shape("the background's mean", mean := to_host(background[0]), self.width)
            parts.append((mean[None], to_host(background[1])))
        for _, matrix in parts:
            check_shape("whitening", matrix, self.width, self.width)
            if np.triu(matrix, 1).any() or not matrix.diagonal().all():
                raise ValueError("whitening is not lower triangular and invertible; pass inv(cholesky(covariance))")
        self.outputs = {"distances": classes}
        self.normalise, self._dtype = normalise, weight_type(dtype)
        # A power of two moves from the matrix to the features, so that float16 holds both at any scale of features.
        self._gain = gain = 2.0 ** round(float(np.log2(max(np.abs(matrix).max() for _, matrix in parts))))
        self.gaussians = [
            _Gaussian(centres, (matrix / gain).astype(self._dtype).astype(np.float32) * gain)
            for centres, matrix in parts
        ]

    def reference(self, features: NDArray[Any]) -> dict[str, NDArray[np.float64]]:
        rows = unit_rows(features) if self.normalise else features
        distances, *background = (squared_distances(rows, part.means, part.whitening) for part in self.gaussians)
        return {"distances": distances - background[0] if background else distances}

    def add_operators(self, graph: GraphBuilder, features: str) -> dict[str, str]:
        rows = add_unit_rows(graph, features) if self.normalise else features
        distances, *background = (
            add_distances(graph, rows, part.centre, part.whitening, part.whitened_means) for part in self.gaussians
        )
        return {"distances": graph.apply("Sub", distances, background[0]) if background else distances}

    def plan(self, features: Buffer, target: Target) -> Plan:
        from edge_infer.kernels.mahalanobis.triton_kernels import plan

        return plan(features, self._weights, self.normalise, target)

    @cached_property
    def _weights(self) -> "MahalanobisWeights":
        from edge_infer.kernels.mahalanobis.triton_kernels import MahalanobisWeights

        return MahalanobisWeights.pack(
            np.stack([part.whitening / self._gain for part in self.gaussians]).astype(self._dtype),
            np.stack([part.centre * self._gain for part in self.gaussians]),
            np.stack(np.broadcast_arrays(*(part.whitened_means for part in self.gaussians))),
            self._gain,
        )


class Distances(NamedTuple):
    distances: DeviceArray  # (N, C) float32
    scores: DeviceArray  # (N,) each row's smallest distance, or NaN if any of them is not finite
    nearest: DeviceArray  # (N,) int32: the first class at that distance, or -1


def mahalanobis(features: CudaArray, head: MahalanobisHead, *, stream: int | None = None) -> Distances:
    """Score contiguous float32 or float16 features (N, D) on their GPU, in two launches.

    It returns once the results are ready. Given a stream's address, it queues the work there and returns at once.
    """
    return Distances(**run_head(head, features, stream))
