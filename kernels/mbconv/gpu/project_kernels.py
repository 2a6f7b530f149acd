"""The second half of a block: gate, project, and add the residual in place.

For a few pictures that is one launch, `gate_and_project`. For many it is `open_gate` and then `project`.
A tile lies within one picture, and so under one gate.
"""

import triton
import triton.language as tl

from edge_infer.kernels.intrinsics import arrives_last, await_inputs
from edge_infer.kernels.linear import GATED, product
from edge_infer.kernels.mbconv.gpu.layers import sigmoid, silu


@triton.jit
def _load_gate(excite: tl.tensor, biases: tl.tensor, channels: tl.tensor, HIDDEN: tl.constexpr) -> tl.tuple:
    factors = tl.load(excite + channels[None, :] * HIDDEN + tl.arange(0, HIDDEN)[:, None])
    return factors, tl.load(biases + channels)[None, :]


@triton.jit
def _load_parts(partials: tl.tensor, HIDDEN: tl.constexpr, PARTS: tl.constexpr, PART_BLOCK: tl.constexpr) -> tl.tensor:
    """A picture's parts of the squeeze, folded into (PART_BLOCK, HIDDEN) in a fixed order."""
    part = tl.arange(0, PART_BLOCK)[:, None]
    partials += part * HIDDEN + tl.arange(0, HIDDEN)[None, :]
    terms = tl.load(partials, part < PARTS, 0.0)
    for first in tl.static_range(PART_BLOCK, PARTS, PART_BLOCK):
        terms += tl.load(partials + first * HIDDEN, first + part < PARTS, 0.0)
    return terms


@triton.jit
def _gate(parts: tl.tensor, weights: tl.tuple) -> tl.tensor:
    """Float16 (1, channels). Tensor cores do even a single row sooner than threads can add it up."""
    factors, biases = weights
    hidden = silu(tl.sum(parts, 0)).to(tl.float16)
    return sigmoid(tl.dot(hidden[None, :], factors) + biases).to(tl.float16)


@triton.jit
def _place_tile(
    tile: tl.tensor, PIXELS: tl.constexpr, NARROW: tl.constexpr, ROWS: tl.constexpr, OUTPUTS: tl.constexpr
) -> tl.tuple:
    """A tile's picture, its pixels (ROWS,) and its outputs (OUTPUTS,)."""
    ACROSS: tl.constexpr = (NARROW + OUTPUTS - 1) // OUTPUTS
    DOWN: tl.constexpr = (PIXELS + ROWS - 1) // ROWS
    pixels = tile // ACROSS % DOWN * ROWS + tl.arange(0, ROWS)
    outputs = tile % ACROSS * OUTPUTS + tl.arange(0, OUTPUTS)
    return (tile // (ACROSS * DOWN)).to(tl.int64), pixels, outputs


@triton.jit
def gate_and_project(
    partials: tl.tensor,
    excite: tl.tensor,
    excite_biases: tl.tensor,
    filtered: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    trunk: tl.tensor,
    slice_sums: tl.tensor,
    counters: tl.tensor,
    PIXELS: tl.constexpr,
    WIDE: tl.constexpr,
    NARROW: tl.constexpr,
    RESIDUAL: tl.constexpr,
    HIDDEN: tl.constexpr,
    PARTS: tl.constexpr,
    PART_BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    """A program takes one slice of a tile's depth, so it needs only that slice's gate and holds all its weights.

    The last of a tile's programs to finish adds the slices up, in a fixed order.
    """
    SLICES: tl.constexpr = (WIDE + DEPTH - 1) // DEPTH
    tile, own_slice = tl.program_id(0) // SLICES, tl.program_id(0) % SLICES
    image, pixels, outputs = _place_tile(tile, PIXELS, NARROW, ROWS, OUTPUTS)
    channels = own_slice * DEPTH + tl.arange(0, DEPTH)
    real = channels < WIDE
    gating = _load_gate(excite, excite_biases, tl.minimum(channels, WIDE - 1), HIDDEN)
    columns = tl.load(weights + outputs[None, :] * ((WIDE + 15) // 16 * 16) + channels[:, None], real[:, None], 0.0)
    added = tl.load(tl.broadcast_to(biases + outputs[None, :], (ROWS, OUTPUTS)))
    rows = filtered + image * (PIXELS * WIDE) + pixels[:, None] * WIDE + channels[None, :]
    places = trunk + image * (PIXELS * NARROW) + pixels[:, None] * NARROW + outputs[None, :]
    inside = (pixels < PIXELS)[:, None] & (outputs < NARROW)[None, :]
    await_inputs(OVERLAP)

    earlier = tl.load(places, inside & RESIDUAL, 0.0)
    parts = _load_parts(partials + image * (PARTS * HIDDEN), HIDDEN, PARTS, PART_BLOCK)
    inputs = tl.load(rows, (pixels < PIXELS)[:, None] & real[None, :], 0.0)
    sums = tl.dot(inputs * _gate(parts, gating), columns)
    if SLICES == 1:
        tl.store(places, (sums + added + earlier.to(tl.float32)).to(tl.float16), inside)
    else:
        cells = tl.arange(0, ROWS)[:, None] * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
        slice_sums += tile * (SLICES * ROWS * OUTPUTS) + cells
        tl.store(slice_sums + own_slice * (ROWS * OUTPUTS), sums, inside)
        if arrives_last(counters + tile, SLICES):
            for each in tl.static_range(SLICES):
                added += tl.load(slice_sums + each * (ROWS * OUTPUTS), inside, 0.0, cache_modifier=".cg")
            tl.store(places, (added + earlier.to(tl.float32)).to(tl.float16), inside)


@triton.jit
def open_gate(
    partials: tl.tensor,
    excite: tl.tensor,
    excite_biases: tl.tensor,
    gates: tl.tensor,
    wide: tl.tensor,
    HIDDEN: tl.constexpr,
    PARTS: tl.constexpr,
    PART_BLOCK: tl.constexpr,
    CHANNELS: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    image = (tl.program_id(0) // tl.cdiv(wide, CHANNELS)).to(tl.int64)
    channels = tl.program_id(0) % tl.cdiv(wide, CHANNELS) * CHANNELS + tl.arange(0, CHANNELS)
    gating = _load_gate(excite, excite_biases, channels, HIDDEN)
    await_inputs(OVERLAP)
    parts = _load_parts(partials + image * (PARTS * HIDDEN), HIDDEN, PARTS, PART_BLOCK)
    tl.store(gates + image * wide + channels[None, :], _gate(parts, gating), channels[None, :] < wide)


@triton.jit
def project(
    gates: tl.tensor,
    filtered: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    trunk: tl.tensor,
    PIXELS: tl.constexpr,
    WIDE: tl.constexpr,
    NARROW: tl.constexpr,
    RESIDUAL: tl.constexpr,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
    SLICES: tl.constexpr,
    PRECISION: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    PITCH: tl.constexpr = (WIDE + 15) // 16 * 16
    image, pixels, outputs = _place_tile(tl.program_id(0), PIXELS, NARROW, ROWS, OUTPUTS)
    rows = filtered + image * (PIXELS * WIDE) + tl.minimum(pixels, PIXELS - 1) * WIDE
    columns, gate = weights + outputs * PITCH, gates + image * WIDE
    added = tl.load(biases + outputs)[None, :]
    await_inputs(OVERLAP)

    sums = product(rows, columns, PITCH, gate, pixels, WIDE, GATED, ROWS, OUTPUTS, DEPTH, SLICES, PRECISION) + added
    places = trunk + image * (PIXELS * NARROW) + pixels[:, None] * NARROW + outputs[None, :]
    inside = (pixels < PIXELS)[:, None] & (outputs < NARROW)[None, :]
    if RESIDUAL:
        sums += tl.load(places, inside, 0.0).to(tl.float32)
    tl.store(places, sums.to(tl.float16), inside)
