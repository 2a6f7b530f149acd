"""Redraws a scan as another scanner might have shown it.

A model trained on one machine's pictures learns that machine, and rejects every other. So each frame
gets another geometry, texture, grey map and screen, and then goes through the runtime's own preprocessing.
"""

import string

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Picture
from edge_infer.preprocess import prepare
from edge_infer.sources import Frame
from edge_infer.training.recipe import Recipe


def renditions(frame: Frame, recipe: Recipe, redrawn: int, rng: Generator) -> list[Picture]:
    """The backbone's input for a frame as it is, and then as `redrawn` other scanners might show it."""
    inputs = [prepare(frame.image, recipe.size_px, frame.region).pixels]
    if recipe.scanner_augmentation:
        scan = working_copy(frame, recipe.size_px)
        inputs += [as_another_scanner(scan, recipe.size_px, rng) for _ in range(redrawn)]
    return inputs


def as_another_scanner(scan: Picture, size_px: int, rng: Generator) -> Picture:
    """The backbone's input (size, size) for a random redrawing of `scan`, which `working_copy` made."""
    picture = _reframe(scan.astype(np.float32) / 255, rng)
    inside = picture > 0.004
    picture = _regrade(_retexture(picture, rng), rng) * inside
    screen = _put_on_screen(np.clip(picture * 255, 0, 255).astype(np.uint8), rng)
    return prepare(screen, size_px).pixels


def working_copy(frame: Frame, size_px: int) -> Picture:
    """A frame's scan as a square with room to zoom into."""
    return prepare(frame.image, round(1.4 * size_px), frame.region).pixels


def _reframe(scan: Picture, rng: Generator) -> Picture:
    """Another probe angle, depth and sector width."""
    side = len(scan)
    apex = (side / 2, 0.0)
    move = cv2.getRotationMatrix2D(apex, rng.normal(0, 5), rng.uniform(0.92, 1.2))
    move[0] *= (stretch := rng.uniform(0.88, 1.12))
    move[:, 2] += side * np.array([(1 - stretch) / 2 + rng.normal(0, 0.02), rng.uniform(-0.06, 0.02)])
    moved: Picture = cv2.warpAffine(scan, move, (side, side))
    if rng.random() < 0.6:
        half_angle = rng.uniform(30, 48)
        radius = round(side * rng.uniform(0.9, 1.05))
        sector = np.zeros_like(scan)
        cv2.ellipse(sector, (side // 2, 0), (radius, radius), 90, -half_angle, half_angle, 1.0, -1)
        moved *= sector
    return moved


def _retexture(scan: Picture, rng: Generator) -> Picture:
    """Another beam width, speckle filter, edge enhancement and noise floor."""
    side = len(scan)
    unit = side / 224
    if rng.random() < 0.3:
        scan = cv2.medianBlur(scan, int(rng.choice([3, 5])))
    if rng.random() < 0.5:
        scan = cv2.GaussianBlur(scan, (0, 0), unit * rng.uniform(0.4, 1.8), None, unit * rng.uniform(0.4, 1.2))
    if rng.random() < 0.5:
        scan = scan + rng.uniform(0.3, 1.5) * (scan - cv2.GaussianBlur(scan, (0, 0), unit * rng.uniform(1.5, 5)))
    if rng.random() < 0.4:
        grain = (int(rng.integers(side // 2, side)), int(rng.integers(side // 4, side)))
        scan = scan * (1 + rng.uniform(0.03, 0.2) * _smooth_noise(grain, side, rng))
    return scan


def _regrade(scan: Picture, rng: Generator) -> Picture:
    """Another gain by depth, reject level, gamma and overall gain."""
    side = len(scan)
    scan = scan * np.exp(rng.uniform(0, 0.3) * _smooth_noise((5, 3), side, rng))
    if rng.random() < 0.3:  # ribs and lung shade the sides
        across = np.linspace(-1, 1, side, dtype=np.float32) - rng.normal(0, 0.1)
        scan = scan * np.exp(-((across / rng.uniform(0.55, 1.1)) ** 4))
    if rng.random() < 0.6:  # most machines show blood as black
        lit = scan[::4, ::4][scan[::4, ::4] > 0.02]
        scan = scan - (float(np.quantile(lit, rng.uniform(0, 0.35))) if lit.size else 0)
    scan = np.maximum(scan, 0) / max(float(scan.max()), 1e-3)
    graded: Picture = scan ** float(np.exp(rng.uniform(-0.45, 0.5))) * float(np.exp(rng.uniform(-0.7, 0.6)))
    return graded


def _smooth_noise(cells: tuple[int, int], side: int, rng: Generator) -> Picture:
    noise: Picture = cv2.resize(rng.standard_normal(cells, np.float32), (side, side))
    return noise


def _put_on_screen(scan: Picture, rng: Generator) -> Picture:
    """Another size and aspect, with margins, lettering, a trace, a grey bar and compression."""
    height = round(len(scan) * rng.uniform(0.6, 1.3))
    width = round(height * rng.uniform(0.95, 1.4))
    top, bottom, left, right = (rng.uniform(0, 0.2, 4) * height).astype(int).tolist()
    screen = np.pad(cv2.resize(scan, (width, height)), ((top, bottom), (left, right)))
    if rng.random() < 0.7:
        _draw_graphics(screen, rng)
    if rng.random() < 0.3:
        screen = np.maximum(screen, int(rng.integers(1, 20)))
    if rng.random() < 0.4:
        _, packed = cv2.imencode(".jpg", screen, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 95))])
        return np.asarray(cv2.imdecode(packed, cv2.IMREAD_GRAYSCALE))
    return screen


def _draw_graphics(screen: Picture, rng: Generator) -> None:
    height, width = screen.shape
    ink = int(rng.integers(120, 256))

    def point(x: float, y: float) -> tuple[int, int]:
        return round(x * width), round(y * height)

    for _ in range(rng.integers(0, 7)):
        text = "".join(rng.choice(list(string.ascii_uppercase + string.digits), rng.integers(1, 8)))
        corner = point(rng.choice([0, 0.7]) + rng.uniform(0, 0.2), rng.uniform(0.03, 1))
        cv2.putText(screen, text, corner, cv2.FONT_HERSHEY_SIMPLEX, height * rng.uniform(0.0007, 0.0015), ink)
    if rng.random() < 0.5:  # the probe's orientation mark
        cv2.circle(screen, point(rng.uniform(0.52, 0.65), rng.uniform(0.02, 0.2)), height // 55, ink, -1)
    if rng.random() < 0.5:  # depth marks
        start, end = np.array([[rng.uniform(0.5, 0.95), 0.08], [rng.uniform(0.85, 0.98), 0.75]])
        for x, y in np.linspace(start, end, rng.integers(6, 18)):
            cv2.circle(screen, point(x, y), max(1, height // 250), ink, -1)
    if rng.random() < 0.4:  # an ECG trace
        level = rng.uniform(0.8, 0.97)
        trace = [point(x, level - 0.06 * rng.random() ** 8) for x in np.linspace(0.02, rng.uniform(0.3, 1), 50)]
        cv2.polylines(screen, [np.array(trace, np.int32)], False, ink)
    if rng.random() < 0.4:
        x, y = point(rng.uniform(0.85, 0.96), rng.uniform(0.05, 0.25))
        bar = screen[y : y + height // 3, x : x + width // 50]
        bar[:] = np.linspace(255, 0, len(bar))[:, None]
