"""The kernels. No two programs add to one sum, so every run gives the same bits.

Sizes are arguments and not constants, so that a few compiled kernels serve every block of every EfficientNet. Counts of
channels come in eighths: multiplied out here, they tell the compiler that it may load 16 bytes at once.
"""

import triton
import triton.language as tl

from edge_infer.kernels.linear import GATED, PLAIN, product

# What a block's filter reads.
FROM_PIXELS, FROM_EXPANSION, FROM_TRUNK = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
SQUEEZED = tl.constexpr(32)  # a gate's hidden values are taken, and padded, in runs of this many


@triton.jit
def _sigmoid(values: tl.tensor) -> tl.tensor:
    return tl.fdiv(1.0, 1.0 + tl.exp2(values * -1.4426950408889634), ieee_rounding=False)


@triton.jit
def _silu(values: tl.tensor) -> tl.tensor:
    return values * _sigmoid(values)


@triton.jit
def _expanded(
    maps: tl.tensor,
    pixels: tl.tensor,
    channels: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    narrow: tl.tensor,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    depth = tl.cdiv(narrow, 16) * 16
    rows, columns = maps + pixels * narrow, weights + channels * depth
    sums = product(rows, columns, depth, biases, pixels, narrow, PLAIN, PIXELS, CHANNELS, DEPTH, 1, "ieee")
    return _silu(sums + tl.load(biases + channels)[None, :])


@triton.jit
def expand_and_filter(
    source: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    expanded: tl.tensor,
    taps: tl.tensor,
    tap_biases: tl.tensor,
    squeeze: tl.tensor,
    filtered: tl.tensor,
    partials: tl.tensor,
    size: tl.tensor,
    size_after: tl.tensor,
    stride: tl.tensor,
    before: tl.tensor,
    narrow_eighths: tl.tensor,
    wide_eighths: tl.tensor,
    squeezed_runs: tl.tensor,
    strip_rows: tl.tensor,
    picture_size: tl.tensor,
    stem_stride: tl.tensor,
    stem_before: tl.tensor,
    scale: tl.tensor,
    offset: tl.tensor,
    SOURCE: tl.constexpr,
    SIDE: tl.constexpr,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,
    FILTERED: tl.constexpr,
) -> None:
    """Some channels of a strip of rows: expand, SiLU, depthwise, SiLU, and their part of the squeeze.

    A program writes the expanded rows that it needs and reads them back while they are in the cache. Strips overlap,
    and write the same bits where they do. In the first block, the expansion is the stem.
    """
    narrow, wide, squeezed = 8 * narrow_eighths, 8 * wide_eighths, squeezed_runs * SQUEEZED
    tiles, strips = tl.cdiv(wide, CHANNELS), tl.cdiv(size_after, strip_rows)
    image = (tl.program_id(0) // (tiles * strips)).to(tl.int64)
    channels = tl.program_id(0) % tiles * CHANNELS + tl.arange(0, CHANNELS)
    real = (channels < wide)[None, :]
    first_row = tl.program_id(0) // tiles % strips * strip_rows
    end_row = tl.minimum(first_row + strip_rows, size_after)

    if SOURCE == FROM_TRUNK:
        maps = source + image * (size * size) * wide
    else:
        maps = expanded + image * (size * size) * wide
        end = tl.minimum((end_row - 1) * stride + SIDE - before, size) * size
        for start in range(tl.maximum(first_row * stride - before, 0) * size, end, PIXELS):
            pixels = start + tl.arange(0, PIXELS)
            if SOURCE == FROM_PIXELS:
                tap = tl.arange(0, 16)
                y = (pixels // size * stem_stride - stem_before)[:, None] + tap[None, :] // 3
                x = (pixels % size * stem_stride - stem_before)[:, None] + tap[None, :] % 3
                seen = (tap[None, :] < 9) & (y >= 0) & (y < picture_size) & (x >= 0) & (x < picture_size)
                levels = tl.load(source + (image * picture_size + y) * picture_size + x, seen, 0).to(tl.float32)
                left = tl.where(seen, levels * scale - offset, 0.0).to(tl.float16)
                sums = tl.dot(left, tl.load(weights + channels[None, :] * 16 + tap[:, None]))
                values = _silu(sums + tl.load(biases + channels)[None, :])
            else:
                trunk, inside = source + image * (size * size) * narrow, tl.minimum(pixels, end - 1)
                values = _expanded(trunk, inside, channels, weights, biases, narrow, PIXELS, CHANNELS, DEPTH)
            places = maps + pixels[:, None] * wide + channels[None, :]
            tl.store(places, values.to(tl.float16), (pixels < end)[:, None] & real)
        tl.debug_barrier()  # for all of this program's threads, whatever its name says

    filtered += image * (size_after * size_after) * wide
    totals = tl.zeros((FILTERED, CHANNELS), tl.float32)
    for start in range(first_row * size_after, end_row * size_after, FILTERED):
        outputs = start + tl.arange(0, FILTERED)[:, None]
        wanted = (outputs < end_row * size_after) & real
        top, left_edge = outputs // size_after * stride - before, outputs % size_after * stride - before
        corners = maps + (top * size + left_edge) * wide + channels[None, :]
        mixed = tl.zeros((FILTERED, CHANNELS), tl.float32) + tl.load(tap_biases + channels)[None, :]
        for down in range(SIDE):
            in_map = wanted & (top + down >= 0) & (top + down < size)
            for across in tl.static_range(SIDE):
                present = in_map & (left_edge + across >= 0) & (left_edge + across < size)
                factors = tl.load(taps + (down * SIDE + across) * wide + channels[None, :], real, 0.0)
                mixed += tl.load(corners + (down * size + across) * wide, present, 0.0).to(tl.float32) * factors
        mixed = tl.where(wanted, _silu(mixed), 0.0)
        tl.store(filtered + outputs * wide + channels[None, :], mixed.to(tl.float16), wanted)
        totals += mixed

    means = tl.sum(totals, 0) / (size_after * size_after)
    for start in range(0, squeezed, SQUEEZED):
        hidden = start + tl.arange(0, SQUEEZED)
        shares = means[:, None] * tl.load(squeeze + channels[:, None] * squeezed + hidden[None, :]).to(tl.float32)
        tl.store(partials + tl.program_id(0).to(tl.int64) * squeezed + hidden, tl.sum(shares, 0))


@triton.jit
def open_gate(
    partials: tl.tensor,
    squeeze_biases: tl.tensor,
    excite: tl.tensor,
    excite_biases: tl.tensor,
    gates: tl.tensor,
    parts: tl.tensor,
    wide_eighths: tl.tensor,
    squeezed_runs: tl.tensor,
    PARTS: tl.constexpr,
    CHANNELS: tl.constexpr,
    HIDDEN: tl.constexpr,
) -> None:
    """Add up a picture's `parts` of the squeeze, in a fixed order, and work out the gate of some channels."""
    wide, squeezed = 8 * wide_eighths, squeezed_runs * SQUEEZED
    image = (tl.program_id(0) // tl.cdiv(wide, CHANNELS)).to(tl.int64)
    channels = tl.program_id(0) % tl.cdiv(wide, CHANNELS) * CHANNELS + tl.arange(0, CHANNELS)
    sums = tl.load(excite_biases + channels)
    for start in range(0, squeezed, HIDDEN):
        hidden = start + tl.arange(0, HIDDEN)
        real = (hidden < squeezed)[None, :]
        factors = tl.load(excite + channels[:, None] * squeezed + hidden[None, :], real, 0.0)  # on its way meanwhile
        terms = tl.zeros((PARTS, HIDDEN), tl.float32)
        for first in range(0, parts, PARTS):
            part = first + tl.arange(0, PARTS)[:, None]
            terms += tl.load(partials + (image * parts + part) * squeezed + hidden[None, :], (part < parts) & real, 0.0)
        values = _silu(tl.sum(terms, 0) + tl.load(squeeze_biases + hidden, hidden < squeezed, 0.0))
        sums += tl.sum(factors.to(tl.float32) * values[None, :], 1)
    tl.store(gates + image * wide + channels, _sigmoid(sums), channels < wide)


@triton.jit
def project(
    filtered: tl.tensor,
    gates: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    trunk: tl.tensor,
    pixel_count: tl.tensor,
    wide_eighths: tl.tensor,
    narrow_eighths: tl.tensor,
    residual: tl.tensor,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
    SLICES: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Gate, project and add the residual, in place. A tile lies within one picture, and so under one gate."""
    wide, narrow = 8 * wide_eighths, 8 * narrow_eighths
    columns, tiles, depth = tl.cdiv(narrow, OUTPUTS), tl.cdiv(pixel_count, ROWS), tl.cdiv(wide, 16) * 16
    image = (tl.program_id(0) // (columns * tiles)).to(tl.int64)
    outputs = tl.program_id(0) % columns * OUTPUTS + tl.arange(0, OUTPUTS)
    pixels = tl.program_id(0) // columns % tiles * ROWS + tl.arange(0, ROWS)
    rows, gate = (
        filtered + image * pixel_count * wide + tl.minimum(pixels, pixel_count - 1) * wide,
        gates + image * wide,
    )
    sums = product(
        rows, weights + outputs * depth, depth, gate, pixels, wide, GATED, ROWS, OUTPUTS, DEPTH, SLICES, PRECISION
    )
    places = trunk + image * pixel_count * narrow + pixels[:, None] * narrow + outputs[None, :]
    inside = (pixels < pixel_count)[:, None] & (outputs < narrow)[None, :]
    sums += tl.load(biases + outputs)[None, :] + tl.load(places, inside & (residual != 0), 0.0).to(tl.float32)
    tl.store(places, sums.to(tl.float16), inside)


@triton.jit
def pool(
    trunk: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    features: tl.tensor,
    pixel_count: tl.tensor,
    narrow_eighths: tl.tensor,
    width: tl.tensor,
    PIXELS: tl.constexpr,
    CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """The top's product, SiLU, and the mean over the map."""
    narrow, image = 8 * narrow_eighths, (tl.program_id(0) // tl.cdiv(width, CHANNELS)).to(tl.int64)
    channels = tl.program_id(0) % tl.cdiv(width, CHANNELS) * CHANNELS + tl.arange(0, CHANNELS)
    maps, totals = trunk + image * pixel_count * narrow, tl.zeros((CHANNELS,), tl.float32)
    for start in range(0, pixel_count, PIXELS):
        pixels = start + tl.arange(0, PIXELS)
        inside = tl.minimum(pixels, pixel_count - 1)
        values = _expanded(maps, inside, channels, weights, biases, narrow, PIXELS, CHANNELS, DEPTH)
        totals += tl.sum(tl.where((pixels < pixel_count)[:, None], values, 0.0), 0)
    tl.store(features + image * width + channels, totals / pixel_count, channels < width)


@triton.jit
def classify(
    pooled: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    features: tl.tensor,
    inputs: tl.tensor,
    width: tl.tensor,
    OUTPUTS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    image = (tl.program_id(0) // tl.cdiv(width, OUTPUTS)).to(tl.int64) + tl.arange(0, 1)
    outputs, depth = (
        tl.program_id(0) % tl.cdiv(width, OUTPUTS) * OUTPUTS + tl.arange(0, OUTPUTS),
        tl.cdiv(inputs, 16) * 16,
    )
    rows, columns = pooled + image * inputs, weights + outputs * depth
    sums = product(rows, columns, depth, biases, image, inputs, PLAIN, 1, OUTPUTS, DEPTH, 1, "ieee")
    sums += tl.load(biases + outputs)[None, :]
    tl.store(features + image[:, None] * width + outputs[None, :], sums, (outputs < width)[None, :])


@triton.jit
def centre(features: tl.tensor, mean: tl.tensor, width: tl.tensor, length: tl.tensor, WIDTH: tl.constexpr) -> None:
    at = tl.arange(0, WIDTH)
    places = features + tl.program_id(0).to(tl.int64) * width + at
    offsets = tl.load(places, at < width, 0.0) - tl.load(mean + at, at < width, 0.0)
    tl.store(places, offsets * (length / tl.sqrt_rn(tl.sum(offsets * offsets, 0))), at < width)
