"""Tells one live scan from a screen of several, and from thumbnails of earlier clips.

It works on a grid's tissue mask, of 0 and 1. `aspect` is the width of one of its points over the height, in pixels.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.sources import Box

_LARGEST_THUMBNAIL = 0.42  # share of the screen's shorter side
_THUMBNAIL_OFF_CENTRE = 0.12  # likewise
_WIDEST_WAIST = 0.45  # share of the thinner scan's greatest thickness
_SMALLEST_PANE = 0.25  # share of the other's area
_LEAST_ALIKE = 0.7  # one pane's width or height over another's
_NARROWEST_SCAN, _WIDEST_SCAN = 0.6, 1.65  # width over height
_LEAST_FILL, _LEAST_STACKED_FILL = 0.42, 0.47  # share of a pane. A sector fills over half.
_APEX_OFF_CENTRE = 0.22  # share of the width
_LEAST_SOLID = 0.92  # share of a convex outline
_SHALLOWEST_ARC = 0.1  # share of a sector's height


def are_thumbnails(pieces: Sequence[Picture], grid_side: int, aspect: float) -> bool:
    """Whether every contour is small and lies away from the middle, which a live scan covers."""
    shorter_side, middle = grid_side * min(aspect, 1), grid_side / 2
    for piece in pieces:
        x, y, width, height = cv2.boundingRect(piece)
        size = min(aspect * width, height)
        off_centre = max(aspect * (x - middle), aspect * (middle - x - width), y - middle, middle - y - height)
        if size >= _LARGEST_THUMBNAIL * shorter_side or off_centre <= _THUMBNAIL_OFF_CENTRE * shorter_side:
            return False
    return True


def is_solid(contour: Picture) -> bool:
    """Whether it nearly fills its convex outline, as two scans together never do."""
    return cv2.contourArea(contour) >= _LEAST_SOLID * cv2.contourArea(cv2.convexHull(contour))


def is_whole_sector(contour: Picture) -> bool:
    """Whether it is convex and ends in an arc, as the deep end of a sector does and a cut by blood does not."""
    across, down = contour.reshape(-1, 2).T
    corners_down = max(down[across.argmin()], down[across.argmax()])
    return is_solid(contour) and bool(down.max() - corners_down > _SHALLOWEST_ARC * np.ptp(down))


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
    heights, widths = np.array([pane.shape for pane in panes]).T
    alike = min(heights.min() / heights.max(), widths.min() / widths.max()) >= _LEAST_ALIKE
    shapes = aspect * widths / heights
    if not alike or shapes.min() < _NARROWEST_SCAN or shapes.max() > _WIDEST_SCAN:
        return False
    # A dark heart's near and far fields look more like two scans than its two walls do.
    fills = [pane.mean() for pane in panes]
    if np.mean(fills) < _LEAST_FILL or (stacked and min(fills) < _LEAST_STACKED_FILL):
        return False
    return all(map(_has_apex, panes)) or all(_has_apex(pane[::-1]) for pane in panes)


def _has_apex(pane: Picture) -> bool:
    """Whether its top lies over its middle. Each half of one sector has its top at the side that they share."""
    columns = np.flatnonzero(pane[: 1 + len(pane) // 8].any(axis=0))
    middle = (columns[0] + columns[-1] + 1) / 2
    return bool(abs(middle / pane.shape[1] - 0.5) <= _APEX_OFF_CENTRE)
