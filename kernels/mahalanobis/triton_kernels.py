"""The distances in two launches, or in one for a single row.

The first whitens a tile of features and at once squares its differences from every class, so the whitened features
never reach memory. The second adds up the tiles, in a fixed order, and finds the nearest class. For a single row,
the last program of the first launch does that.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray

from edge_infer.kernels.intrinsics import arrives_last, await_inputs
from edge_infer.kernels.linear import CENTRED, HOPPER, PADDING, Tile, padded, product
from edge_infer.kernels.plan import Buffer, Launch, Plan, Target


@triton.jit
def _add_up(
    row: tl.tensor,
    partials: tl.tensor,
    distances: tl.tensor,
    scores: tl.tensor,
    nearest: tl.tensor,
    PIECES: tl.constexpr,
    CLASSES: tl.constexpr,
    PIECE_BLOCK: tl.constexpr,
    CLASS_BLOCK: tl.constexpr,
) -> None:
    """One row's distances from its tiles, and the nearest class."""
    partials += row * (PIECES * CLASSES)
    lowest = tl.full((CLASS_BLOCK,), float("inf"), tl.float32)
    holders = tl.zeros((CLASS_BLOCK,), tl.int32)
    broken = tl.zeros((CLASS_BLOCK,), tl.int32)
    for first in range(0, CLASSES, CLASS_BLOCK):
        classes = first + tl.arange(0, CLASS_BLOCK)
        real = classes < CLASSES
        terms = tl.zeros((PIECE_BLOCK, CLASS_BLOCK), tl.float32)
        for start in range(0, PIECES, PIECE_BLOCK):
            pieces = start + tl.arange(0, PIECE_BLOCK)[:, None]
            places = partials + pieces * CLASSES + classes[None, :]
            terms += tl.load(places, (pieces < PIECES) & real[None, :], 0.0, cache_modifier=".cg")
        sums = tl.sum(terms, 0)
        tl.store(distances + row * CLASSES + classes, sums, real)
        broken |= tl.where(tl.abs(sums) < float("inf"), 0, 1)
        lower = real & (sums < lowest)
        lowest, holders = tl.where(lower, sums, lowest), tl.where(lower, classes, holders)
    score = tl.min(lowest, 0)  # which would pass over a NaN
    winner = tl.min(tl.where(lowest == score, holders, CLASSES), 0)
    sound = tl.max(broken, 0) == 0
    tl.store(scores + row, tl.where(sound, score, float("nan")))
    tl.store(nearest + row, tl.where(sound, winner, -1))


@triton.jit
def _whiten_and_square(
    features: tl.tensor,
    whitening: tl.tensor,
    centres: tl.tensor,
    means: tl.tensor,
    partials: tl.tensor,
    distances: tl.tensor,
    scores: tl.tensor,
    nearest: tl.tensor,
    counter: tl.tensor,
    batch: tl.tensor,
    gain: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    CLASSES: tl.constexpr,
    GAUSSIANS: tl.constexpr,
    NORMALISE: tl.constexpr,
    CLASS_BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
    SLICES: tl.constexpr,
    PRECISION: tl.constexpr,
    FINISH: tl.constexpr,
    PIECE_BLOCK: tl.constexpr,
    SUM_BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    TILES: tl.constexpr = (WIDTH + OUTPUTS - 1) // OUTPUTS
    row_blocks = tl.cdiv(batch, ROWS)
    piece = tl.program_id(0) // row_blocks
    gaussian = piece % GAUSSIANS
    tile = TILES - 1 - piece // GAUSSIANS  # the triangle's longest rows start first
    rows = (tl.program_id(0) % row_blocks * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    starts = features + tl.minimum(rows, batch - 1) * WIDTH  # rows past the end repeat the last, and are not stored
    outputs = tile * OUTPUTS + tl.arange(0, OUTPUTS)

    # Asked for now, so that they arrive while the product runs.
    classes = tl.arange(0, CLASS_BLOCK)
    means += (gaussian * CLASSES + classes[:, None]) * PADDED + outputs[None, :]
    block = tl.load(means, classes[:, None] < CLASSES, 0.0)
    await_inputs(OVERLAP)

    gains = tl.full((ROWS,), gain, tl.float32)
    if NORMALISE:
        STEP: tl.constexpr = 2048 // ROWS
        squares = tl.zeros((ROWS, STEP), tl.float32)
        for start in range(0, WIDTH, STEP):
            at = start + tl.arange(0, STEP)[None, :]
            values = tl.load(starts[:, None] + at, at < WIDTH, 0.0).to(tl.float32)
            squares += values * values
        gains = tl.div_rn(gains, tl.sqrt_rn(tl.sum(squares, 1)))

    weights = whitening + (gaussian * PADDED + outputs).to(tl.int64) * PADDED
    limit = tl.cdiv((tile + 1) * OUTPUTS, 16) * 16  # only zeros lie to the right of the diagonal
    centre = centres + gaussian * PADDED
    whitened = product(starts, weights, limit, centre, gains, WIDTH, CENTRED, ROWS, OUTPUTS, DEPTH, SLICES, PRECISION)

    sign = 1.0 - 2.0 * gaussian  # the background's distance is subtracted
    places = partials + (rows[:, None] * (GAUSSIANS * TILES) + piece) * CLASSES + classes[None, :]
    for first in range(0, CLASSES, CLASS_BLOCK):
        if CLASS_BLOCK == 1:  # in two dimensions, a large tile stays in the registers that the product left it in
            offsets = whitened - block
            squared = tl.sum(offsets * offsets, 1)[:, None]
        else:
            offsets = whitened[:, None, :] - block[None, :, :]
            squared = tl.sum(offsets * offsets, 2)
        following = first + CLASS_BLOCK
        block = tl.load(means + following * PADDED, following + classes[:, None] < CLASSES, 0.0)
        tl.store(places + first, sign * squared, (rows[:, None] < batch) & (first + classes[None, :] < CLASSES))

    if FINISH:  # noqa: SIM102 (the outer test is made by the compiler)
        if arrives_last(counter, GAUSSIANS * TILES):
            _add_up(0, partials, distances, scores, nearest, GAUSSIANS * TILES, CLASSES, PIECE_BLOCK, SUM_BLOCK)


@triton.jit
def _find_nearest(
    partials: tl.tensor,
    distances: tl.tensor,
    scores: tl.tensor,
    nearest: tl.tensor,
    PIECES: tl.constexpr,
    CLASSES: tl.constexpr,
    PIECE_BLOCK: tl.constexpr,
    SUM_BLOCK: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    await_inputs(OVERLAP)
    row = tl.program_id(0).to(tl.int64)
    _add_up(row, partials, distances, scores, nearest, PIECES, CLASSES, PIECE_BLOCK, SUM_BLOCK)


@dataclass(frozen=True)
class MahalanobisWeights:
    """G is 1, or 2 with a background, and P is the padded width."""

    whitening: Buffer  # (G, P, P), divided by `gain`
    centres: Buffer  # (G, P), multiplied by `gain`
    means: Buffer  # (G, C, P), centred and whitened. The background's one mean stands for every class.
    gain: float

    @staticmethod
    def pack(whitening: NDArray[Any], centres: NDArray[Any], means: NDArray[Any], gain: float) -> "MahalanobisWeights":
        return MahalanobisWeights(
            Buffer.holding(padded(whitening, PADDING, PADDING)),
            Buffer.holding(padded(centres.astype(np.float32), PADDING)),
            Buffer.holding(padded(means.astype(np.float32), PADDING)),
            gain,
        )


def plan(features: Buffer, weights: MahalanobisWeights, normalise: bool, target: Target) -> Plan:
    (batch, width), (gaussians, classes, padded_width) = features.shape, weights.means.shape
    tile = _choose_tile(batch, width, weights.whitening.dtype.itemsize, target)
    pieces = gaussians * triton.cdiv(width, tile.outputs)
    partials = Buffer((batch, pieces, classes))
    outputs = {
        "distances": Buffer((batch, classes)),
        "scores": Buffer((batch,)),
        "nearest": Buffer((batch,), np.dtype(np.int32)),
    }
    all_classes = triton.next_power_of_2(classes)
    sum_block = min(all_classes, 64)
    piece_block = min(triton.next_power_of_2(pieces), 8192 // sum_block)
    adding = {"CLASSES": classes, "PIECE_BLOCK": piece_block, "SUM_BLOCK": sum_block}
    inputs = (features, weights.whitening, weights.centres, weights.means)
    finish = batch == 1
    whiten = Launch(
        _whiten_and_square,
        pieces * triton.cdiv(batch, tile.rows),
        (*inputs, partials, *outputs.values(), Buffer.of_counters(1), batch, weights.gain),
        {
            "WIDTH": width,
            "PADDED": padded_width,
            "GAUSSIANS": gaussians,
            "NORMALISE": normalise,
            "CLASS_BLOCK": min(all_classes, 32) if tile.rows <= 16 else 1,
            "FINISH": finish,
            **adding,
            **tile.constants(target),
        },
        tile.warps,
        tile.stages,
    )
    if finish:
        return Plan([whiten], outputs)
    warps = max(1, piece_block * sum_block // 512)
    find = Launch(_find_nearest, batch, (partials, *outputs.values()), {"PIECES": pieces, **adding}, warps)
    return Plan([whiten, find], outputs)


def _choose_tile(batch: int, width: int, weight_bytes: int, target: Target) -> Tile:
    """The largest tile that still gives every multiprocessor work."""
    if batch == 1:
        # Whole rows in one step, so that the entire triangle is asked for at once.
        return Tile(1, 4, min(2048, max(128, triton.next_power_of_2(width))), warps=8, stages=1)
    roomy = weight_bytes == 2 or target.capability == HOPPER
    large = Tile(128, 128, 32, warps=8, stages=3) if roomy else Tile(64, 64, 32, warps=4, stages=3)
    for tile in (large, Tile(64, 32, 32, warps=4, stages=3)):
        if batch >= tile.rows and triton.cdiv(batch, tile.rows) * (width // tile.outputs) >= target.multiprocessors:
            return tile
    return Tile(16, 8, 256, warps=8, stages=3, slices=8)
