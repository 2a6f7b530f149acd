"""The first half of a block: expand, SiLU, depthwise filter, SiLU, and the squeeze."""

import triton
import triton.language as tl

from edge_infer.kernels.intrinsics import await_inputs
from edge_infer.kernels.mbconv.gpu.layers import expand, load_expansion, silu

# What a block's filter reads.
FROM_PIXELS, FROM_EXPANSION, FROM_TRUNK = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@triton.jit
def _stem(
    picture: tl.tensor,
    pixels: tl.tensor,
    expansion: tl.tuple,
    stem: tl.tuple,
    SIZE: tl.constexpr,
) -> tl.tensor:
    """The 3 x 3 stem and its SiLU (pixels, channels), as a product of depth 16."""
    weights, _, biases = expansion
    side, stride, before, scale, offset = stem
    tap = tl.arange(0, 16)[None, :]
    y = (pixels // SIZE * stride - before)[:, None] + tap // 3
    x = (pixels % SIZE * stride - before)[:, None] + tap % 3
    seen = (tap < 9) & (y >= 0) & (y < side) & (x >= 0) & (x < side)
    levels = tl.load(picture + y * side + x, seen, 0).to(tl.float32)
    inputs = tl.where(seen, levels * scale - offset, 0.0).to(tl.float16)
    return silu(tl.dot(inputs, weights) + biases)


@triton.jit
def _filter_runs(
    corners: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    wanted: tl.tensor,
    factors: tl.tuple,
    SIZE: tl.constexpr,
    PITCH: tl.constexpr,
    SIDE: tl.constexpr,
    STRIDE: tl.constexpr,
    BEFORE: tl.constexpr,
    RUN: tl.constexpr,
    LAST_LEFT: tl.constexpr,
) -> tl.tuple:
    """The filter's sums for each place in a run. A thread loads an input once, for all the places that use it."""
    sums = (factors[SIDE * SIDE],) * RUN
    for down in tl.static_range(SIDE):
        in_map = wanted & (top + down >= 0) & (top + down < SIZE)
        inputs: tl.tuple = ()
        for across in tl.static_range((RUN - 1) * STRIDE + SIDE):
            present = in_map
            if across < BEFORE or LAST_LEFT + across >= SIZE:
                present = in_map & (left + across >= 0) & (left + across < SIZE)
            inputs += (tl.load(corners + (down * SIZE + across) * PITCH, present, 0.0).to(tl.float32),)
        added: tl.tuple = ()
        for place in tl.static_range(RUN):
            total = sums[place]
            for across in tl.static_range(SIDE):
                total += inputs[place * STRIDE + across] * factors[down * SIDE + across]
            added += (total,)
        sums = added
    return sums


@triton.jit
def expand_and_filter(
    source: tl.tensor,
    weights: tl.tensor,
    biases: tl.tensor,
    taps: tl.tensor,
    squeeze: tl.tensor,
    squeeze_biases: tl.tensor,
    scratch: tl.tensor,
    filtered: tl.tensor,
    partials: tl.tensor,
    batch: tl.tensor,
    strip_rows: tl.tensor,
    strips: tl.tensor,
    scratch_pixels: tl.tensor,
    picture_side: tl.tensor,
    stem_stride: tl.tensor,
    stem_before: tl.tensor,
    scale: tl.tensor,
    offset: tl.tensor,
    SOURCE: tl.constexpr,
    SIZE: tl.constexpr,
    AFTER: tl.constexpr,
    SIDE: tl.constexpr,
    STRIDE: tl.constexpr,
    BEFORE: tl.constexpr,
    NARROW: tl.constexpr,
    FIRST: tl.constexpr,
    SECOND: tl.constexpr,
    WIDE: tl.constexpr,
    PADDED: tl.constexpr,
    HIDDEN: tl.constexpr,
    CHANNELS: tl.constexpr,
    PIXELS: tl.constexpr,
    RUN: tl.constexpr,
    RUNS: tl.constexpr,
    OVERLAP: tl.constexpr = False,
) -> None:
    """A program keeps the weights of some channels, and takes strips of rows in turn.

    It expands a strip into scratch memory of its own, and reads that back while it is in the cache. In the first
    block, the expansion is the stem. The filter takes RUNS runs at once, each of RUN neighbours in a row.
    """
    TILES: tl.constexpr = (WIDE + CHANNELS - 1) // CHANNELS
    RUNS_IN_ROW: tl.constexpr = (AFTER + RUN - 1) // RUN
    LAST_LEFT: tl.constexpr = (RUNS_IN_ROW - 1) * RUN * STRIDE - BEFORE
    PITCH: tl.constexpr = WIDE if SOURCE == FROM_TRUNK else CHANNELS
    tile = tl.program_id(0) % TILES
    channels = tile * CHANNELS + tl.arange(0, CHANNELS)
    hidden = tl.arange(0, HIDDEN)
    scratch += tl.program_id(0).to(tl.int64) * scratch_pixels * CHANNELS + tl.arange(0, CHANNELS)[None, :]

    expansion = load_expansion(weights, biases, channels, FIRST, SECOND)
    factors: tl.tuple = ()
    for tap in tl.static_range(SIDE * SIDE + 1):  # the last is the bias
        factors += (tl.load(tl.broadcast_to(taps + tap * PADDED + channels[None, :], (RUNS, CHANNELS))),)
    squeezing = tl.load(squeeze + hidden[:, None] * PADDED + channels[None, :])
    first_share = tl.load(squeeze_biases + hidden, tile == 0, 0.0)

    for task in tl.range(tl.program_id(0) // TILES, batch * strips, tl.num_programs(0) // TILES, num_stages=1):
        image = tl.cast(task // strips, tl.int64)
        first_row = task % strips * strip_rows
        end_row = tl.minimum(first_row + strip_rows, AFTER)
        if SOURCE == FROM_TRUNK:
            maps = source + image * (SIZE * SIZE * WIDE) + channels[None, :]
            await_inputs(OVERLAP)
        else:
            begin = tl.maximum(first_row * STRIDE - BEFORE, 0) * SIZE
            end = tl.minimum((end_row - 1) * STRIDE + SIDE - BEFORE, SIZE) * SIZE
            maps = scratch - begin * CHANNELS
            await_inputs(OVERLAP)
            for start in range(begin, end, PIXELS):
                pixels = start + tl.arange(0, PIXELS)
                if SOURCE == FROM_PIXELS:
                    stem = (picture_side, stem_stride, stem_before, scale, offset)
                    values = _stem(source + image * picture_side * picture_side, pixels, expansion, stem, SIZE)
                else:
                    rows = source + image * (SIZE * SIZE * NARROW) + tl.minimum(pixels, end - 1) * NARROW
                    values = expand(rows, expansion, NARROW, FIRST, SECOND)
                tl.store(maps + pixels[:, None] * CHANNELS, values.to(tl.float16), (pixels < end)[:, None])
            tl.debug_barrier()  # for all of this program's threads, whatever its name says

        results = filtered + image * (AFTER * AFTER * WIDE) + channels[None, :]
        totals = tl.zeros((RUNS, CHANNELS), tl.float32)
        for first_run in tl.range(first_row * RUNS_IN_ROW, end_row * RUNS_IN_ROW, RUNS, num_stages=1):
            runs = first_run + tl.arange(0, RUNS)[:, None]
            y, x = runs // RUNS_IN_ROW, runs % RUNS_IN_ROW * RUN
            wanted = (y < end_row) & (channels < WIDE)[None, :]
            top, left = y * STRIDE - BEFORE, x * STRIDE - BEFORE
            corners = maps + (top * SIZE + left) * PITCH
            sums = _filter_runs(corners, top, left, wanted, factors, SIZE, PITCH, SIDE, STRIDE, BEFORE, RUN, LAST_LEFT)
            places = results + (y * AFTER + x) * WIDE
            for place in tl.static_range(RUN):
                if (RUNS_IN_ROW - 1) * RUN + place >= AFTER:
                    wanted &= x + place < AFTER
                mixed = silu(sums[place])
                tl.store(places + place * WIDE, mixed.to(tl.float16), wanted)
                totals += tl.where(wanted, mixed, 0.0)
        tl.debug_barrier()  # the next strip overwrites the scratch memory

        means = tl.sum(totals, 0) * (1.0 / (AFTER * AFTER))
        shares = tl.sum(squeezing.to(tl.float32) * means[None, :], 1) + tl.where(first_row == 0, first_share, 0.0)
        tl.store(partials + (task * TILES + tile) * HIDDEN + hidden, shares)
