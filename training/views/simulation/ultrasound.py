"""Draws tissue as a scanner would: beam by beam, then compressed to grey and laid out as a sector."""

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Floats, Picture
from edge_infer.training.views.simulation.geometry import COLUMNS, ROWS, resized
from edge_infer.training.views.simulation.tissue import Tissue

SAMPLES, BEAMS = 192, 128
PICTURE_PX = 192  # high. Its width follows from the sector.
_DEPTHS = np.linspace(0, 1, SAMPLES, dtype=np.float32)[:, None]
_NEPERS_PER_DB = float(np.log(10) / 10)


def scan(tissue: Tissue, rng: Generator, face: float = 0) -> Picture:
    """A grey sector. `face` is a curved probe's radius in depth settings, and 0 for a cardiac probe."""
    half_angle = rng.uniform(0.55, 0.8) / (1 + face)
    angles = np.linspace(-half_angle, half_angle, BEAMS, dtype=np.float32)
    ranges = face + _DEPTHS
    at = (ROWS * ranges * np.sin(angles) + COLUMNS // 2, ROWS * (ranges * np.cos(angles) - face))
    echo_db, absorption = (
        np.asarray(cv2.remap(part, *at, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE), np.float32)
        for part in (tissue.echo_db, tissue.absorption)
    )
    echo_db += rng.uniform(1.5, 5.5) * _noise(rng.uniform(45, 120), rng.uniform(20, 60), rng)  # tissue's own grain
    power = _power(echo_db - _losses_db(absorption, tissue.depth_mm, rng))
    power = _through_the_beam(power, rng) * _speckle(rng)
    return _lay_out(_compress(power, rng), half_angle, face)


def _power(db: Floats) -> Floats:
    return np.asarray(np.exp(_NEPERS_PER_DB * db))


def _noise(depths: float, beams: float, rng: Generator) -> Floats:
    cells = rng.standard_normal((int(depths), int(beams)), np.float32)
    return resized(cells, (BEAMS, SAMPLES), cv2.INTER_CUBIC)


def _losses_db(absorption: Floats, depth_mm: float, rng: Generator) -> Floats:
    """Attenuation less the gain that makes up for it, drop-outs, and the shadows of ribs and lung."""
    attenuation = absorption.cumsum(axis=0) * (rng.uniform(0.03, 0.22) * depth_mm / SAMPLES)
    losses = attenuation - attenuation.mean(axis=1, keepdims=True)
    losses += rng.normal(0, 6) * (_DEPTHS - 0.5) + rng.uniform(0, 4) * _noise(5, 6, rng)
    losses += rng.uniform(0, 2.5) * _noise(2, 12, rng)
    losses += rng.uniform(0, 12) * np.exp(-_DEPTHS * depth_mm / 35)  # harmonics take some depth to build up
    for side in (np.linspace(0, 1, BEAMS, dtype=np.float32), np.linspace(1, 0, BEAMS, dtype=np.float32)):
        losses += 25 * rng.random() ** 2 * np.exp(-np.square(side / rng.uniform(0.08, 0.33)))
    return np.asarray(losses)


def _through_the_beam(power: Floats, rng: Generator) -> Floats:
    """A beam is wider than a pulse is long. Side lobes smear bright echoes, and the chest wall reverberates."""
    quality = rng.random()
    main_lobe = cv2.GaussianBlur(power, (0, 0), rng.uniform(0.4, 1.1) + (1 - quality), None, rng.uniform(0.3, 0.8))
    width = (int(rng.integers(7, 30)), int(rng.integers(2, 9)))
    side_lobes = cv2.blur(cv2.blur(power, width), width)
    near_field_db = rng.uniform(-20, 3) - _DEPTHS * rng.uniform(50, 160)
    haze_db = rng.uniform(-36, -24) - 12 * quality + rng.uniform(-6, 8) * _DEPTHS
    clutter = side_lobes * 10 ** rng.uniform(-1 - quality, -0.5 - quality) + _power(near_field_db) + _power(haze_db)
    streaks_db = rng.uniform(0.5, 2.3) * _noise(rng.uniform(30, 100), rng.uniform(6, 16), rng)
    return np.asarray(main_lobe + clutter * _power(streaks_db))


def _speckle(rng: Generator) -> Floats:
    """The power of a random phasor, made milder as by compounding."""
    cells = (rng.uniform(120, 192), rng.uniform(45, 128))
    real, imaginary = _noise(*cells, rng), _noise(*cells, rng)
    return np.asarray((real**2 + imaginary**2) / 2 + rng.uniform(0.2, 1.1))


def _compress(power: Floats, rng: Generator) -> Floats:
    """Logarithmic compression to levels from 0 to 1, after smoothing or edge enhancement."""
    db = np.log(power) / _NEPERS_PER_DB
    db += rng.uniform(-0.4, 0.6) * (cv2.GaussianBlur(db, (0, 0), rng.uniform(0.8, 2.5)) - db)
    by_depth_db = cv2.blur(np.log(power.mean(axis=1, keepdims=True)) / _NEPERS_PER_DB, (1, SAMPLES // 3))
    db -= rng.uniform(0, 0.6) * by_depth_db  # the sonographer evens out the gain
    dark_db, bright_db = np.quantile(db[::4, ::4], (0.08, 0.99)).tolist()
    black_db, white_db = dark_db + rng.uniform(-8, 5), bright_db + rng.uniform(-3, 4)
    levels = np.clip((db - black_db) / max(white_db - black_db, 18), 0, 1)
    return np.asarray(levels ** rng.uniform(1, 2))


def _lay_out(levels: Floats, half_angle: float, face: float) -> Picture:
    top, half_width = face * np.cos(half_angle), (1 + face) * np.sin(half_angle)
    pixel = float(1 + face - top) / PICTURE_PX
    down = np.arange(top, 1 + face, pixel, dtype=np.float32)[:, None]
    across = np.arange(-half_width, half_width, pixel, dtype=np.float32)
    beam = (np.arctan2(across, down) / half_angle + 1) * ((BEAMS - 1) / 2)
    sample = (np.sqrt(across**2 + down**2) - face) * (SAMPLES - 1)
    # No scanner shows the inside of its sector as quite the black of its screen.
    grey = (3 + 252 * levels).astype(np.uint8)
    return cv2.remap(grey, beam, sample, cv2.INTER_LINEAR)
