"""Resizes a uint8 picture on a GPU, turning colour to grey as it reads, in OpenCV's own integer arithmetic."""

import triton
import triton.language as tl

BLOCK = 512


@triton.jit
def _grey(source: tl.tensor, at: tl.tensor, to_blue: tl.tensor, COLOUR: tl.constexpr) -> tl.tensor:
    level = tl.load(source + at).to(tl.int32)
    if COLOUR:
        green, blue = tl.load(source + at + to_blue).to(tl.int32), tl.load(source + at + 2 * to_blue).to(tl.int32)
        level = (9798 * level + 19235 * green + 3735 * blue + 16384) >> 15
    return level


@triton.jit
def _neighbours(at: tl.tensor, scale: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The place before, which may be -1, and the share of the one after."""
    exact = ((at.to(tl.float64) + 0.5) * scale - 0.5).to(tl.float32)
    return tl.floor(exact).to(tl.int32), exact - tl.floor(exact)


@triton.jit
def _weight(share: tl.tensor) -> tl.tensor:
    """In 2048ths. Adding 1.5 * 2 ** 23 rounds a half to even, and leaves the result in the low bits."""
    return (share * 2048.0 + 12582912.0).to(tl.int32, bitcast=True) & 0xFFF


@triton.jit
def _scale(length: tl.tensor, new_length: tl.tensor) -> tl.tensor:
    one = tl.full((), 1.0, tl.float64)
    return one / (one * new_length / length)


@triton.jit
def interpolate(
    source: tl.tensor, at: tl.tensor, strides: tl.tuple, shape: tl.tuple, new_shape: tl.tuple, COLOUR: tl.constexpr
) -> tl.tensor:
    """The bilinear picture's levels at these places, counted row by row."""
    down_bytes, across_bytes, to_blue = strides
    height, width = shape
    new_height, new_width = new_shape
    y, lower = _neighbours(at // new_width, _scale(height, new_height))
    x, right = _neighbours(at % new_width, _scale(width, new_width))
    right = tl.where((x < 0) | (x >= width - 1), 0.0, right)
    left_at, right_at = tl.maximum(x, 0) * across_bytes, tl.minimum(x + 1, width - 1) * across_bytes
    level = tl.full(at.shape, 2, tl.int32)
    for below in tl.static_range(2):
        row = tl.minimum(tl.maximum(y + below, 0), height - 1) * down_bytes
        mixed = _grey(source, row + left_at, to_blue, COLOUR) * _weight(1.0 - right)
        mixed += _grey(source, row + right_at, to_blue, COLOUR) * _weight(right)
        level += (_weight(lower if below else 1.0 - lower) * (mixed >> 4)) >> 16
    return level >> 2


@triton.jit
def resample(
    source: tl.tensor,
    target: tl.tensor,
    start: tl.tensor,
    down_bytes: tl.tensor,
    across_bytes: tl.tensor,
    to_blue: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    new_height: tl.tensor,
    new_width: tl.tensor,
    COLOUR: tl.constexpr,
    NEAREST: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """`start` is the first pixel's red or grey byte, and `to_blue` the step from one channel to the next."""
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    at = tl.minimum(places, new_height * new_width - 1)
    if NEAREST:
        y = tl.minimum(((at // new_width).to(tl.float64) * _scale(height, new_height)).to(tl.int32), height - 1)
        x = tl.minimum(((at % new_width).to(tl.float64) * _scale(width, new_width)).to(tl.int32), width - 1)
        level = _grey(source, start + y * down_bytes + x * across_bytes, to_blue, COLOUR)
    else:
        strides = (down_bytes, across_bytes, to_blue)
        level = interpolate(source + start, at, strides, (height, width), (new_height, new_width), COLOUR)
    tl.store(target + places, level.to(tl.uint8), places == at)
