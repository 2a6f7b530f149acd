"""The work of one task. layout.py describes the arrays, and `step` is a row of its table."""

from typing import Any

import numpy as np
from numba import njit

from edge_infer.kernels.mbconv.cpu.layout import INTO, OPERAND_LENGTH, Maps, Scratch, Weights
from edge_infer.kernels.mbconv.cpu.vector import (
    LANES,
    PACK,
    ROWS,
    activate,
    dot,
    load,
    logistic,
    maximum,
    prefetch,
    settle,
    splat,
    store,
    tile,
    total,
)
from edge_infer.kernels.mbconv.description import STEM_SIDE

# Kernels allocate nothing, so they need no reference counts, and Python never calls them.
OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
kernel = njit(**OPTIONS)
inlined = njit(forceinline=True, **OPTIONS)


@inlined
def _fetch(floats: Any, at: int) -> None:
    """A whole vector of float32, ahead of its use. The processor's own prefetching is too timid for these."""
    for line in range(0, LANES, 16):
        prefetch(floats, at + line)


@inlined
def _multiply(sums: Any, operands: Any, at: int, pitch: int, weights: Any, panel: int, depth: int, turn: int) -> None:
    """ROWS pixels, `pitch` apart, times one vector of outputs. Each turn also fetches a part of the next weights."""
    ahead = panel + depth * LANES + (turn & 3) * depth * (LANES // 4)
    for k in range(0, depth, PACK):
        prefetch(weights, ahead + k * (LANES // 4))
        for row in range(ROWS):
            sums[row] = dot(sums[row], operands, at + row * pitch + k, weights, panel + k * LANES)


@inlined
def _rescale(sums: Any, unit: float, floats: Any, scales: int) -> None:
    scale, bias = splat(unit) * load(floats, scales), load(floats, scales + LANES)
    for row in range(ROWS):
        sums[row] = settle(sums[row]) * scale + bias


@inlined
def _expand_tile(sums: Any, step: Any, vector: int, number: int, weights: Weights, maps: Maps) -> None:
    narrow, depth = step.narrow, step.depth
    panel = step.expand + vector * depth * LANES
    _multiply(sums, maps.operands, number * ROWS * narrow, narrow, weights.products, panel, depth, number)
    _rescale(sums, maps.units[np.uint64(number)], weights.floats, step.expand_scales + 2 * vector * LANES)
    activate(sums)


@inlined
def _to_operands(values: Any, at: int, count: int, pitch: int, gate: Any, operands: Any, to: int) -> Any:
    """Gate `count` pixels, up to ROWS, and scale them so that none is longer than OPERAND_LENGTH.

    Returns what one step of an operand stands for, which is not finite if any value is not.
    """
    squares = tile(splat(0.0))
    for channel in range(0, pitch, LANES):
        for row in range(ROWS):
            value = _gated(load(values, at + min(row, count - 1) * pitch + channel), gate, channel)
            squares[row] = squares[row] + value * value
            prefetch(values, at + (2 * ROWS + row) * pitch + channel)
    longest = every = squares[0]
    for row in range(1, ROWS):
        longest, every = maximum(longest, squares[row]), every + squares[row]
    unit = np.sqrt(total(longest + every * splat(0.0))) * np.float32(1 / OPERAND_LENGTH) + np.float32(1e-20)
    for channel in range(0, pitch, LANES):
        scale = _gated(splat(np.float32(1) / unit), gate, channel)
        for row in range(ROWS):
            value = load(values, at + min(row, count - 1) * pitch + channel)
            store(operands, to + row * pitch + channel, value * scale)
    return unit


@inlined
def _gated(value: Any, gate: Any, channel: int) -> Any:
    return value if gate is None else value * load(gate, channel)


@inlined
def _part_of(step: Any, part: int, parts: int) -> tuple[int, int]:
    """The first pixel, and the end, of one of `parts` runs of whole tiles in a step's output."""
    pixels = step.size_after**2
    tiles = (pixels + ROWS - 1) // ROWS
    return tiles * part // parts * ROWS, min(tiles * (part + 1) // parts * ROWS, pixels)


@kernel
def gather(step: Any, group: int, weights: Weights, maps: Maps) -> None:
    """The stem's operands: the grey levels around each of its pixels, and 0 beyond the picture's edge."""
    first, end = _part_of(step, group, step.groups)
    size, stride, before, levels, pixels = step.size, step.stride, step.before, weights.levels, maps.pixels
    y, x = divmod(first, step.size_after)
    for pixel in range(first, end):
        at, top, left = pixel * step.outputs, y * stride - before, x * stride - before
        clear = 0 <= top <= size - STEM_SIDE and 0 <= left <= size - STEM_SIDE
        for tap in range(STEM_SIDE**2):
            down, across = top + tap // STEM_SIDE, left + tap % STEM_SIDE
            inside = clear or (0 <= down < size and 0 <= across < size)
            maps.operands[np.uint64(at + tap)] = levels[pixels[np.uint64(down * size + across)]] if inside else 0
        y, x = (y, x + 1) if x + 1 < step.size_after else (y + 1, 0)
    for number in range(first // ROWS, (end + ROWS - 1) // ROWS):
        maps.units[number] = 1


@kernel
def expand_and_filter(step: Any, task: int, weights: Weights, maps: Maps, scratch: Scratch) -> None:
    """One vector of channels on one strip of rows: expand, SiLU, depthwise, SiLU, and its part of the squeeze.

    A row is expanded just before the filter needs it, so the expanded map never leaves the cache.
    """
    strip, vector = divmod(task, step.wide // LANES)
    first, end = _part_of(step, strip, step.strips)
    side, pitch, wide, slots, corners = step.side, step.pitch * LANES, step.wide, step.slots, step.corners
    top = first // step.size_after * step.stride - step.before
    _pad_rows(step, top, (end - 1) // step.size_after * step.stride + side - step.before, scratch.rows)
    floats, places, rows, origin = weights.floats, weights.places, scratch.rows, (top + step.before - ROWS) * pitch
    taps, reach = step.taps + vector * (1 + side * side) * LANES, (side - 1) * (pitch + LANES)
    made, squeeze, last = max(top, 0) * step.size // ROWS, splat(0.0), splat(0.0)
    for pixel in range(first, end, ROWS):
        while _place(places, slots + made * ROWS) <= _place(places, corners + pixel + ROWS - 1) + reach:
            expanded = tile(splat(0.0))
            if step.depth:
                _expand_tile(expanded, step, vector, made, weights, maps)
            else:
                for row in range(ROWS):
                    at = (made * ROWS + row) * step.narrow + vector * LANES
                    _fetch(maps.trunk, at + 4 * ROWS * step.narrow)
                    expanded[row] = load(maps.trunk, at) * splat(INTO)
            for row in range(ROWS):
                store(rows, _place(places, slots + made * ROWS + row) - origin, expanded[row])
            made += 1
        sums = tile(load(floats, taps))
        if side == 3:
            _filter_3(sums, rows, places, corners + pixel, -origin, pitch, floats, taps + LANES)
        else:
            _filter_5(sums, rows, places, corners + pixel, -origin, pitch, floats, taps + LANES)
        activate(sums)
        for row in range(ROWS):
            prefetch(maps.wide, (pixel + 2 * ROWS + row) * wide + vector * LANES)
            store(maps.wide, (pixel + row) * wide + vector * LANES, sums[row])
        last = sums[ROWS - 1]
        for row in range(1, ROWS):
            sums[0] = sums[0] + sums[row]
        squeeze = squeeze + sums[0]
    # The map's last tile is filled up with copies of its last pixel, since a branch would slow every tile.
    store(scratch.sums, 0, (squeeze + last * splat(float(-(-end % ROWS)))) * splat(1 / step.size_after**2))
    for part in range(0, step.squeezed, LANES):
        share = splat(0.0)
        for lane in range(LANES):
            at = step.squeeze + (vector * LANES + lane) * step.squeezed + part
            share = share + splat(scratch.sums[lane]) * load(weights.gates, at)
        store(maps.squeezes, task * step.squeezed + part, share)


@inlined
def _place(places: Any, at: int) -> Any:
    return places[np.uint64(at)]  # unsigned, so that numba adds no test for a negative index


def _filter_of(side: int) -> Any:
    def add_taps(sums: Any, rows: Any, places: Any, corners: int, at: int, pitch: int, floats: Any, taps: int) -> None:
        for down in range(side):
            for across in range(side):
                tap, offset = load(floats, taps + (down * side + across) * LANES), at + down * pitch + across * LANES
                for row in range(ROWS):
                    sums[row] = sums[row] + tap * load(rows, _place(places, corners + row) + offset)

    return inlined(add_taps)


_filter_3, _filter_5 = _filter_of(3), _filter_of(5)


@inlined
def _pad_rows(step: Any, top: int, bottom: int, rows: Any) -> None:
    pitch, before, size = step.pitch, step.before, step.size
    for y in range(top, bottom):
        start, filled = (ROWS + y - top) * pitch, size if 0 <= y < size else 0
        for x in range(before):
            store(rows, (start + x) * LANES, splat(0.0))
        for x in range(before + filled, pitch):
            store(rows, (start + x) * LANES, splat(0.0))


@kernel
def open_gate(step: Any, weights: Weights, maps: Maps, scratch: Scratch) -> None:
    """Each thread works the gate out for itself, which costs less than waiting for one that does."""
    squeezed = step.squeezed
    for part in range(0, squeezed, LANES):
        value = load(weights.floats, step.squeeze_biases + part)
        for task in range(step.strips * step.wide // LANES):
            value = value + load(maps.squeezes, task * squeezed + part)
        store(scratch.sums, part, value * logistic(value))
    for channel in range(0, step.wide, LANES):
        even, odd = load(weights.floats, step.excite_biases + channel), splat(0.0)
        for k in range(0, squeezed, 2):
            at = step.excite + channel * squeezed + k * LANES
            prefetch(weights.gates, at + 64 * LANES)
            prefetch(weights.gates, at + 65 * LANES)
            even = even + splat(scratch.sums[k]) * load(weights.gates, at)
            odd = odd + splat(scratch.sums[k + 1]) * load(weights.gates, at + LANES)
        store(scratch.gate, channel, logistic(even + odd))


@kernel
def project(step: Any, task: int, weights: Weights, maps: Maps, scratch: Scratch) -> None:
    """One group of pixels, and a share of its outputs or all of them: gate, project and add the residual."""
    group, share = divmod(task, step.shares)
    first, end = _part_of(step, group, step.groups)
    wide, depth, outputs, trunk, units = step.wide, step.wide_depth, step.outputs, maps.trunk, scratch.units
    for pixel in range(first, end, ROWS):
        to = (pixel - first) * wide
        units[np.uint64(pixel // ROWS)] = _to_operands(
            maps.wide, pixel * wide, end - pixel, wide, scratch.gate, scratch.operands, to
        )
    vectors = outputs // LANES
    for channel in range(vectors * share // step.shares * LANES, vectors * (share + 1) // step.shares * LANES, LANES):
        for pixel in range(first, end, ROWS):
            sums, panel, number = tile(splat(0.0)), step.project + channel * depth, pixel // ROWS
            _multiply(sums, scratch.operands, (pixel - first) * wide, wide, weights.products, panel, depth, number)
            _rescale(sums, units[np.uint64(number)], weights.floats, step.project_scales + 2 * channel)
            if step.residual:
                for row in range(ROWS):
                    sums[row] = sums[row] + load(trunk, (pixel + row) * outputs + channel)
            for row in range(ROWS):
                _fetch(trunk, (pixel + 3 * ROWS + row) * outputs + channel)
                store(trunk, (pixel + row) * outputs + channel, sums[row])
    if step.readies_at_once:
        ready(step, group, step.groups, maps)


@kernel
def ready(step: Any, part: int, parts: int, maps: Maps) -> None:
    """Turn a block's output into the operands of the next expansion."""
    (first, end), outputs = _part_of(step, part, parts), step.outputs
    for pixel in range(first, end, ROWS):
        unit = _to_operands(maps.trunk, pixel * outputs, end - pixel, outputs, None, maps.operands, pixel * outputs)
        maps.units[np.uint64(pixel // ROWS)] = unit


@kernel
def pool(step: Any, vector: int, weights: Weights, maps: Maps) -> None:
    """One vector of features: the top's product, SiLU, and the mean over the map."""
    pixels, mean = step.size**2, splat(0.0)
    for pixel in range(0, pixels, ROWS):
        sums = tile(splat(0.0))
        _expand_tile(sums, step, vector, pixel // ROWS, weights, maps)
        for row in range(ROWS):
            if pixel + row < pixels:
                mean = mean + sums[row]
    store(maps.features, vector * LANES, mean * splat(1 / (INTO * pixels)))


@kernel
def centre(step: Any, weights: Weights, maps: Maps, scratch: Scratch) -> None:
    """Each thread centres the features for itself, where it keeps a block's gate."""
    squares = splat(0.0)
    for channel in range(0, step.wide, LANES):
        squares = squares + load(maps.features, channel) * load(maps.features, channel)
    scale = splat(np.float32(1) / np.sqrt(total(squares)) if step.normalise else np.float32(1))
    for channel in range(0, step.wide, LANES):
        offset = load(maps.features, channel) * scale + load(weights.floats, step.centre + channel) * splat(-1.0)
        store(scratch.gate, channel, offset)


@kernel
def whiten(step: Any, task: int, weights: Weights, maps: Maps, scratch: Scratch) -> None:
    """Two vectors of outputs, one from each end of the triangle, in float32."""
    last = step.wide // LANES - 1 - task
    for vector in range(task, last + 1, max(1, last - task)):
        sums, panel = tile(splat(0.0)), step.whitening + vector * (vector + 1) // 2 * LANES * LANES
        for k in range(0, (vector + 1) * LANES, 4):
            for row in range(4):
                _fetch(weights.floats, panel + (k + row + 48) * LANES)
                factor = splat(scratch.gate[np.uint64(k + row)])
                sums[row] = sums[row] + factor * load(weights.floats, panel + (k + row) * LANES)
        store(maps.whitened, vector * LANES, (sums[0] + sums[1]) + (sums[2] + sums[3]))
