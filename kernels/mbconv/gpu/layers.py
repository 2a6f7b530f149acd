"""The Triton functions that several of the backbone's kernels share."""

import triton
import triton.language as tl

from edge_infer.kernels.intrinsics import tanh


@triton.jit
def sigmoid(values: tl.tensor) -> tl.tensor:
    return 0.5 + 0.5 * tanh(0.5 * values)


@triton.jit
def silu(values: tl.tensor) -> tl.tensor:
    halves = 0.5 * values
    return halves + halves * tanh(halves)


@triton.jit
def load_expansion(
    weights: tl.tensor, biases: tl.tensor, channels: tl.tensor, FIRST: tl.constexpr, SECOND: tl.constexpr
) -> tl.tuple:
    """All the weights that give these channels.

    A tile's sides are powers of two, so the depth comes in two pieces, such as 128 + 16. The second may be 0.
    """
    columns = weights + channels[None, :] * (FIRST + SECOND)
    first = tl.load(columns + tl.arange(0, FIRST)[:, None])
    second = first
    if SECOND:
        second = tl.load(columns + FIRST + tl.arange(0, SECOND)[:, None])
    return first, second, tl.load(biases + channels)[None, :]


@triton.jit
def expand(
    rows: tl.tensor, expansion: tl.tuple, NARROW: tl.constexpr, FIRST: tl.constexpr, SECOND: tl.constexpr
) -> tl.tensor:
    """The product and its SiLU (pixels, channels). `rows` (pixels,) point to the pixels' NARROW channels."""
    first, second, biases = expansion
    at = tl.arange(0, FIRST)[None, :]
    inputs = tl.load(rows[:, None] + at, at < NARROW, 0.0)
    if SECOND:
        further = FIRST + tl.arange(0, SECOND)[None, :]
        rest = tl.load(rows[:, None] + further, further < NARROW, 0.0)
    sums = tl.dot(inputs, first)
    if SECOND:
        sums = tl.dot(rest, second, sums)
    return silu(sums + biases)
