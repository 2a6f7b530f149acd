"""Augments a scan, so that it looks as another scanner might have shown another patient.

A model trained on one machine's pictures learns that machine, and rejects every other. So a scan is split into its
anatomy and its speckle. The anatomy is moved and bent, and gets another sector, speckle, grey map and screen. Then
it goes through the runtime's own preprocessing. Synthetic unknowns take the same path, so that only their anatomy
tells them apart.
"""

from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Picture
from edge_infer.preprocess import prepare, prepare_frame
from edge_infer.sources import Frame
from edge_infer.sources.levels import to_8_bits
from edge_infer.training.recipe import Recipe
from edge_infer.training.views.screens import annotate, put_on_screen

# Takes anatomy (side, side), float32 from 0 to 1, and gives other anatomy.
Rearrange = Callable[[Picture, Generator], Picture]

_MIRRORED_SHARE = 0.15
_AUGMENTED_SIMULATED_SHARE = 0.35
_OTHER_PROBE_SHARE = 0.12  # of the unknowns, which get the wide top of a curved or linear probe


def augmented_inputs(frame: Frame, recipe: Recipe, copies: int, rng: Generator) -> list[Picture]:
    """The backbone's input for a frame as it is, and then as `copies` other scanners might show it."""
    scan = prepare_frame(frame, recipe.size_px).pixels
    if not recipe.scanner_augmentation:
        return [scan]
    return [scan, *(as_another_scanner(scan, rng) for _ in range(copies))]


def as_another_scanner(scan: Picture, rng: Generator, rearrange: Rearrange | None = None) -> Picture:
    """A random augmentation of the backbone's input (size, size)."""
    anatomy, speckle = _take_apart(scan, rng)
    move = _another_patient(len(scan), rng)
    if rearrange:
        anatomy = rearrange(anatomy, rng)
    speckle = move(speckle) ** rng.uniform(0.5, 1.4) if rng.random() < 0.5 else _new_speckle(len(scan), rng)
    picture = _regrade(_add_artefacts(move(anatomy), rng) * speckle, _another_sector(len(scan), rng), rng)
    if rearrange and rng.random() < _OTHER_PROBE_SHARE:
        picture = cv2.resize(picture[round(len(scan) * rng.uniform(0.15, 0.5)) :], scan.shape)
    return prepare(put_on_screen(picture, rng), len(scan)).pixels


def on_another_screen(scan: Picture, size_px: int, rng: Generator) -> Picture:
    """The backbone's input for a sector (H, W) whose look is kept: at times mirrored, zoomed or written on."""
    if rng.random() < _MIRRORED_SHARE:
        scan = cv2.flip(scan, 1)
    if rng.random() < 0.3:
        top, bottom, left, right = (rng.random(4) ** 2 * 0.16 * len(scan)).astype(int).tolist()
        scan = scan[top : len(scan) - bottom, left : scan.shape[1] - right]
    if rng.random() < 0.12:
        scan = annotate(scan, rng)
    return prepare(put_on_screen(scan, rng), size_px).pixels


def vary_simulated(scan: Picture, recipe: Recipe, rng: Generator) -> Picture:
    """The backbone's input for a simulated sector (H, W). It has defects of its own, so most are not augmented."""
    if recipe.scanner_augmentation and rng.random() < _AUGMENTED_SIMULATED_SHARE:
        return as_another_scanner(prepare(scan, recipe.size_px).pixels, rng)
    return on_another_screen(scan, recipe.size_px, rng)


def as_same_scanner(scan: Picture, rng: Generator, rearrange: Rearrange) -> Picture:
    """The backbone's input (size, size) with other anatomy under its own speckle, in its own sector."""
    anatomy, speckle = _take_apart(scan, rng)
    return prepare(to_8_bits(rearrange(anatomy, rng) * speckle * _sector_of(scan), 0, 1), len(scan)).pixels


def smooth_noise(cells: tuple[int, int], side: int, rng: Generator) -> Picture:
    noise: Picture = cv2.resize(rng.standard_normal(cells, np.float32), (side, side), interpolation=cv2.INTER_CUBIC)
    return noise


@lru_cache(maxsize=4)
def coordinates(side: int) -> tuple[Picture, Picture, Picture, Picture]:
    """Across and down as shares of the side, and the depth and angle from an apex at the top's centre."""
    down, across = np.mgrid[:side, :side].astype(np.float32) / side
    return across, down, np.hypot(1.2 * (across - 0.5), down), np.arctan2(1.2 * (across - 0.5), down)


def along_beams(cells: Picture, side: int) -> Picture:
    """Lay a pattern (depths, angles) over the sector."""
    _, _, depth, angle = coordinates(side)
    at = ((angle / 2 + 0.5) * cells.shape[1], depth / 1.1 * cells.shape[0])
    laid: Picture = cv2.remap(cells, *at, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    return laid


def _take_apart(scan: Picture, rng: Generator) -> tuple[Picture, Picture]:
    """Anatomy and speckle, whose product is the tissue."""
    tissue = _fill_corners(scan, rng)
    anatomy = cv2.GaussianBlur(tissue, (0, 0), len(scan) * rng.uniform(0.003, 0.009))
    return anatomy, (tissue + 0.03) / (anatomy + 0.03)


def _sector_of(scan: Picture) -> Picture:
    inside = np.zeros(scan.shape, np.float32)
    if (lit := cv2.findNonZero(scan[::4, ::4])) is not None:
        cv2.fillConvexPoly(inside, 4 * cv2.convexHull(lit), 1.0)
    return inside


def _fill_corners(scan: Picture, rng: Generator) -> Picture:
    """Carry the tissue on past the sector's edges, which would otherwise show how the anatomy was moved."""
    side, tissue = len(scan), scan.astype(np.float32) / 255
    inside = cv2.erode(_sector_of(scan), np.ones((3, 3), np.uint8))
    sums, weights = (
        cv2.GaussianBlur(cv2.resize(part, (24, 24), interpolation=cv2.INTER_AREA), (19, 19), 1.5)
        for part in (tissue * inside, inside)
    )
    beyond = cv2.resize(sums / (weights + 10 ** rng.uniform(-6, -1)), (side, side))
    beyond *= np.exp(0.15 * smooth_noise((14, 10), side, rng)) * _new_speckle(side, rng)
    filled: Picture = np.where(inside > 0, tissue, beyond)
    return filled


def _another_patient(side: int, rng: Generator) -> Callable[[Picture], Picture]:
    """Another depth setting, probe angle and heart: larger or smaller, wider or narrower, with other chambers."""
    across, down, _, _ = coordinates(side)
    zoom, turn = np.exp(rng.uniform(-0.33, 0.2)), np.radians(rng.normal(0, 7))
    x = (across - 0.5 - rng.normal(0, 0.035)) / float(zoom * np.exp(rng.uniform(-0.22, 0.2)))
    y = (down - float(0.35 * zoom + rng.uniform(-0.06, 0.02 + 0.4 * max(0, 1 - zoom)))) / float(zoom)
    x, y = float(np.cos(turn)) * x + float(np.sin(turn)) * y, float(np.cos(turn)) * y - float(np.sin(turn)) * x
    bend = rng.uniform(0, 0.025)
    x = (-x if rng.random() < _MIRRORED_SHARE else x) + 0.5 + bend * smooth_noise((4, 5), side, rng)
    y = y + 0.35 + bend * smooth_noise((4, 3), side, rng)
    return lambda part: cv2.remap(part, x * side, y * side, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _new_speckle(side: int, rng: Generator) -> Picture:
    grains = rng.standard_normal((int(rng.integers(70, 200)), int(rng.integers(40, 170))), np.float32)
    speckle: Picture = np.exp(rng.uniform(0.03, 0.3) * along_beams(grains, side))
    return speckle


def _add_artefacts(anatomy: Picture, rng: Generator) -> Picture:
    """Another beam width and gain by depth, with clutter, shadows, fluid and echoes from beside the heart."""
    side = len(anatomy)
    across, down, depth, angle = coordinates(side)
    if rng.random() < 0.3:
        anatomy = cv2.GaussianBlur(anatomy, (0, 0), side * rng.uniform(0.003, 0.012), None, 0.3)
    if rng.random() < 0.5:  # edge enhancement
        wide = cv2.blur(anatomy, (max(1, round(side * rng.uniform(0.04, 0.16))),) * 2)
        anatomy = np.maximum(anatomy + rng.uniform(0.2, 1.2) * (anatomy - wide), 0)
    gain = rng.uniform(0, 0.3) * smooth_noise((5, 3), side, rng) + rng.normal(0, 0.4) * depth
    if rng.random() < 0.3:  # ribs and lung shade the sides
        gain -= np.square(np.square((angle - rng.normal(0, 0.08)) / rng.uniform(0.45, 0.9)))
    if rng.random() < 0.4:  # the near field, from black to blinding
        gain += rng.normal(0, 0.9) * np.exp(-np.square(depth / rng.uniform(0.1, 0.28)))
    if rng.random() < 0.3:  # fluid around the heart, and the bright tissue beyond it
        ring = np.hypot((across - rng.normal(0.5, 0.03)) / rng.uniform(0.24, 0.34), (down - 0.55) / 0.5)
        extent = np.clip(0.5 + smooth_noise((3, 3), side, rng), 0, 1)
        anatomy = anatomy + rng.uniform(0, 0.7) * extent * np.clip(10 * (ring - 1.15), 0, 1)
        gain -= 3 * extent * np.exp(-np.square((ring - 1.05) / rng.uniform(0.04, 0.14)))
    if rng.random() < 0.1:  # colour flow, once it is grey
        jet = np.hypot((across - rng.normal(0.5, 0.1)) / 0.12, (down - rng.uniform(0.4, 0.75)) / 0.2)
        flow = jet + 0.25 * smooth_noise((18, 18), side, rng) < rng.uniform(0.4, 1)
        anatomy = np.where(flow, np.abs(rng.uniform(0.25, 0.6) + 0.15 * smooth_noise((14, 14), side, rng)), anatomy)
    shaded: Picture = anatomy * np.exp(gain)
    return shaded


def _another_sector(side: int, rng: Generator) -> Picture:
    across, down, depth, angle = coordinates(side)
    tilt = rng.normal(0, 0.06) * (rng.random() < 0.3)
    sector: Picture = (np.abs(angle - tilt) < rng.uniform(0.5, 0.82)) & (depth < rng.uniform(0.9, 1.06))
    if rng.random() < 0.25:  # a wider probe, or a zoom that cuts the apex off
        wide = np.abs(across - 0.5) < rng.uniform(0.03, 0.14) + down * rng.uniform(0.4, 0.7)
        sector = (sector | wide) & (depth < 1.03) & (down > rng.uniform(0, 0.08))
    return sector


def _regrade(picture: Picture, sector: Picture, rng: Generator) -> Picture:
    """Another reject level, dynamic range and gamma. Most machines show blood as black, and many saturate."""
    harsh = rng.random() < 0.6
    shares = (rng.uniform(0.03, 0.38), 1 - 0.12 * rng.random() ** 2) if harsh else (0, 0.998)
    ranked = np.sort(picture[::4, ::4][sector[::4, ::4]])
    black, white = ranked[(np.array(shares) * (len(ranked) - 1)).astype(int)].tolist()
    graded = np.clip((picture - black) / max(white - black, 1e-3), 0, 1) ** float(np.exp(rng.uniform(-0.4, 0.5)))
    floor = rng.uniform(0, 0.1) * (rng.random() < 0.5)
    pixels: Picture = ((floor + (1 - floor) * graded) * sector * rng.uniform(110, 255)).astype(np.uint8)
    return cv2.medianBlur(pixels, 3) if rng.random() < 0.25 else pixels
