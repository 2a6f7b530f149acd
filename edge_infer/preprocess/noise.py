"""Takes a frame grabber's or a camera's noise off a screen's background, where it would pass for tissue."""

from typing import NamedTuple

import cv2
import numpy as np

from edge_infer.arrays import Picture

_BLOCK = 8  # points a side, which makes a row of a block one 64-bit word
_EIGHT_TIMES = np.uint64(0x0101010101010101)
_CLEAN_SCREEN = 0.05  # share of the words that are of one level
_LEAST_BACKGROUND = 0.12  # share of the blocks
_LEAST_NOISE_LEVELS = 1.2  # of standard deviation. The tissue mask copes with less.
_MOST_HUM = 2.5  # times the noise
_PANEL_LEVELS = 16  # above the background. Dimmer tissue can be as smooth as a panel.
_PANEL_VARIANCE = 1.3  # times that of the noise
_PANEL_WINDOWS = ((21, 3), (3, 21))  # they fit between the lines of a banner, and beside the buttons of a side panel


class Background(NamedTuple):
    level: int
    noise_levels: float  # standard deviation


def without_noise(grid: Picture) -> Picture:
    """A grid of a screen's pixels with its background and panels at 0. A clean screen's is returned as it is."""
    if (background := noisy_background(grid)) is None:
        return grid
    # One deviation is enough, since the tissue mask takes the majority of 25 points.
    cleaned = np.maximum(grid, background.level) - np.uint8(background.level)
    cleaned[cleaned <= background.noise_levels] = 0
    cleaned[_panels(grid, background)] = 0
    return np.asarray(cleaned)


def noisy_background(grid: Picture) -> Background | None:
    """None if the screen has flat parts, as a digital copy has, or if tissue fills it."""
    if _is_clean(grid):
        return None
    across = len(grid) // _BLOCK
    blocks = grid.reshape(across, _BLOCK, across, _BLOCK).swapaxes(1, 2).reshape(across**2, -1)
    blocks = blocks[np.ptp(blocks, axis=1) > 0]
    if (alike := _darkest_alike(blocks)) is None:
        return None
    # From the upper half alone, since black cuts the lower half off.
    middle, high = np.searchsorted(np.bincount(alike.ravel()).cumsum() / alike.size, (0.5, 0.977)).tolist()
    noise_levels = (high - middle) / 2
    return Background(middle, noise_levels) if noise_levels >= _LEAST_NOISE_LEVELS else None


def _is_clean(grid: Picture) -> bool:
    words = grid.view(np.uint64)
    varied = (words != (words & np.uint64(255)) * _EIGHT_TIMES).view(np.uint8)
    _, _, width, height = cv2.boundingRect(varied)  # without a recorder's bars, which it adds after the noise
    return cv2.countNonZero(varied) <= (1 - _CLEAN_SCREEN) * width * height


def _darkest_alike(blocks: Picture) -> Picture | None:
    """The darkest large set of blocks (blocks, points) that differ by no more than their own noise explains."""
    means, deviations = blocks.mean(axis=1, dtype=np.float32), blocks.std(axis=1, dtype=np.float32)
    levels, noises = means[::3, None], deviations[::3, None]  # enough candidates for a set so large
    same_level = np.abs(means - levels) <= 0.3 + noises / 4
    same_noise = np.abs(deviations - noises) <= noises / 4
    alike = same_level & same_noise
    counts = alike.sum(axis=1)
    common = counts >= _LEAST_BACKGROUND * len(blocks)
    if not common.any():
        return None
    # Mains hum lifts some bands of the background, and those must go too.
    darkest = np.flatnonzero(common)[levels[common].argmin()]
    common &= levels[:, 0] <= levels[darkest] + _MOST_HUM * noises[darkest]
    highest = common & (levels[:, 0] >= levels[common].max() - 2)
    return np.asarray(blocks[alike[np.argmax(counts * highest)]])


def _panels(grid: Picture, background: Background) -> Picture:
    """True on what is flat but for the noise and brighter than the background, and on lettering beside that."""
    levels, panels = grid.astype(np.float32), np.zeros_like(grid)
    for window in _PANEL_WINDOWS:
        means = cv2.blur(levels, window)
        variances = cv2.blur(levels**2, window) - means**2
        flat = (variances < _PANEL_VARIANCE * background.noise_levels**2) & (means > background.level + _PANEL_LEVELS)
        panels |= cv2.dilate(flat.view(np.uint8), np.ones((window[1] + 4, window[0] + 4), np.uint8))
    return panels > 0
