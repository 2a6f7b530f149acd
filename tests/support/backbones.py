"""Small EfficientNets with random weights, made of any blocks."""

import numpy as np

from edge_infer.kernels.mbconv import Block, Dense, EfficientNet, Spatial

# Expansion, filter side, stride and outputs. The widths are multiples of nothing that a kernel uses.
EVERY_KIND = ((1, 3, 1, 10), (1, 3, 1, 10), (6, 3, 2, 13), (3, 3, 1, 13), (6, 5, 2, 37), (2, 5, 1, 37), (4, 5, 1, 21))


def small_backbone(size_px, blocks=EVERY_KIND, uneven=False, gain=1.0, tail=False, stem=20, width=70):
    """`uneven` pads as the tf_ variants do. `gain` scales the stem, and so every map after it."""
    rng = np.random.default_rng(size_px)

    def draw(*shape, scale):
        return (rng.normal(size=shape) * scale).astype(np.float32)

    def dense(inputs, outputs):
        return Dense(draw(inputs, outputs, scale=1.5 / np.sqrt(inputs)), draw(outputs, scale=0.3))

    def spatial(channels, side, stride, size, scale=1.0):
        pad = max((-(-size // stride) - 1) * stride + side - size, 0) if uneven else side - 1
        weights = draw(side, side, channels, scale=1.5 * scale / side)
        return Spatial(weights, draw(channels, scale=0.3), stride, pad // 2, pad - pad // 2)

    first = spatial(channels := stem, 3, 2, size_px, gain)
    size, made = first.size_after(size_px), []
    for expansion, side, stride, outputs in blocks:
        wide, narrow = channels * expansion, max(1, channels // 4)
        depthwise, expand = spatial(wide, side, stride, size), dense(channels, wide) if expansion > 1 else None
        residual = stride == 1 and outputs == channels
        made.append(Block(expand, depthwise, dense(wide, narrow), dense(narrow, wide), dense(wide, outputs), residual))
        channels, size = outputs, depthwise.size_after(size)
    last = (dense(width, 19), draw(19, scale=1), 4.0) if tail else ()
    return EfficientNet(size_px, 2 / 255, 1.0, first, tuple(made), dense(channels, width), *last)


def hard_pictures(size_px):
    """Noise, black, saturated, a chequerboard and one bright pixel."""
    down, across = np.mgrid[:size_px, :size_px]
    noise = np.random.default_rng(0).integers(0, 256, down.shape)
    return np.stack([noise, 0 * down, 0 * down + 255, (down + across) % 2 * 255, (down + across == 0) * 255]).astype(
        "u1"
    )


def error(found, expected):
    """The worst row's, as a share of its length."""
    return (np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()
