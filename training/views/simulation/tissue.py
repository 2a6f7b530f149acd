"""What a slice holds, as ultrasound meets it: how strongly each place echoes, and how much it absorbs."""

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Flags, Floats
from edge_infer.training.views.simulation.geometry import ANGLE, noise, outline

_BEAM_X, _BEAM_Y = np.sin(ANGLE), np.cos(ANGLE)


class Tissue:
    """Echoes are in dB, with 0 for a bright interface. Absorption is 1 in soft tissue and 0 in blood."""

    def __init__(self, echo_db: Floats, depth_mm: float) -> None:
        self.echo_db, self.depth_mm = echo_db.astype(np.float32), depth_mm
        self.absorption = np.ones_like(self.echo_db)

    def paint(self, where: Flags, echo_db: Floats | float, absorption: float = 1) -> None:
        np.copyto(self.echo_db, echo_db, where=where)
        self.absorption[where] = absorption

    def paint_organ(self, where: Flags, echo_db: float, rng: Generator) -> None:
        """An even, solid organ in a capsule, crossed by a few small vessels."""
        self.paint(where, echo_db + rng.uniform(0.5, 2) * noise(40, 50, rng))
        vessels = where & (noise(16, 20, rng) > rng.uniform(1.8, 2.8))
        self.paint(vessels, echo_db - 22, absorption=0)
        self.add_interface(where & ~vessels, echo_db + rng.uniform(3, 14), rng)

    def add_interface(
        self, region: Flags, echo_db: Floats | float, rng: Generator, thickness_px: int = 1, where: Flags | bool = True
    ) -> None:
        """The edge of a region, which is brightest where the beam meets it squarely."""
        edge = cv2.dilate(outline(region).view(np.uint8), np.ones((thickness_px, thickness_px), np.uint8)) > 0
        slant_db = rng.uniform(6, 20) * (facing(region, 2) - 1)
        self._brighten(edge & where, echo_db + slant_db + rng.uniform(1.5, 4.5) * noise(12, 16, rng))

    def add_membrane(self, where: Flags, echo_db: float, rng: Generator) -> None:
        if rng.random() < 0.3:  # thickened by age or disease
            where = cv2.dilate(where.view(np.uint8), np.ones((2, 2), np.uint8)) > 0
        self._brighten(where, echo_db + rng.uniform(3, 7) * noise(18, 24, rng))

    def _brighten(self, where: Flags, echo_db: Floats) -> None:
        np.maximum(self.echo_db, echo_db, out=self.echo_db, where=where)


def facing(region: Flags, reach_px: int) -> Floats:
    """Near a region's edge: 1 where the edge lies across the beam, and 0 where it lies along it."""
    width = (2 * reach_px + 1,) * 2
    soft = cv2.blur(cv2.blur(region.astype(np.float32), width), width)
    dx, dy = cv2.Sobel(soft, -1, 1, 0), cv2.Sobel(soft, -1, 0, 1)
    return np.asarray(((dx * _BEAM_X + dy * _BEAM_Y) ** 2 + 5e-7) / (dx**2 + dy**2 + 1e-6))
