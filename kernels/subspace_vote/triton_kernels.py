"""The vote in two launches.

The first takes a slice of one subspace's hidden layer through both linear layers, so the hidden layer never reaches
memory. The second adds up the slices, in a fixed order, and goes from distances to votes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import triton
import triton.language as tl
from numpy.typing import NDArray

from edge_infer.kernels.intrinsics import await_inputs
from edge_infer.kernels.linear import HOPPER, PADDING, PLAIN, Tile, padded, product
from edge_infer.kernels.plan import Buffer, Launch, Plan, Target

_COLUMNS = 64  # of an embedding, that one program gives


@triton.jit
def _project(
    features: tl.tensor,
    first: tl.tensor,
    biases: tl.tensor,
    second: tl.tensor,
    partials: tl.tensor,
    batch: tl.tensor,
    WIDTH: tl.constexpr,
    PADDED: tl.constexpr,
    SUBSPACES: tl.constexpr,
    HIDDEN: tl.constexpr,
    EMBEDDING: tl.constexpr,
    PIECES: tl.constexpr,
    COLUMNS: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
    SLICES: tl.constexpr,
    PRECISION: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    # Programs that run together share weights, so each weight leaves main memory once.
    row_blocks = tl.cdiv(batch, ROWS)
    share = tl.program_id(0) // row_blocks
    piece, subspace = share % PIECES, share // PIECES % SUBSPACES
    columns = share // (PIECES * SUBSPACES) * COLUMNS + tl.arange(0, COLUMNS)
    rows = (tl.program_id(0) % row_blocks * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    starts = features + tl.minimum(rows, batch - 1) * WIDTH  # rows past the end repeat the last, and are not stored
    second += (subspace * EMBEDDING + columns).to(tl.int64) * HIDDEN
    await_inputs(OVERLAP)

    embedded = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, HIDDEN // PIECES, OUTPUTS):
        units = piece * (HIDDEN // PIECES) + start + tl.arange(0, OUTPUTS)
        weights = first + (subspace * HIDDEN + units).to(tl.int64) * PADDED
        hidden = product(starts, weights, PADDED, None, rows, WIDTH, PLAIN, ROWS, OUTPUTS, DEPTH, SLICES, PRECISION)
        hidden += tl.load(biases + subspace * HIDDEN + units)[None, :]
        hidden = tl.where(hidden < 0, 0.0, hidden)  # a maximum would turn NaN into 0
        if ROWS == 1:
            embedded += tl.sum(tl.load(second[:, None] + units[None, :]).to(tl.float32) * hidden, 1)[None, :]
        else:
            right = tl.load(second[None, :] + units[:, None])
            embedded = tl.dot(hidden.to(right.dtype), right, embedded, input_precision=PRECISION)
    places = ((rows[:, None] * PIECES + piece) * SUBSPACES + subspace) * EMBEDDING + columns[None, :]
    tl.store(partials + places, embedded, rows[:, None] < batch)


@triton.jit
def _vote(
    partials: tl.tensor,
    prototypes: tl.tensor,
    soft: tl.tensor,
    hard: tl.tensor,
    SUBSPACES: tl.constexpr,
    EMBEDDING: tl.constexpr,
    CLASSES: tl.constexpr,
    PIECES: tl.constexpr,
    SQUARED: tl.constexpr,
    SUBSPACE_BLOCK: tl.constexpr,
    CLASS_BLOCK: tl.constexpr,
    COLUMNS: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    await_inputs(OVERLAP)
    row = tl.program_id(0).to(tl.int64)
    partials += row * (PIECES * SUBSPACES * EMBEDDING)
    classes = tl.arange(0, CLASS_BLOCK)
    shares = tl.zeros((SUBSPACE_BLOCK, CLASS_BLOCK), tl.float32)
    ballots = tl.zeros((SUBSPACE_BLOCK, CLASS_BLOCK), tl.float32)
    for first in range(0, SUBSPACES, SUBSPACE_BLOCK):
        numbers = first + tl.arange(0, SUBSPACE_BLOCK)
        subspaces = tl.minimum(numbers, SUBSPACES - 1)[:, None, None]  # those past the end repeat the last
        places = (subspaces * CLASSES + tl.minimum(classes, CLASSES - 1)[None, :, None]) * EMBEDDING
        distances = tl.zeros((SUBSPACE_BLOCK, CLASS_BLOCK), tl.float32)
        for start in range(0, EMBEDDING, COLUMNS):
            columns = start + tl.arange(0, COLUMNS)[None, None, :]
            embedded = tl.zeros((SUBSPACE_BLOCK, 1, COLUMNS), tl.float32)
            for piece in tl.static_range(PIECES):
                embedded += tl.load(partials + (piece * SUBSPACES + subspaces) * EMBEDDING + columns)
            offsets = embedded - tl.load(prototypes + places + columns)
            distances += tl.sum(offsets * offsets, 2)
        if not SQUARED:
            distances = tl.sqrt_rn(distances)
        distances = tl.where(classes[None, :] < CLASSES, distances, float("inf"))
        lowest = tl.min(distances, 1)[:, None]
        odds = tl.exp(lowest - distances)
        softmax = odds / tl.sum(odds, 1)[:, None]
        winners = tl.min(tl.where(distances == lowest, classes[None, :], CLASSES), 1)
        ballot = tl.where(softmax == softmax, tl.where(classes[None, :] == winners[:, None], 1.0, 0.0), float("nan"))
        shares += tl.where(numbers[:, None] < SUBSPACES, softmax, 0.0)
        ballots += tl.where(numbers[:, None] < SUBSPACES, ballot, 0.0)
    tl.store(soft + row * CLASSES + classes, tl.sum(shares, 0) / SUBSPACES, classes < CLASSES)
    tl.store(hard + row * CLASSES + classes, tl.sum(ballots, 0) / SUBSPACES, classes < CLASSES)


@dataclass(frozen=True)
class SubspaceWeights:
    """Each axis but the subspaces and the classes is padded with zeros."""

    first: Buffer  # (S, H, D)
    biases: Buffer  # (S, H)
    second: Buffer  # (S, E, H)
    prototypes: Buffer  # (S, C, E), less the second layer's bias

    @staticmethod
    def pack(
        first: NDArray[Any], biases: NDArray[Any], second: NDArray[Any], prototypes: NDArray[Any]
    ) -> "SubspaceWeights":
        columns = min(_COLUMNS, max(16, triton.next_power_of_2(second.shape[1])))
        return SubspaceWeights(
            Buffer.holding(padded(first, PADDING, 32)),
            Buffer.holding(padded(biases.astype(np.float32), PADDING)),
            Buffer.holding(padded(second, columns, PADDING)),
            Buffer.holding(padded(prototypes.astype(np.float32), columns)),
        )


def plan(features: Buffer, weights: SubspaceWeights, squared: bool, target: Target) -> Plan:
    batch, width = features.shape
    (subspaces, hidden, padded_width), (_, classes, embedding) = weights.first.shape, weights.prototypes.shape
    tile = _choose_tile(batch, subspaces, hidden, weights.first.dtype.itemsize, target)
    columns = min(_COLUMNS, embedding)
    programs = triton.cdiv(batch, tile.rows) * subspaces * (embedding // columns)
    # Each piece costs a pass over the embeddings, so the hidden layer is cut only as finely as filling the GPU takes.
    cuts = [count for count in range(1, 17) if hidden // tile.outputs % count == 0]
    pieces = next((count for count in cuts if programs * count >= 3 * target.multiprocessors), cuts[-1])
    if tile.outputs > PADDING:  # no registers are left to carry an embedding from one such tile to the next
        pieces = cuts[-1]
    partials = Buffer((batch, pieces, subspaces, embedding))
    outputs = {"soft": Buffer((batch, classes)), "hard": Buffer((batch, classes))}
    sizes = {"SUBSPACES": subspaces, "EMBEDDING": embedding, "PIECES": pieces}
    project = Launch(
        _project,
        programs * pieces,
        (features, weights.first, weights.biases, weights.second, partials, batch),
        {"WIDTH": width, "PADDED": padded_width, "HIDDEN": hidden, "COLUMNS": columns, **sizes}
        | tile.constants(target),
        tile.warps,
        tile.stages,
    )
    class_block = triton.next_power_of_2(classes)
    vote_columns = min(columns, max(1, 8192 // class_block))
    subspace_block = min(triton.next_power_of_2(subspaces), 32, max(1, 8192 // (class_block * vote_columns)))
    blocks = {"SUBSPACE_BLOCK": subspace_block, "CLASS_BLOCK": class_block, "COLUMNS": vote_columns}
    vote = Launch(
        _vote,
        batch,
        (partials, weights.prototypes, *outputs.values()),
        {"CLASSES": classes, "SQUARED": squared, **sizes, **blocks},
        warps=8,
    )
    return Plan([project, vote], outputs)


def _choose_tile(batch: int, subspaces: int, hidden: int, weight_bytes: int, target: Target) -> Tile:
    """The largest tile that still gives every multiprocessor work."""
    if batch == 1:
        return Tile(1, 32, 512 // weight_bytes, warps=8, stages=1)
    if weight_bytes == 2:
        large = [Tile(128, 128, 32, warps=8, stages=3)]
        if target.capability == HOPPER:  # its tensor cores outrun the L2 cache at smaller tiles
            large.insert(0, Tile(128, 256, 64, warps=8, stages=3))
    else:
        large = [Tile(128, 64, 32, warps=8, stages=3) if target.capability == HOPPER else Tile(64, 32, 32, 4, 3)]
    for tile in large:
        programs = triton.cdiv(batch, tile.rows) * subspaces * (hidden // tile.outputs)
        if 2 * batch >= tile.rows and hidden % tile.outputs == 0 and programs >= target.multiprocessors:
            return tile
    return Tile(16, 64, 64, warps=4, stages=3)
