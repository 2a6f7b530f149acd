"""Rearranges a scan's anatomy into that of no apical view."""

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Picture
from edge_infer.training.views.augment import along_beams, coordinates, smooth_noise


def scramble(anatomy: Picture, rng: Generator) -> Picture:
    """Anatomy (side, side) turned, spliced, bent into a ring, or replaced by bands or blots."""
    kinds = (_turn, _splice, _ring, _without_chambers, _other_organ)
    return kinds[rng.choice(len(kinds), p=(0.45, 0.06, 0.27, 0.11, 0.11))](anatomy, rng)


def _turn(anatomy: Picture, rng: Generator) -> Picture:
    """Chambers that lie across the beam or upside down, as from the other acoustic windows."""
    side = len(anatomy)
    centre = side * rng.uniform((0.42, 0.42), (0.58, 0.7))
    degrees = rng.uniform(48, 110 if rng.random() < 0.7 else 180) * rng.choice([-1, 1])
    move = cv2.getRotationMatrix2D(centre.tolist(), degrees, rng.uniform(0.95, 1.6))
    move[:, 2] += side * np.array([0.5, rng.uniform(0.45, 0.62)]) - centre
    source = anatomy[:, ::-1] if rng.random() < 0.5 else anatomy
    turned: Picture = cv2.warpAffine(source, move, (side, side), borderMode=cv2.BORDER_REFLECT)
    return turned


def _splice(anatomy: Picture, rng: Generator) -> Picture:
    weight = 1 / (1 + np.exp(-6 * smooth_noise((4, 4), len(anatomy), rng)))
    spliced: Picture = weight * _turn(anatomy, rng) + (1 - weight) * _turn(anatomy, rng)
    return spliced


def _ring(anatomy: Picture, rng: Generator) -> Picture:
    """A short axis: the ventricle's two walls swept around its middle, among turned tissue."""
    side = len(anatomy)
    across, down, _, _ = coordinates(side)
    row = rng.uniform(0.3, 0.48)
    profile = cv2.blur(anatomy[round(side * (row - 0.05)) : round(side * (row + 0.05))], (side // 10, 1)).mean(axis=0)
    start = round(0.42 * side)
    cavity = (start + profile[start : round(0.62 * side)].argmin()) / side
    x = (across - rng.normal(0.52, 0.05)) * rng.uniform(1, 1.5) + 0.015 * smooth_noise((6, 6), side, rng)
    y = down - rng.uniform(0.4, 0.62) + 0.015 * smooth_noise((6, 6), side, rng)
    radius = np.hypot(x, y) / rng.uniform(0.9, 1.9)
    bearing = np.arctan2(y, x) - rng.normal(0.7, 0.7)
    rows = (row + 0.1 * np.sin(bearing) * np.minimum(8 * radius, 1)) * side
    septum, wall = (
        cv2.remap(anatomy, (float(cavity) + way * radius) * side, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT)
        for way in (-1, 1)
    )
    ring = septum + (wall - septum) * np.clip(0.5 + np.cos(bearing), 0, 1)
    # Walls echo most where the beam meets them squarely.
    ring += rng.uniform(0, 0.7) * np.exp(-np.square((radius - rng.uniform(0.15, 0.2)) / 0.03)) * np.clip(5 * y, 0, 1)
    outside = np.clip((radius - rng.uniform(0.17, 0.26)) * 20, 0, 1)
    around = _turn(anatomy, rng) if rng.random() < 0.5 else _without_chambers(anatomy, rng)
    blended: Picture = ring + (around - ring) * outside
    return blended


def _without_chambers(anatomy: Picture, rng: Generator) -> Picture:
    """Streaks and bands that fade with depth, as from lung, liver or poor contact."""
    side = len(anatomy)
    cells = rng.standard_normal((int(rng.integers(2, 24)), int(rng.integers(2, 16))), np.float32)
    shade = np.exp(rng.uniform(0.1, 0.7) * along_beams(cells, side) - rng.uniform(0, 3) * coordinates(side)[2])
    smeared: Picture = shade * (0.7 / float(np.quantile(shade[::4, ::4], 0.97)))
    return smeared


def _other_organ(anatomy: Picture, rng: Generator) -> Picture:
    """Blots with dark cavities, and at times a bright rim like a skull or a bladder."""
    side = len(anatomy)
    across, down, _, _ = coordinates(side)
    coarse, fine = (smooth_noise((int(cells), int(cells)), side, rng) for cells in rng.integers((3, 10), (8, 30)))
    organ = 0.3 * np.exp(rng.uniform(0.2, 0.8) * coarse.clip(-2, 1) + rng.uniform(0.1, 0.5) * fine)
    if rng.random() < 0.6:
        x, y = rng.normal(0.5, 0.07, 2).tolist()
        wide, tall = rng.uniform(0.15, 0.42, 2).tolist()
        radius = np.hypot((across - x) / wide, (down - y) / tall)
        rim = np.exp(0.4 * fine - np.square((radius - 1) / rng.uniform(0.04, 0.15)))
        organ = organ * (1 - rng.uniform(0, 0.9) * (radius < 1)) + rng.uniform(0.3, 0.9) * rim
    return np.asarray(organ, np.float32)
