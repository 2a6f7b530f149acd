"""Draws scans and films that come from no patient, for probes and benchmarks."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Picture
from edge_infer.preprocess import prepare, prepare_film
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


def draw_film(rng: Generator, side: int = 256, heart: float = 0.13, fluid: float = 0.0) -> Picture:
    """A frontal chest film (side, side), with a heart of this half width and `fluid` filling one lung's base."""
    down, across = np.mgrid[:side, :side] / side + rng.normal(0, 0.012, (2, 1, 1))

    def inside(x: float, y: float, half_width: float, half_height: float) -> Picture:
        radius = np.hypot((across - x) / half_width, (down - y) / half_height)
        return np.asarray(1 / (1 + np.exp(np.minimum(14 * (radius - 1), 30))))

    lungs = inside(0.31, 0.47, 0.15, 0.32) * (down < 0.8 - fluid) + inside(0.69, 0.47, 0.15, 0.32)
    lungs *= 1 - inside(0.56, 0.63, heart, 0.15)
    ribs = np.sin(58 * (down - 1.1 * (np.abs(across - 0.5) - 0.15) ** 2)) > 0.3
    texture = cv2.resize(rng.normal(0, 0.025, (48, 48)), (side, side), interpolation=cv2.INTER_CUBIC)
    body = 0.55 + 0.2 * down + 0.15 * inside(0.5, 0.5, 0.05, 1) - lungs * (0.48 - 0.1 * ribs) + texture
    return to_8_bits(body * inside(0.5, 0.7, 0.52, 0.75), 0, 1)


def draw_film_probes(size_px: int) -> Picture:
    """Inputs to a chest backbone (3, size, size): a plain film, one with a large heart, and one with fluid."""
    rng = np.random.default_rng(0)
    films = (draw_film(rng, heart=heart, fluid=fluid) for heart, fluid in ((0.13, 0), (0.22, 0), (0.13, 0.25)))
    return np.stack([np.asarray(prepare_film(film, size_px)) for film in films])
