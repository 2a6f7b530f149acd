"""Finds the scan on a scanner's screen, among text, banners, traces and colour bars."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, cast

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import UsageError
from edge_infer.resize import Grey, sample

# The search runs on a grid of this many points a side, so its cost does not depend on the frame's size.
GRID = 160
_NEIGHBOURS = np.ones((3, 3), np.uint8)
_RUN = np.ones((1, 4), np.uint8)
_NARROWEST_TISSUE = np.ones((7, 7), np.uint8)
_DARKEST_LEVELS = 48  # a screen's background lies below this grey level
_NOISE_LEVELS = 4  # compression lifts a flat background by up to this much
_GRABBER_NOISE_LEVELS = 5
_NEAR_BLACK_LEVELS = 16
_SATURATED_LEVEL = 225  # above it, tissue is flat too
_INK_LEVELS = 80  # lettering stands at least this far above the background
_SMALLEST_SCAN = 0.02  # share of the searched area
_SMALLEST_WALL = 0.2  # share of the largest piece
_SMALLEST_PIECE = 0.03  # likewise
_LONGEST_ASPECT = 4.5  # longer pieces are banners and bars

Cropped = TypeVar("Cropped", bound=Grey)


class Box(NamedTuple):
    """A rectangle in pixels. `right` and `bottom` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @staticmethod
    def from_crop(crop: Sequence[int]) -> "Box":
        whole = len(crop) == 4 and all(isinstance(value, int | np.integer) for value in crop)
        if not whole or min(crop[:2]) < 0 or min(crop[2:]) < 1:
            raise UsageError(f"the crop is {crop}; expected x, y, width and height in pixels, such as 120,60,400,380")
        x, y, width, height = map(int, crop)
        return Box(x, y, x + width, y + height)

    def crop(self, image: Cropped) -> Cropped:
        return cast(Cropped, image[self.top : self.bottom, self.left : self.right])


@dataclass(frozen=True)
class ScanArea:
    """Where the scan is. With no scan in sight, `box` is all that was searched and `outline` is None."""

    box: Box
    outline: Picture | None  # (points, 2) int32: x and y of the convex outline, in the frame's pixels

    def mask(self, size_px: int) -> Picture:
        """255 inside the outline and 0 beside it, with the box squashed to (size, size)."""
        if self.outline is None:
            return np.full((size_px, size_px), 255, np.uint8)
        left, top, right, bottom = self.box
        sixteenths = (self.outline - (left, top)) * (16 * size_px / (right - left), 16 * size_px / (bottom - top))
        inside = np.zeros((size_px, size_px), np.uint8)
        return cv2.fillConvexPoly(inside, sixteenths.astype(np.int32), 255, shift=4)


def find_scan_area(image: Grey, region: Box | None = None) -> ScanArea:
    """Locate the tissue in a grey frame (H, W), looking only inside `region` if one is given."""
    searched = region or Box(0, 0, image.shape[1], image.shape[0])
    window = searched.crop(image)
    # Sampling, where averaging would smear lettering into something that looks like tissue.
    grid = sample(window, GRID)
    hull = _hull_of_scan(_tissue_mask(grid))
    if hull is None:
        return ScanArea(searched, None)
    scale = np.array([window.shape[1], window.shape[0]]) / GRID
    origin = np.array([searched.left, searched.top])
    left, top = (np.floor(hull.min(axis=0) * scale) + origin).astype(int).tolist()
    right, bottom = (np.ceil((hull.max(axis=0) + 1) * scale) + origin).astype(int).tolist()
    box = Box(left, top, min(right, searched.right), min(bottom, searched.bottom))
    return ScanArea(box, ((hull + 0.5) * scale + origin).astype(np.int32))


def _tissue_mask(grid: Picture) -> Picture:
    """1 where the grid is lit, textured and wide: neither lettering, a line nor a flat panel."""
    darkest, brightest = cv2.erode(grid, _NEIGHBOURS), cv2.dilate(grid, _NEIGHBOURS)
    flat = darkest == brightest
    background = _background_level(grid, flat)
    floor = background + _NOISE_LEVELS
    panel = flat & (grid > background + _NEAR_BLACK_LEVELS) & (grid < _SATURATED_LEVEL)
    # A frame grabber's noise leaves nothing flat, but a panel still shows as one level along the screen's edge.
    for level in _panel_levels(grid, background):
        panel |= (darkest >= level - _GRABBER_NOISE_LEVELS) & (brightest <= min(255, level + _GRABBER_NOISE_LEVELS))
    # Widened, a panel swallows the lettering that is written on it.
    lit = (grid > floor) & ~cv2.dilate(cv2.erode(panel.view(np.uint8), _RUN), _NARROWEST_TISSUE).view(bool)
    ink = (darkest <= floor) & (brightest > background + _INK_LEVELS)
    solid = cv2.medianBlur((lit & ~ink).view(np.uint8), 5)
    core = cv2.morphologyEx(solid, cv2.MORPH_OPEN, _NARROWEST_TISSUE)
    # Opening blunts the sector's apex and corners, so grow back into what was lit.
    mask: Picture = cv2.dilate(core, _NARROWEST_TISSUE) & cv2.medianBlur(lit.view(np.uint8), 3)
    return mask


def _background_level(grid: Picture, flat: Picture) -> int:
    """The darkest grey level that covers a fair area, or 0 for a scan that fills the frame."""
    common = np.flatnonzero(cv2.calcHist([grid], [0], None, [256], [0, 256])[:_DARKEST_LEVELS] > 0.06 * grid.size)
    black = int(common[0]) if len(common) else 0
    # A recorder's bars can be blacker than the screen that lies between them.
    flats = cv2.calcHist([grid], [0], flat.view(np.uint8), [256], [0, 256])
    wide = np.flatnonzero(flats[black : black + _NEAR_BLACK_LEVELS + 1] > 0.12 * grid.size)
    return black + (int(wide[-1]) if len(wide) else 0)


def _panel_levels(grid: Picture, background: int) -> set[int]:
    edges = np.sort([grid[1], grid[-2], grid[:, 1], grid[:, -2]])
    quartiles = edges[:, [GRID // 4, GRID // 2, 3 * GRID // 4]].tolist()
    return {
        level
        for low, level, high in quartiles
        if high - low <= _NOISE_LEVELS and level > background + _NEAR_BLACK_LEVELS
    }


def _hull_of_scan(mask: Picture) -> Picture | None:
    """The convex outline (points, 2) of the large pieces and of those in line with them."""
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    pieces = []
    for contour in contours:
        left, top, width, height = cv2.boundingRect(contour)
        banner = (top == 0 or top + height == GRID) and height < 0.15 * GRID and width > 1.5 * height
        if not banner and max(width, height) <= _LONGEST_ASPECT * min(width, height):
            pieces.append((cv2.contourArea(contour), left, left + width, contour))
    if not pieces:
        return None
    largest = max(piece[0] for piece in pieces)
    if largest < _SMALLEST_SCAN * mask.size:
        return None
    # Blood is black, so the walls of one heart can come apart. Small pieces count only above or below them.
    walls = [(left, right) for area, left, right, _ in pieces if area >= _SMALLEST_WALL * largest]
    start, end = min(left for left, _ in walls), max(right for _, right in walls)
    kept = [
        contour
        for area, left, right, contour in pieces
        if area >= _SMALLEST_PIECE * largest and start <= (left + right) / 2 <= end
    ]
    return cv2.convexHull(np.concatenate(kept)).reshape(-1, 2)
