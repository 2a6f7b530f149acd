"""The `native` backend: our fused CPU kernels for an EfficientNet.

They also whiten the features for the usual head. Any other head runs in ONNX Runtime.
"""

import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from edge_infer.arrays import Floats, Picture
from edge_infer.backends.base import Backend, Network, Outputs
from edge_infer.backends.efficientnet_reader import read_efficientnet
from edge_infer.errors import BackendError
from edge_infer.kernels.head import Head
from edge_infer.kernels.mahalanobis import MahalanobisHead
from edge_infer.kernels.mahalanobis.onnx_graph import add_unit_rows
from edge_infer.kernels.mbconv import EfficientNet
from edge_infer.kernels.onnx_builder import GraphBuilder

_log = logging.getLogger(__name__)


class NativeBackend(Backend):
    """A lane is one core."""

    name = "native"

    def __init__(self, network: Network, threads: int) -> None:
        if sys.platform == "win32":
            raise BackendError("its threads need a POSIX system")
        backbone = read_efficientnet(network.backbone)
        from edge_infer.kernels.mbconv.cpu.layout import Whitening  # numba, once the graph is known to serve
        from edge_infer.kernels.mbconv.cpu.runner import CpuBackbone

        head, whitening, self.lanes = network.head, None, threads
        pooled_are_features = backbone.classifier is None and backbone.centre is None
        if pooled_are_features and isinstance(head, MahalanobisHead) and len(head.gaussians) == 1:
            (gaussian,) = head.gaussians
            whitening = Whitening(gaussian.whitening, gaussian.centre, head.normalise)
            self._head: Callable[[Floats], Outputs] = partial(_distances, gaussian.whitened_means.astype(np.float32))
        else:
            from edge_infer.backends.onnx_runtime import OnnxSession

            self._head = OnnxSession(_from_pooled(backbone, head), 1).outputs
        notice = "Compiling the CPU kernels for this processor. This takes a few seconds, once."
        self._backbone = CpuBackbone(backbone, threads, whitening, on_compile=lambda: _log.info(notice))

    @classmethod
    def check_is_faster(cls) -> None:
        from edge_infer.kernels.mbconv.cpu.targets import TARGET

        if TARGET.name == "portable":
            raise BackendError("it is known to be the faster only with AVX2; compare them here with `edge-infer bench`")

    def infer(self, pixels: Picture) -> Outputs:
        return self._head(self._backbone(pixels))

    def infer_on_one_lane(self, pixels: Picture) -> Outputs:
        return self._head(self._backbone(pixels, alone=True))

    def expect(self) -> None:
        self._backbone.expect()

    def close(self) -> None:
        self._backbone.close()

    def stages(self) -> dict[str, Callable[[Any], Any]]:
        return {"backbone": self._backbone, "head": self._head}


def _distances(means: Floats, whitened: Floats) -> Outputs:
    """One class at a time, so that a frame's scratch memory does not grow with the classes."""
    distances = np.empty((len(whitened), len(means)), np.result_type(whitened, means))
    for at, mean in enumerate(means):
        offsets = whitened - mean
        distances[:, at] = np.einsum("nd,nd->n", offsets, offsets)
    return {"distances": distances}


def _from_pooled(backbone: EfficientNet, head: Head) -> bytes:
    """The backbone's last, small steps and then the head, as one graph."""
    graph = GraphBuilder()
    value = graph.input("pooled", (backbone.top.outputs,))
    if dense := backbone.classifier:
        value = graph.apply("Gemm", value, graph.constant(dense.weights), graph.constant(dense.biases))
    if backbone.centre is not None:
        value = add_unit_rows(graph, graph.apply("Sub", value, graph.constant(backbone.centre)))
        value = graph.apply("Mul", value, graph.constant(np.array(backbone.length)))
    return head.finish_graph(graph, value)
