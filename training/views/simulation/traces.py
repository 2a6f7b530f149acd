"""M-mode and spectral Doppler displays, which show time across the screen and so are no view."""

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Floats, Picture
from edge_infer.training.views.simulation.geometry import resized

_ROWS, _COLUMNS = 128, 256


def trace_display(sector: Picture, rng: Generator) -> Picture:
    """A strip, most often under a small copy of the sector (H, W) that it was taken from."""
    levels = _m_mode(sector, rng) if rng.random() < 0.55 else _spectrum(rng)
    strip = (255 * np.clip(levels, 0, 1)).astype(np.uint8)
    if rng.random() < 0.3:
        return strip
    height = int(rng.integers(45, 125))
    small = cv2.resize(sector, (round(1.3 * height), height), interpolation=cv2.INTER_AREA)
    left = int((_COLUMNS - small.shape[1]) * np.clip(rng.normal(0.5, 0.15), 0, 1))
    above = np.pad(small, ((0, int(rng.integers(0, 14))), (left, _COLUMNS - small.shape[1] - left)))
    return np.vstack([above, strip])


def _phase(rng: Generator) -> Floats:
    """Each column's place in its heartbeat, from 0 to 1."""
    return np.asarray((np.linspace(0, rng.uniform(1.5, 7), _COLUMNS) + rng.random()) % 1)


def _grain(rng: Generator) -> Floats:
    cells = rng.standard_normal((int(rng.integers(50, _ROWS)), int(rng.integers(20, _COLUMNS))), np.float32)
    return np.asarray(np.exp(rng.uniform(0.03, 0.4) * resized(cells, (_COLUMNS, _ROWS))))


def _m_mode(sector: Picture, rng: Generator) -> Floats:
    """One beam through the heart, with each depth moving in its own way."""
    beat = np.sin(np.pi * _phase(rng)) ** rng.uniform(1.5, 5)
    reach = resized(rng.normal(0, rng.uniform(0.01, 0.08), (int(rng.integers(1, 8)), 1)), (1, _ROWS))
    depth = (np.linspace(0, rng.uniform(0.7, 1), _ROWS)[:, None] + reach * beat) * len(sector)
    beam = sector[:, int(sector.shape[1] * rng.uniform(0.44, 0.56))] / 255
    return np.asarray(np.interp(depth, np.arange(len(beam)), beam) * _grain(rng))


def _spectrum(rng: Generator) -> Floats:
    """Jets above and below a baseline, filled as by continuous wave or hollow as by pulsed wave."""
    phase, velocity = _phase(rng), rng.uniform(0.15, 0.85) - np.linspace(0, 1, _ROWS)[:, None]
    levels = rng.uniform(0.02, 0.2) + rng.uniform(0, 0.7) * np.exp(-np.square(velocity / rng.uniform(0.005, 0.06)))
    for _ in range(rng.integers(1, 4)):
        jet = np.exp(-np.square((phase - rng.uniform(0.15, 0.85)) / rng.uniform(0.05, 0.25))) + 1e-3
        share = velocity / (jet * rng.choice([-1, 1]) * rng.uniform(0.15, 0.7))
        filling = rng.uniform(0.1, 1)
        levels = levels + ((share > 0) & (share < 1)) * rng.uniform(0.4, 0.9) * (filling + (1 - filling) * share)
    return np.asarray(levels * _grain(rng))
