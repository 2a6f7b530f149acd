"""Tells one live scan from a screen of several, and from thumbnails of earlier clips.

It works on a grid's tissue mask, of 0 and 1. `aspect` is the width of one of its points over the height, in pixels.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.sources import Box

_THUMBNAIL_PX, _THUMBNAIL_SHARES = 340, (0.25, 0.45)  # its greatest size, within these shares of the shorter side
_THUMBNAIL_OFF_CENTRE = 0.1  # share of the screen's shorter side
_WIDEST_WAIST = 0.45  # share of the thinner scan's greatest thickness
_SMALLEST_PANE = 0.25  # share of the other's area
_WIDEST_SCAN = 1.65  # width over height
_APEX_OFF_CENTRE = 0.22  # share of the width
_LEAST_SOLID, _LEAST_WHOLE = 0.92, 0.87  # shares of a convex outline, for a whole sector and for a pane
_SHALLOWEST_ARC = 0.1  # share of a sector's height


class _Limits(NamedTuple):
    alike: float  # the least of one pane's width or height over another's
    narrowest: float  # width over height
    fill: float  # the least share of a pane. A sector fills over half.


# Panes with ragged outlines may be the parts of one dark heart, so more is asked of them.
_WHOLE_PANES = _Limits(alike=0.55, narrowest=0.5, fill=0.45)
_RAGGED_PANES = _Limits(alike=0.7, narrowest=0.75, fill=0.42)


def are_thumbnails(pieces: Sequence[Picture], grid_side: int, point_px: tuple[float, float]) -> bool:
    """Whether every contour is small and lies away from the middle, which a live scan covers."""
    across, down = point_px
    shorter_px, middle = grid_side * min(point_px), grid_side / 2
    largest_px = min(max(_THUMBNAIL_PX, _THUMBNAIL_SHARES[0] * shorter_px), _THUMBNAIL_SHARES[1] * shorter_px)
    for piece in pieces:
        x, y, width, height = cv2.boundingRect(piece)
        size_px = min(across * width, down * height)
        off_centre_px = max(across * max(x - middle, middle - x - width), down * max(y - middle, middle - y - height))
        if size_px >= largest_px or off_centre_px <= _THUMBNAIL_OFF_CENTRE * shorter_px:
            return False
    return True


def is_plainly_one(hull: Picture, grid_side: int, aspect: float) -> bool:
    """Whether a convex outline is wide, and has one apex above the middle of both itself and the screen."""
    left, top, width, height = cv2.boundingRect(hull)
    near_top = [x for x, y in hull.tolist() if y <= top + height / 8]
    off_centre = max(abs(x - middle) for x in near_top for middle in (left + width / 2, grid_side / 2))
    return aspect * width > _WIDEST_SCAN / 2 * height and off_centre < _APEX_OFF_CENTRE * width


def is_whole_sector(contour: Picture) -> bool:
    """Whether it is convex and ends in an arc, as the deep end of a sector does and a cut by blood does not."""
    across, down = contour.reshape(-1, 2).T
    corners_down = max(down[across.argmin()], down[across.argmax()])
    solid = cv2.contourArea(contour) >= _LEAST_SOLID * cv2.contourArea(cv2.convexHull(contour))
    return solid and bool(down.max() - corners_down > _SHALLOWEST_ARC * np.ptp(down))


def find_panes(tissue: Picture, aspect: float) -> list[Box]:
    """A box for each scan. One heart that blood cuts in two stays whole, since its parts are not shaped like scans."""
    return _split(tissue, Box(0, 0, tissue.shape[1], tissue.shape[0]), aspect)


def _split(tissue: Picture, within: Box, aspect: float) -> list[Box]:
    x, y, width, height = cv2.boundingRect(within.crop(tissue))
    box = Box.from_crop((within.left + x, within.top + y, width, height))
    for pair in halves_at_waist(tissue, box):
        panes = [pane for half in pair for pane in _split(tissue, half, aspect)]
        stacked = max(pane.left for pane in panes) < min(pane.right for pane in panes)
        if _are_scans([pane.crop(tissue) for pane in panes], aspect, stacked):
            return panes
    return [box]


def halves_at_waist(tissue: Picture, box: Box) -> Iterator[tuple[Box, Box]]:
    """The ways, across and down, to cut a box that fits the tissue in it where two scans could meet."""
    inside = box.crop(tissue)
    if column := _waist(inside):
        yield box._replace(right=box.left + column), box._replace(left=box.left + column)
    if row := _waist(inside.T):
        yield box._replace(bottom=box.top + row), box._replace(top=box.top + row)


def _waist(tissue: Picture) -> int | None:
    """The column where the silhouette is thinnest between two large parts, if two scans could meet there."""
    thickness = (len(tissue) - tissue.argmax(axis=0) - tissue[::-1].argmax(axis=0)) * tissue.max(axis=0)
    before = thickness.cumsum()
    after = before[-1] - before
    balanced = np.minimum(before, after) >= _SMALLEST_PANE * np.maximum(before, after)
    thickest = np.minimum(np.maximum.accumulate(thickness), np.maximum.accumulate(thickness[::-1])[::-1])
    shares = np.where(balanced, thickness / thickest, 1)
    thinnest = int(shares.argmin())
    return thinnest if shares[thinnest] < _WIDEST_WAIST else None


def _are_scans(panes: list[Picture], aspect: float, stacked: bool) -> bool:
    whole = [_is_whole(pane) for pane in panes]
    if stacked and not all(whole):  # as a dark heart's near and far fields are
        return False
    limits = _WHOLE_PANES if all(whole) else _RAGGED_PANES
    heights, widths = np.array([pane.shape for pane in panes]).T
    alike = min(heights.min() / heights.max(), widths.min() / widths.max())
    shapes = aspect * widths / heights
    if alike < limits.alike or shapes.min() < limits.narrowest or shapes.max() > _WIDEST_SCAN:
        return False
    if np.mean([pane.mean() for pane in panes]) < limits.fill:
        return False
    # Upside down, the arc of half a sector would pass for the wide top of a linear scan.
    return all(_has_apex(pane, widest=1) for pane in panes) or all(_has_apex(pane[::-1], widest=0.5) for pane in panes)


def _is_whole(pane: Picture) -> bool:
    return bool(pane.sum() >= _LEAST_WHOLE * cv2.contourArea(cv2.convexHull(cv2.findNonZero(pane))))


def _has_apex(pane: Picture, widest: float) -> bool:
    """Whether its top lies over its middle. Each half of one sector has its top at the side that they share."""
    columns = np.flatnonzero(pane[: 1 + len(pane) // 8].any(axis=0))
    start, end = columns[0] / pane.shape[1], (columns[-1] + 1) / pane.shape[1]
    return bool(end - start <= widest and abs((start + end) / 2 - 0.5) <= _APEX_OFF_CENTRE)
