"""EfficientNet with random weights, as an ONNX graph that is laid out like an exported one. Needs no torch."""

import math

import numpy as np

from edge_infer.errors import UsageError
from edge_infer.kernels.onnx_builder import FLOAT, UINT8, GraphBuilder

# Width and depth, as multiples of B0's (Tan and Le 2019).
SCALES = {
    "b0": (1.0, 1.0),
    "b1": (1.0, 1.1),
    "b2": (1.1, 1.2),
    "b3": (1.2, 1.4),
    "b4": (1.4, 1.8),
    "b5": (1.6, 2.2),
    "b6": (1.8, 2.6),
    "b7": (2.0, 3.1),
}
# B0's stages: expansion, kernel side, stride, channels, blocks.
_STAGES = (
    (1, 3, 1, 16, 1),
    (6, 3, 2, 24, 2),
    (6, 5, 2, 40, 2),
    (6, 3, 2, 80, 3),
    (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
)


def untrained_efficientnet(name: str, size_px: int) -> bytes:
    """A graph from `pixels` to `features`. The same arguments give the same bytes."""
    if name not in SCALES:
        raise UsageError(f"the backbone is {name!r}; expected one of {', '.join(SCALES)}")
    if not 32 <= size_px <= 1024:
        raise UsageError(f"the size is {size_px} px; expected 32 to 1024")
    width, depth = SCALES[name]
    layers = _Layers()
    graph = layers.graph
    value = graph.apply("Cast", graph.input("pixels", (1, size_px, size_px), UINT8), to=FLOAT)
    value = graph.apply("Mul", value, graph.constant(np.array(2 / 255)))
    value = graph.apply("Sub", value, graph.constant(np.array(1.0)))
    channels = _scaled(32, width)
    value = layers.silu(layers.convolve(value, 1, channels, 3, 2))
    for expansion, side, stride, base, blocks in _STAGES:
        for number in range(math.ceil(blocks * depth)):
            value = layers.block(value, channels, _scaled(base, width), expansion, side, 1 if number else stride)
            channels = _scaled(base, width)
    features = _scaled(1280, width)
    pooled = graph.apply("GlobalAveragePool", layers.silu(layers.convolve(value, channels, features)))
    graph.output("features", graph.apply("Flatten", pooled), features)
    return graph.serialise()


def _scaled(channels: int, width: float) -> int:
    """The nearest multiple of 8 that loses at most a tenth."""
    nearest = int(channels * width + 4) // 8 * 8
    return nearest + 8 * (nearest < 0.9 * channels * width)


class _Layers:
    """Weights are drawn so that values stay near 1 at any depth: tiny ones would slow a CPU, and spoil a timing."""

    def __init__(self) -> None:
        self.graph = GraphBuilder()
        self._rng = np.random.default_rng(0)

    def block(self, source: str, channels: int, outputs: int, expansion: int, side: int, stride: int) -> str:
        graph, wide, narrow = self.graph, channels * expansion, channels // 4
        value = self.silu(self.convolve(source, channels, wide)) if expansion > 1 else source
        value = self.silu(self.convolve(value, wide, wide, side, stride, groups=wide))
        squeezed = self.silu(self.convolve(graph.apply("GlobalAveragePool", value), wide, narrow))
        value = graph.apply("Mul", value, graph.apply("Sigmoid", self.convolve(squeezed, narrow, wide)))
        if stride == 1 and channels == outputs:
            return graph.apply("Add", self.convolve(value, wide, outputs, gain=0.3), source)
        return self.convolve(value, wide, outputs, gain=2.0)

    def convolve(
        self,
        source: str,
        channels: int,
        outputs: int,
        side: int = 1,
        stride: int = 1,
        groups: int = 1,
        gain: float = 1.3,
    ) -> str:
        weight = self._rng.standard_normal((outputs, channels // groups, side, side), np.float32)
        parameters = (weight * (gain / math.sqrt(weight[0].size)), self._rng.normal(0, 0.2 * gain, outputs))
        shape = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4}
        return self.graph.apply("Conv", source, *map(self.graph.constant, parameters), group=groups, **shape)

    def silu(self, source: str) -> str:
        return self.graph.apply("Mul", source, self.graph.apply("Sigmoid", source))
