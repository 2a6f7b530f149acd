"""Marks where a grid of a screen's pixels is lit, textured and wide: neither lettering, a line nor a flat panel.

It runs on a live frame's path, so it is one compiled function. As calls to OpenCV it takes five times as long.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numba
import numpy as np
from numpy.typing import NDArray

from edge_infer.kernels.numba_cache import cached_kernel

GRID = 160  # points a side

_DARKEST_LEVELS = 48  # a screen's background lies below this grey level
_NOISE_LEVELS = 4  # compression lifts a flat background by up to this much
_GRABBER_NOISE_LEVELS = 5
_NEAR_BLACK_LEVELS = 16
_SATURATED_LEVEL = 225  # above it, tissue is flat too
_INK_LEVELS = 80  # lettering stands at least this far above the background
_FLAT_SCREEN = 0.12 * GRID**2  # points at one level
_NARROWEST_TISSUE = 7  # points

# A plane is the grid with a margin around it, as one long row, so that a neighbour is always the same distance away.
Plane: TypeAlias = NDArray[np.uint8]
_MARGIN = 8  # so that a row's margin is one word
_EIGHT_TIMES = np.uint64(0x0101010101010101)
_PITCH = GRID + 2 * _MARGIN
_FIRST, _END = _MARGIN * _PITCH, (_MARGIN + GRID) * _PITCH  # of the grid's rows

_helper = numba.njit(_nrt=False, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)


@_helper
def _at(y: int, x: int) -> int:
    return _FIRST + y * _PITCH + _MARGIN + x


@_helper
def _fill_margin(plane: Plane) -> None:
    """With the nearest point of the grid."""
    words = plane.view(np.uint64)
    for start in range(_FIRST, _END, _PITCH):
        words[start // _MARGIN] = _EIGHT_TIMES * plane[start + _MARGIN]
        words[(start + _MARGIN + GRID) // _MARGIN] = _EIGHT_TIMES * plane[start + _MARGIN + GRID - 1]
    for y in range(_MARGIN):
        for x in range(_PITCH):
            plane[y * _PITCH + x] = plane[_FIRST + x]
        for x in range(_PITCH):
            plane[_END + y * _PITCH + x] = plane[_END - _PITCH + x]


def _window(combine: Callable[[Any, Any], Any], height: int, width: int) -> Any:
    """A function that gives each point the least, the greatest or the sum of a window around it."""

    def apply(source: Plane, target: Plane, spare: Plane) -> None:
        _fill_margin(source)
        for at in range(_FIRST, _END):
            value = source[at - height // 2 * _PITCH]
            for down in range(1, height):
                value = combine(value, source[at + (down - height // 2) * _PITCH])
            spare[at] = value
        for at in range(_FIRST, _END):
            value = spare[at - width // 2]
            for across in range(1, width):
                value = combine(value, spare[at + across - width // 2])
            target[at] = value

    return _helper(apply)


@_helper
def _add(first: np.uint8, second: np.uint8) -> np.uint8:
    return np.uint8(first + second)


_least_of_9, _greatest_of_9 = _window(min, 3, 3), _window(max, 3, 3)
_count_of_9, _count_of_25 = _window(_add, 3, 3), _window(_add, 5, 5)
_keep_runs = _window(min, 1, 4)
_shrink, _grow = (_window(combine, _NARROWEST_TISSUE, _NARROWEST_TISSUE) for combine in (min, max))


@_helper
def _count(plane: Plane, lowest: int, highest: int) -> int:
    total = 0
    for y in range(GRID):
        matches = np.uint8(0)
        for x in range(GRID):
            level = plane[_at(y, x)]
            matches = _add(matches, np.uint8((level >= np.uint8(lowest)) & (level <= np.uint8(highest))))
        total += int(matches)
    return total


@_helper
def _background_level(levels: Plane, darkest: Plane, brightest: Plane, flats: Plane) -> int:
    """The darkest grey level that covers a fair area, or 0 for a scan that fills the frame."""
    black = 0
    for level in range(_DARKEST_LEVELS):
        if _count(levels, level, level) > 0.06 * GRID**2:
            black = level
            break
    # A recorder's bars can be blacker than the screen that lies between them.
    for at in range(_FIRST, _END):
        flats[at] = levels[at] if darkest[at] == brightest[at] else np.uint8(0)
    if _count(flats, black + 1, black + _NEAR_BLACK_LEVELS) <= _FLAT_SCREEN:  # as is usual, and saves 16 counts
        return black
    for level in range(black + _NEAR_BLACK_LEVELS, black, -1):
        if _count(flats, level, level) > _FLAT_SCREEN:
            return level
    return black


@_helper
def _one_level_along(edge: Plane, counts: Plane) -> int:
    """The median of an edge of the screen if its middle half is one level, and otherwise 0."""
    for level in range(256):
        counts[level] = 0
    for level in edge:
        counts[level] += 1
    low = median = high = below = 0
    for level in range(256):
        below += counts[level]
        low += below <= GRID // 4
        median += below <= GRID // 2
        high += below <= 3 * GRID // 4
    return median if high - low <= _NOISE_LEVELS else 0


def _mark_tissue(grid: Plane, masks: Plane, planes: Plane) -> None:
    levels, darkest, brightest, spare = planes[0], planes[1], planes[2], planes[3]
    panel, lit, solid = planes[4], planes[5], planes[6]
    for y in range(GRID):
        for x in range(GRID):
            levels[_at(y, x)] = grid[y, x]
    _least_of_9(levels, darkest, spare)
    _greatest_of_9(levels, brightest, spare)
    background = _background_level(levels, darkest, brightest, spare)
    floor, near_black = np.uint8(background + _NOISE_LEVELS), np.uint8(background + _NEAR_BLACK_LEVELS)

    for at in range(_FIRST, _END):
        panel[at] = (darkest[at] == brightest[at]) & (levels[at] > near_black) & (levels[at] < _SATURATED_LEVEL)
    # A frame grabber's noise leaves nothing flat, but a panel still shows as one level along the screen's edge.
    for side in range(4):
        place = 1 if side % 2 else GRID - 2
        level = _one_level_along(grid[place] if side < 2 else grid[:, place], spare)
        if level > near_black:
            low, high = np.uint8(level - _GRABBER_NOISE_LEVELS), np.uint8(min(255, level + _GRABBER_NOISE_LEVELS))
            for at in range(_FIRST, _END):
                panel[at] |= (darkest[at] >= low) & (brightest[at] <= high)
    # Widened, a panel swallows the lettering that is written on it.
    _keep_runs(panel, panel, spare)
    _grow(panel, panel, spare)

    ink_level = np.uint8(background + _INK_LEVELS)
    for at in range(_FIRST, _END):
        lit[at] = (levels[at] > floor) & (panel[at] == 0)
    for at in range(_FIRST, _END):
        solid[at] = (lit[at] != 0) & ((darkest[at] > floor) | (brightest[at] <= ink_level))
    _count_of_25(solid, solid, spare)
    for at in range(_FIRST, _END):
        solid[at] = solid[at] > 12
    _shrink(solid, solid, spare)
    _grow(solid, solid, spare)
    # That blunts the sector's apex and corners, so grow once more, into what was mostly lit.
    _grow(solid, solid, spare)
    _count_of_9(lit, lit, spare)
    for y in range(GRID):
        for x in range(GRID):
            masks[1, y, x] = lit[_at(y, x)] > 4
        for x in range(GRID):
            masks[0, y, x] = (solid[_at(y, x)] != 0) & (lit[_at(y, x)] > 4)


_compiled = cached_kernel(_mark_tissue, [Path(__file__)])


class Masks(NamedTuple):
    """Each is (GRID, GRID), of 0 and 1."""

    tissue: NDArray[np.uint8]
    lit: NDArray[np.uint8]  # also thin walls and bold lettering, but no line or panel


def find_tissue(grid: NDArray[np.uint8]) -> Masks:
    """For grey levels (GRID, GRID)."""
    if grid.shape != (GRID, GRID):
        raise ValueError(f"the grid has shape {grid.shape}; expected {(GRID, GRID)}")
    masks = np.empty((2, GRID, GRID), np.uint8)
    _compiled(grid, masks, np.empty((7, _PITCH**2), np.uint8))
    return Masks(*masks)
