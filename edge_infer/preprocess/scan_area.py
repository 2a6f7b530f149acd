"""Finds the scan on a scanner's screen, among text, banners, traces and colour bars."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.preprocess.layout import are_thumbnails, find_panes, is_plainly_one, is_whole_sector
from edge_infer.preprocess.noise import without_noise
from edge_infer.preprocess.resize import sample
from edge_infer.sources import Box, Frame
from edge_infer.sources.frame import Grey

Rejection = Literal["blank", "several_scans"]

_SMALLEST_SCAN = 0.02  # share of the searched area
_SMALLEST_WALL = 0.2  # share of the largest piece
_SMALLEST_PIECE = 0.03  # likewise
_LIVE_SCAN_ENDS = 0.6  # share of the searched height, or lower
_LONGEST_ASPECT = 4.5  # longer pieces are banners and bars


@dataclass(frozen=True)
class ScanArea:
    """Where the scan is. With no scan in sight, `box` is all that was searched and `outline` is None."""

    box: Box
    outline: Picture | None  # (points, 2) int32: x and y of the convex outline, in the frame's pixels
    rejection: Rejection | None = None  # why no view may be named, whatever the scan shows

    def mask(self, size_px: int) -> Picture:
        """255 inside the outline and 0 beside it, with the box squashed to (size, size)."""
        if self.outline is None:
            return np.full((size_px, size_px), 255, np.uint8)
        left, top, right, bottom = self.box
        sixteenths = (self.outline - (left, top)) * (16 * size_px / (right - left), 16 * size_px / (bottom - top))
        inside = np.zeros((size_px, size_px), np.uint8)
        return cv2.fillConvexPoly(inside, sixteenths.astype(np.int32), 255, shift=4)


def locate_scan(frame: Frame) -> ScanArea:
    """As `find_scan_area`, with what the frame's file says about its scans."""
    areas = [find_scan_area(frame.image, region) for region in (frame.region, *frame.other_regions)]
    scans = [area for area in areas if area.outline is not None]
    if len(scans) > 1:
        return replace(scans[0], rejection="several_scans")
    return scans[0] if scans else areas[0]


def find_scan_area(image: Grey, region: Box | None = None) -> ScanArea:
    """Locate the tissue in a grey frame (H, W), looking only inside `region` if one is given."""
    from edge_infer.kernels.tissue_mask import GRID, find_tissue  # numba, which X-rays and tables do not need

    searched = region or Box(0, 0, image.shape[1], image.shape[0])
    window = searched.crop(image)
    # A grid costs the same for any frame. Averaging would smear lettering into something that looks like tissue.
    grid = without_noise(sample(window, GRID))
    masks = find_tissue(grid)
    if not (pieces := pieces_of_scan(masks.tissue)):
        return ScanArea(searched, None)
    hull = cv2.convexHull(np.concatenate(pieces)).reshape(-1, 2)
    across, down = window.shape[1] / GRID, window.shape[0] / GRID
    x, y, width, height = cv2.boundingRect(hull)
    box = Box(
        searched.left + math.floor(x * across),
        searched.top + math.floor(y * down),
        min(searched.left + math.ceil((x + width) * across), searched.right),
        min(searched.top + math.ceil((y + height) * down), searched.bottom),
    )
    outline = ((hull + 0.5) * (across, down) + (searched.left, searched.top)).astype(np.int32)
    return ScanArea(box, outline, _judge_layout(pieces, hull, masks.lit, (across, down)))


def _judge_layout(
    pieces: Sequence[Picture], hull: Picture, lit: Picture, point_px: tuple[float, float]
) -> Rejection | None:
    if are_thumbnails(pieces, len(lit), point_px):
        return "blank"
    aspect = point_px[0] / point_px[1]
    if is_plainly_one(hull, len(lit), aspect):  # as is usual, and halves the search's time
        return None
    # The tissue mask leaves out the thin walls that join one heart's parts, and much of a dim second scan.
    silhouette = np.zeros_like(lit)
    for contours in (pieces, pieces_of_scan(lit)):
        cv2.drawContours(silhouette, contours, -1, 1, cv2.FILLED)
    return "several_scans" if len(find_panes(silhouette, aspect)) > 1 else None


class _Piece(NamedTuple):
    contour: Picture
    area: float
    box: Box


def pieces_of_scan(mask: Picture) -> Sequence[Picture]:
    """The contours of a tissue mask's large pieces, and of those in line with them."""
    contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    pieces = []
    for contour in contours:
        area = cv2.contourArea(contour)
        if area < _SMALLEST_PIECE * _SMALLEST_SCAN * mask.size:  # a speck, of which there can be hundreds
            continue
        left, top, width, height = cv2.boundingRect(contour)
        banner = (top == 0 or top + height == len(mask)) and height < 0.15 * len(mask) and width > 1.5 * height
        if not banner and max(width, height) <= _LONGEST_ASPECT * min(width, height):
            pieces.append(_Piece(contour, area, Box(left, top, left + width, top + height)))
    largest = max(pieces, key=lambda piece: piece.area, default=None)
    if not largest or largest.area < _SMALLEST_SCAN * mask.size:
        return []
    # Blood is black, so the walls of one heart can come apart. Small pieces count only above or below them.
    wall_area = _SMALLEST_WALL * largest.area
    walls = [piece.box for piece in pieces if piece.area >= wall_area]
    start, end = min(wall.left for wall in walls), max(wall.right for wall in walls)
    kept = [
        piece
        for piece in pieces
        if piece.area >= _SMALLEST_PIECE * largest.area and start <= (piece.box.left + piece.box.right) / 2 <= end
    ]
    # Thumbnails lie below a whole live scan. Below a small scan lies a spectrum, which must be seen to be rejected.
    if len(kept) > 1 and largest.box.bottom > _LIVE_SCAN_ENDS * len(mask) and is_whole_sector(largest.contour):
        kept = [piece for piece in kept if piece.box.top < largest.box.bottom or piece.area >= wall_area]
    return [piece.contour for piece in kept]
