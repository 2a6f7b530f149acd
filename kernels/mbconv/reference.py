"""The definition, in float64. Every fast version is tested against it."""

from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edge_infer.kernels.mbconv.description import Block, Dense, EfficientNet, Spatial

Maps: TypeAlias = NDArray[Any]  # (N, size, size, channels)


def features(backbone: EfficientNet, pixels: NDArray[Any]) -> NDArray[np.float64]:
    """(N, width) for uint8 pixels (N, size, size)."""
    maps = _silu(filter_maps(pixels[..., None].astype(np.float64) * backbone.scale - backbone.offset, backbone.stem))
    for block in backbone.blocks:
        maps = _block(maps, block)
    rows = _silu(_dense(maps, backbone.top)).mean(axis=(1, 2))
    if backbone.classifier:
        rows = _dense(rows, backbone.classifier)
    if backbone.centre is not None:
        rows = rows - backbone.centre
        rows *= backbone.length / np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows)


def _block(maps: Maps, block: Block) -> Maps:
    wide = _silu(filter_maps(_silu(_dense(maps, block.expand)) if block.expand else maps, block.depthwise))
    gate = sigmoid(_dense(_silu(_dense(wide.mean(axis=(1, 2), keepdims=True), block.squeeze)), block.excite))
    projected = _dense(wide * gate, block.project)
    return projected + maps if block.residual else projected


def _dense(maps: Maps, layer: Dense) -> Maps:
    return np.asarray(maps @ layer.weights.astype(np.float64) + layer.biases)


def filter_maps(maps: Maps, layer: Spatial) -> Maps:
    size, pads = layer.size_after(maps.shape[1]), (layer.before, layer.after)
    padded, stride = np.pad(maps, ((0, 0), pads, pads, (0, 0))), layer.stride
    taps = product(range(layer.side), repeat=2)
    return np.asarray(
        sum(padded[:, y::stride, x::stride][:, :size, :size] * layer.weights[y, x] for y, x in taps) + layer.biases
    )


def sigmoid(values: Maps) -> Maps:
    return np.asarray(0.5 + 0.5 * np.tanh(values / 2))


def _silu(values: Maps) -> Maps:
    return np.asarray(values * sigmoid(values))
