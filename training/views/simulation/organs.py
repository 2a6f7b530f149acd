"""Scans with no heart in them, from which a model learns to say "unknown"."""

import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Floats, Picture
from edge_infer.training.views.simulation.geometry import ACROSS, ANGLE, DOWN, RANGE, noise
from edge_infer.training.views.simulation.tissue import Tissue
from edge_infer.training.views.simulation.ultrasound import scan


def scan_other_organ(rng: Generator) -> Picture:
    draw = (_lung, _fetal_head, _abdomen, _poor_contact)[rng.choice(4, p=(0.36, 0.26, 0.3, 0.08))]
    obstetric = draw is _fetal_head
    face = 0.0 if rng.random() < (0.2 if obstetric else 0.45) else rng.uniform(0.15, 0.7)
    picture = scan(draw(rng), rng, face)
    if rng.random() < (0.55 if obstetric else 0.25):  # zoomed in, or from a linear probe
        rows, columns = (np.array(picture.shape) * rng.uniform(0.03, 0.25, 2)).astype(int)
        picture = picture[rows // 2 : -rows, columns:-columns]
    return picture


def _body_wall(thickness: float, rng: Generator) -> Tissue:
    """Layers under the skin, over uneven soft tissue."""
    deep_db = rng.uniform(1, 5) * noise(8, 9, rng) + rng.uniform(1, 5) * noise(rng.uniform(15, 50), 16, rng)
    tissue = Tissue(rng.uniform(-24, -12) + deep_db, rng.uniform(60, 180))
    tissue.paint(thickness > DOWN, rng.uniform(-18, -6) + rng.uniform(3, 7) * noise(rng.uniform(25, 70), 7, rng))
    return tissue


def _oval(width: float, height: float, rng: Generator) -> tuple[Floats, Floats]:
    """Each pixel's place in an oval near the middle, along its two axes, with 1 on its rim."""
    x, y = ACROSS - rng.normal(0, 0.08), DOWN - rng.normal(0.53, 0.07)
    angle = rng.normal(0, 0.45)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    return (cos * x + sin * y) / width, (cos * y - sin * x) / height


def _lung(rng: Generator) -> Tissue:
    """The pleural line with its echoes (A-lines), comet tails (B-lines), and ribs. At times fluid or solid lung."""
    pleura = rng.uniform(0.08, 0.4)
    tissue = _body_wall(pleura, rng)
    depth = (RANGE if rng.random() < 0.4 else DOWN) + 0.012 * noise(2, 8, rng) + rng.normal(0, 0.12) * ACROSS
    lung_db = rng.uniform(-30, -12) - rng.uniform(0, 30) * (depth - pleura) + 2 * noise(14, 10, rng)
    for _ in range(rng.integers(0, 6)):
        lung_db += rng.uniform(5, 16) * np.exp(-np.square((ANGLE - rng.normal(0, 0.3)) / rng.uniform(0.02, 0.13)))
    tissue.paint(depth > pleura, lung_db)
    fading_db = rng.uniform(4, 16)
    for repeat in range(4):
        tissue.add_interface(depth > (repeat + 1) * pleura, 3 - fading_db * repeat, rng, int(rng.integers(1, 5)))
    if rng.random() < 0.35:
        pocket = (depth > pleura) & (depth < pleura + rng.uniform(0.1, 0.5) + 0.12 * noise(5, 7, rng))
        tissue.paint(pocket, rng.uniform(-45, -15) + rng.uniform(0, 6) * noise(25, 30, rng))
        tissue.add_interface(pocket, -4, rng, 2)
    if rng.random() < 0.6:
        ribs = (np.cos(ACROSS * rng.uniform(9, 22) + rng.uniform(0, 7)) > 0.5) & (np.abs(depth - 0.8 * pleura) < 0.03)
        tissue.paint(ribs, -8, absorption=rng.uniform(10, 40))
    return tissue


def _fetal_head(rng: Generator) -> Tissue:
    """A skull around a brain with a midline. Its ring is what could pass for a short axis."""
    tissue = _body_wall(rng.uniform(0.05, 0.25), rng)
    width = rng.uniform(0.14, 0.5)
    along, across = _oval(width, width * rng.uniform(0.7, 1.2), rng)
    radius = np.hypot(along, across) + 0.015 * noise(6, 8, rng)
    tissue.paint(noise(3, 4, rng) > 0, rng.uniform(-18, -8) + noise(40, 50, rng))  # the placenta and the womb
    tissue.paint((radius < 1.5) & (noise(4, 5, rng) > rng.uniform(-0.8, 1)), -45, absorption=0)
    brain_db = rng.uniform(-36, -12) + rng.uniform(2, 5) * noise(rng.uniform(10, 28), 18, rng)
    tissue.paint(radius < 1.1, brain_db)
    tissue.add_interface(across > 0, rng.uniform(-16, -3), rng, where=radius < 0.95)
    tissue.add_interface((noise(9, 9, rng) > 0.6) & (radius < 0.8), rng.uniform(-20, -6), rng)
    sutures = noise(10, 12, rng) > 1.2
    tissue.add_interface(radius < 1, rng.uniform(-3, 10), rng, int(rng.integers(2, 6)), where=~sutures)
    return tissue


def _abdomen(rng: Generator) -> Tissue:
    """Solid organs and bowel, with a kidney, or a pocket of fluid such as the bladder."""
    tissue = _body_wall(rng.uniform(0.05, 0.2), rng)
    organ = (DOWN > 0.1) & (noise(3, 3, rng) + rng.uniform(0, 2.5) > 2.5 * DOWN)
    tissue.paint_organ(organ, rng.uniform(-22, -10), rng)
    along, across = _oval(rng.uniform(0.1, 0.35), rng.uniform(0.07, 0.2), rng)
    radius = np.hypot(along, across) + 0.08 * noise(7, 9, rng)
    kind = rng.random()
    if kind < 0.35:
        tissue.paint_organ(radius < 1, rng.uniform(-28, -18), rng)
        tissue.paint(radius < 0.55, -8 + 5 * noise(25, 30, rng))
    elif kind < 0.65:
        tissue.paint(radius < 1, -48, absorption=0)
    return tissue


def _poor_contact(rng: Generator) -> Tissue:
    """Rings near the probe, and then little but noise."""
    rings_db = rng.uniform(0, 8) * np.cos(RANGE * rng.uniform(40, 150))
    return Tissue(rings_db - rng.uniform(40, 250) * RANGE + 3 * noise(10, 10, rng), 150)
