"""Makes pictures that have a scan's sector and speckle, and the anatomy of no known view."""

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Picture
from edge_infer.sources.levels import to_8_bits


def scramble(scan: Picture, rng: Generator) -> Picture:
    """Refill the sector of a square scan (side, side) with its own tissue, turned, zoomed or smeared."""
    side = len(scan)
    tissue: Picture = scan.astype(np.float32)
    sector = cv2.morphologyEx((scan > 0).view(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    kind = rng.random()
    if kind < 0.55:
        tissue = _turn(tissue, rng)
    elif kind < 0.7:
        seam = cv2.resize(rng.standard_normal((4, 4), np.float32), (side, side))
        weight = 1 / (1 + np.exp(-6 * seam))
        tissue = weight * _turn(tissue, rng) + (1 - weight) * _turn(tissue, rng)
    else:
        tissue = _without_chambers(tissue, rng)
    if rng.random() < 0.15:  # a linear or curved probe
        tissue, sector = (cv2.resize(part[side // 3 :], (side, side)) for part in (tissue, sector))
    return to_8_bits(tissue * sector, 0, 255)


def _turn(tissue: Picture, rng: Generator) -> Picture:
    """Chambers that lie across the beam or upside down, as from the other acoustic windows."""
    side = len(tissue)
    centre = side * rng.uniform((0.42, 0.45), (0.58, 0.68))
    move = cv2.getRotationMatrix2D(centre.tolist(), rng.uniform(50, 310), rng.uniform(1.0, 1.8))
    move[:, 2] += side * np.array([0.5, 0.55]) - centre
    source = tissue[:, ::-1] if rng.random() < 0.5 else tissue
    turned: Picture = cv2.warpAffine(source, move, (side, side), borderMode=cv2.BORDER_REFLECT)
    return turned


def _without_chambers(tissue: Picture, rng: Generator) -> Picture:
    """The scan's speckle over streaks and bands that fade with depth, as from lung or poor contact."""
    side = len(tissue)
    speckle = (tissue + 4) / (cv2.GaussianBlur(tissue, (0, 0), side * rng.uniform(0.006, 0.02)) + 4)
    down, across = np.mgrid[:side, :side].astype(np.float32) / side
    depth, angle = np.hypot(across - 0.5, down), np.arctan2(across - 0.5, down)
    cells = rng.standard_normal((int(rng.integers(2, 24)), int(rng.integers(2, 16))), np.float32)
    pattern = cv2.remap(cv2.resize(cells, (64, 64)), (angle / 2 + 0.5) * 63, depth * 56, cv2.INTER_LINEAR)
    shade = np.exp(rng.uniform(0.1, 0.7) * pattern - rng.uniform(0, 3) * depth)
    smeared: Picture = speckle * shade * (200 / float(np.quantile(shade[::4, ::4], 0.97)))
    return smeared
