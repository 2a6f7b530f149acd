"""Draws ultrasound-like pictures that come from no patient, for probes and benchmarks."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Picture
from edge_infer.preprocess import prepare
from edge_infer.sources.levels import to_8_bits

# Centre across, centre down, half width and half height, as shares of the picture.
Chamber = tuple[float, float, float, float]

FOUR_CHAMBERS: Sequence[Chamber] = (
    (0.58, 0.40, 0.09, 0.22),
    (0.38, 0.47, 0.06, 0.15),
    (0.59, 0.78, 0.09, 0.11),
    (0.37, 0.78, 0.08, 0.11),
)
TWO_CHAMBERS: Sequence[Chamber] = ((0.50, 0.40, 0.11, 0.24), (0.52, 0.80, 0.11, 0.11))


def draw_scan(
    chambers: Sequence[Chamber], rng: Generator, height: int = 256, width: int = 256, squeeze: float = 0.0
) -> Picture:
    """A speckled sector (height, width) with dark chambers in bright walls, narrowed by `squeeze`."""
    down, across = np.mgrid[:height, :width] / np.array([height, width])[:, None, None]
    echo = np.full((height, width), 0.3)
    for x, y, half_width, half_height in chambers:
        radius = np.hypot((across - x) / (half_width * (1 - squeeze)), (down - y) / half_height)
        echo = np.where(radius < 1, 0.07, echo + 0.4 * np.exp(-(((radius - 1.2) / 0.2) ** 2)))
    speckle = cv2.resize(rng.rayleigh(0.8, (110, 70)), (width, height))
    sector = (np.hypot(0.68 * (across - 0.5) / 0.5, down) < 0.99) & (np.abs(across - 0.5) < 0.68 * down)
    return to_8_bits(echo * speckle * sector, 0, 1)


def draw_probes(size_px: int) -> Picture:
    """Inputs to a backbone (3, size, size): a four-chamber view, a two-chamber view, and tissue with no chamber."""
    rng = np.random.default_rng(0)
    scans = (draw_scan(chambers, rng) for chambers in (FOUR_CHAMBERS, TWO_CHAMBERS, ()))
    return np.stack([prepare(scan, size_px).pixels for scan in scans])
