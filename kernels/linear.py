"""The matrix product that the heads and the backbone share, as a Triton function, and the rules for tiling it.

Weights lie row by row, one for each output, padded with zeros to whole tiles. The product takes one of three forms:

- One row of features: plain multiplication, since the time goes on reading the weights.
- A small tile: each warp takes a slice of the depth, so that a few outputs can still keep a multiprocessor busy.
- A large tile: an ordinary pipelined product.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray

from edge_infer.kernels.plan import Target

# One TF32 product keeps only 10 bits, and three together are as good as float32. That pays where TF32 runs at several
# times the rate of float32, which is not so on GeForce cards.
_FAST_TF32 = (80, 87, 90, 100, 103)
HOPPER = 90  # its tensor cores read operands from shared memory, which leaves registers for larger tiles
PADDING = 128  # of the outputs
PLAIN, CENTRED, GATED = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)  # what is done to the inputs first


@dataclass(frozen=True)
class Tile:
    """One program's share of a product."""

    rows: int
    outputs: int
    depth: int  # taken in each step
    warps: int
    stages: int
    slices: int = 1

    def constants(self, target: Target) -> dict[str, Any]:
        return {
            "ROWS": self.rows,
            "OUTPUTS": self.outputs,
            "DEPTH": self.depth,
            "SLICES": self.slices,
            "PRECISION": "tf32x3" if target.capability in _FAST_TF32 else "ieee",
        }


def padded(array: NDArray[Any], *multiples: int) -> NDArray[Any]:
    """`array` with zeros appended until its last axes' lengths are multiples of these."""
    multiples = (1,) * (array.ndim - len(multiples)) + multiples
    return np.pad(array, [(0, -length % multiple) for length, multiple in zip(array.shape, multiples, strict=True)])


@triton.jit
def _inputs(
    starts: tl.tensor,
    at: tl.tensor,
    limit: tl.tensor,
    beside: tl.tensor,
    gain: tl.tensor,
    width: tl.tensor,
    INPUTS: tl.constexpr,
) -> tl.tensor:
    inside = (at < width) & (at < limit)
    values = tl.load(starts + at, inside, 0.0)
    if INPUTS == CENTRED:
        values = values.to(tl.float32) * gain - tl.load(beside + at, inside, 0.0)
    elif INPUTS == GATED:
        values *= tl.load(beside + at, inside, 0.0)
    return values


@triton.jit
def product(
    rows: tl.tensor,
    weights: tl.tensor,
    limit: tl.tensor,
    beside: tl.tensor,
    gains: tl.tensor,
    width: tl.tensor,
    INPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
    SLICES: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Float32 sums (ROWS, OUTPUTS) over the first `limit` features, which is a multiple of 16.

    `rows` (ROWS,) and `weights` (OUTPUTS,) point to where each starts. If CENTRED, a row is first multiplied by its
    entry in `gains` (ROWS,), and the vector `beside` is subtracted. If GATED, it is multiplied by that vector.
    """
    kind: tl.constexpr = weights.dtype.element_ty
    sums = tl.zeros((ROWS, OUTPUTS), tl.float32)
    if ROWS == 1:
        for start in range(0, limit, DEPTH):
            at = start + tl.arange(0, DEPTH)[None, :]
            left = _inputs(rows[:, None], at, limit, beside, gains[:, None], width, INPUTS)
            right = tl.load(weights[:, None] + at, at < limit, 0.0)
            sums += tl.sum(left.to(tl.float32) * right.to(tl.float32), 1)[None, :]
    elif SLICES > 1:
        offsets = tl.arange(0, SLICES)[:, None] * (DEPTH // SLICES) + tl.arange(0, DEPTH // SLICES)[None, :]
        slices = tl.zeros((SLICES, ROWS, OUTPUTS), tl.float32)
        for start in range(0, limit, DEPTH):
            across, down = start + offsets[:, None, :], start + offsets[:, :, None]
            left = _inputs(rows[None, :, None], across, limit, beside, gains[None, :, None], width, INPUTS)
            right = tl.load(weights[None, None, :] + down, down < limit, 0.0)
            slices = tl.dot(left.to(kind), right, slices, input_precision=PRECISION)
        sums += tl.sum(slices, 0)
    else:
        for start in range(0, limit, DEPTH):
            at = start + tl.arange(0, DEPTH)
            left = _inputs(rows[:, None], at[None, :], limit, beside, gains[:, None], width, INPUTS)
            right = tl.load(weights[None, :] + at[:, None], at[:, None] < limit, 0.0)
            sums = tl.dot(left.to(kind), right, sums, input_precision=PRECISION)
    return sums
