"""Vectors, and the slice of space that a probe sees. Lengths are in mm."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias, cast

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Flags, Floats

Vector: TypeAlias = Floats  # (3,)

# A slice is a grid of square pixels, as deep as the depth setting, with the probe at the middle of its top edge.
ROWS, COLUMNS = 144, 208
DOWN, ACROSS = np.mgrid[:ROWS, -COLUMNS // 2 : COLUMNS // 2].astype(np.float32) / ROWS  # in depth settings
RANGE = np.hypot(ACROSS, DOWN)
ANGLE = np.arctan2(ACROSS, DOWN)


def unit(vector: Vector) -> Vector:
    return np.asarray(vector / np.sqrt(vector @ vector))


def perpendicular(vector: Vector, axis: Vector) -> Vector:
    """The direction of the part of `vector` that is at right angles to the unit vector `axis`."""
    return unit(vector - (vector @ axis) * axis)


def turned(start: Vector, towards: Vector, degrees: float) -> Vector:
    """The unit vector `start`, turned in the plane that it shares with `towards`."""
    angle = np.radians(degrees)
    return np.asarray(np.cos(angle) * start + np.sin(angle) * perpendicular(towards, start))


def between(start: Vector, end: Vector, share: float) -> Vector:
    return start + share * (end - start)


def resized(values: Floats, size: tuple[int, int], interpolation: int = cv2.INTER_LINEAR) -> Floats:
    return cast(Floats, cv2.resize(values, size, interpolation=interpolation))


def noise(rows: float, columns: float, rng: Generator) -> Floats:
    """Smooth noise over a slice, with unit variance and about that many cells."""
    cells = rng.standard_normal((int(rows), int(columns)), np.float32)
    return resized(cells, (COLUMNS, ROWS), cv2.INTER_CUBIC)


def distance_px(mask: Flags) -> Floats:
    """How far each pixel lies from the mask."""
    return np.minimum(cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 3), COLUMNS)


def outline(regions: Flags | Floats) -> Flags:
    """The pixels on either side of a change in value."""
    edges = cv2.morphologyEx(regions.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    return np.asarray(edges > 0)


@dataclass(frozen=True)
class Slice:
    """A plane, and the place on it that each pixel shows. Bending `x` and `y` deforms the anatomy."""

    probe: Vector
    down: Vector
    right: Vector
    depth_mm: float
    x: Floats  # (ROWS, COLUMNS), to the right of the probe
    y: Floats  # and below it

    @property
    def pixel_mm(self) -> float:
        return self.depth_mm / ROWS

    @cached_property
    def axes(self) -> Floats:
        """Rows that point right, down and out of the plane."""
        return np.stack([self.right, self.down, np.cross(self.right, self.down)])

    def locate(self, point: Vector) -> list[float]:
        """A point's x and y, and its height above the plane."""
        place: list[float] = (self.axes @ (point - self.probe)).tolist()
        return place

    def height(self, origin: Vector, direction: Vector) -> Floats:
        """How far each pixel lies from `origin`, along `direction`."""
        right, down, _ = (self.axes @ direction).tolist()
        return np.asarray(right * self.x + down * self.y + float((self.probe - origin) @ direction))

    def tube(self, path: list[Vector], radius_mm: float) -> Flags:
        """The pixels within a radius of a line through the points of `path`."""
        inside = np.zeros(self.x.shape, bool)
        for (x0, y0, z0), (x1, y1, z1) in pairwise(map(self.locate, path)):
            if min(z0, z1) > radius_mm or max(z0, z1) < -radius_mm:
                continue
            x, y = self.x - x0, self.y - y0
            dx, dy, dz = x1 - x0, y1 - y0, z1 - z0
            share = np.clip((x * dx + y * dy - z0 * dz) / (dx**2 + dy**2 + dz**2), 0, 1)
            inside |= (x - share * dx) ** 2 + (y - share * dy) ** 2 + (z0 + share * dz) ** 2 < radius_mm**2
        return inside
