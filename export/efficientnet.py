"""EfficientNet with random weights, as an ONNX graph that is laid out like an exported one. Needs no torch."""

import math
from typing import NamedTuple

import numpy as np

from edge_infer.arrays import Floats
from edge_infer.errors import UsageError
from edge_infer.kernels.mbconv import Spatial, reference
from edge_infer.kernels.onnx_builder import FLOAT, UINT8, GraphBuilder
from edge_infer.synthetic import draw_probes

_SAMPLE_PX = 96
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
    maps = _Tensor(value, draw_probes(_SAMPLE_PX)[..., None] * np.float32(2 / 255) - 1)
    maps = layers.silu(layers.convolve(maps, _scaled(32, width), side=3, stride=2))
    for expansion, side, stride, base, blocks in _STAGES:
        for number in range(math.ceil(blocks * depth)):
            maps = layers.block(maps, _scaled(base, width), expansion, side, 1 if number else stride)
    features = _scaled(1280, width)
    pooled = layers.pool(layers.silu(layers.convolve(maps, features)))
    graph.output("features", graph.apply("Flatten", pooled.name), features)
    return graph.serialise()


def _scaled(channels: int, width: float) -> int:
    """The nearest multiple of 8 that loses at most a tenth."""
    nearest = int(channels * width + 4) // 8 * 8
    return nearest + 8 * (nearest < 0.9 * channels * width)


class _Tensor(NamedTuple):
    name: str  # in the graph
    sample: Floats  # (pictures, size, size, channels): what a few small probes give here


class _Layers:
    """Each layer is scaled and centred on the sample, as batch norm would have left it.

    So values stay near 1 at any depth, where tiny ones would slow a CPU. And the features depend on the picture, where
    plain random weights forget it, and would let a broken backend pass a comparison. Biases lift the values by their
    spread, towards SiLU's straight part: without that, a deep network magnifies every rounding error.
    """

    def __init__(self) -> None:
        self.graph = GraphBuilder()
        self._rng = np.random.default_rng(0)

    def block(self, source: _Tensor, outputs: int, expansion: int, side: int, stride: int) -> _Tensor:
        channels = source.sample.shape[-1]
        wide = channels * expansion
        maps = self.silu(self.convolve(source, wide)) if expansion > 1 else source
        maps = self.silu(self.convolve(maps, wide, side, stride, depthwise=True))
        squeezed = self.silu(self.convolve(self.pool(maps), channels // 4, centred=False))
        maps = self._multiply(maps, self._sigmoid(self.convolve(squeezed, wide, spread=0.5, centred=False)))
        if stride > 1 or channels != outputs:
            return self.convolve(maps, outputs)
        change = self.convolve(maps, outputs, spread=0.2)
        return _Tensor(self.graph.apply("Add", change.name, source.name), change.sample + source.sample)

    def convolve(
        self,
        source: _Tensor,
        outputs: int,
        side: int = 1,
        stride: int = 1,
        *,
        depthwise: bool = False,
        spread: float = 1.0,
        centred: bool = True,
    ) -> _Tensor:
        inputs = 1 if depthwise else source.sample.shape[-1]
        weight = self._rng.standard_normal((outputs, inputs, side, side), np.float32)
        if side > 1:
            taps = weight[:, 0].transpose(1, 2, 0)
            sums = reference.filter_maps(
                source.sample, Spatial(taps, np.zeros(outputs, "f4"), stride, *[side // 2] * 2)
            )
        else:
            sums = source.sample @ weight[:, :, 0, 0].T
        means = sums.mean(axis=(0, 1, 2)) * centred
        # Both are rounded, so that the order in which a processor adds does not change the bytes.
        gain = np.float32(f"{spread / (sums - means).std():.2g}")
        bias = (np.round(-gain * means * 8) / 8 + self._rng.normal(spread, 0.2 * spread, outputs)).astype(np.float32)
        parameters = map(self.graph.constant, (gain * weight, bias))
        shape = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [side // 2] * 4}
        name = self.graph.apply("Conv", source.name, *parameters, group=outputs if depthwise else 1, **shape)
        return _Tensor(name, gain * sums + bias)

    def silu(self, source: _Tensor) -> _Tensor:
        return self._multiply(source, self._sigmoid(source))

    def pool(self, source: _Tensor) -> _Tensor:
        return _Tensor(self.graph.apply("GlobalAveragePool", source.name), source.sample.mean((1, 2), keepdims=True))

    def _sigmoid(self, source: _Tensor) -> _Tensor:
        return _Tensor(self.graph.apply("Sigmoid", source.name), reference.sigmoid(source.sample))

    def _multiply(self, left: _Tensor, right: _Tensor) -> _Tensor:
        return _Tensor(self.graph.apply("Mul", left.name, right.name), left.sample * right.sample)
