"""Blacks out all that is not surely tissue, since names are burned in around a scan.

A name must get past two separate tests to be seen: it must lie on wide, speckled tissue or be joined to it, and its
strokes must not look like lettering. A model is shown more than this.
"""

import math

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.outputs.lettering import find_lettering
from edge_infer.preprocess.layout import halves_at_waist
from edge_infer.preprocess.noise import without_noise
from edge_infer.preprocess.resize import sample
from edge_infer.preprocess.scan_area import pieces_of_scan
from edge_infer.sources import Box, Frame

_ROUGH_LEVELS = (0.3, 2.0)  # the limits of what counts as speckle, which rises with the picture's noise
_NARROWEST_TISSUE = 9  # points of the grid. A line of lettering is rough too, but thinner.
_NARROWEST_UNDER_GLARE, _NARROWEST_BODY = 15, 23  # likewise
_WIDEST_GAP = 7  # likewise, between two parts of one piece of tissue
_SMALLEST_PIECE, _SMALLEST_PIECE_BESIDE = 0.1, 0.35  # shares of the largest
_LARGEST_CHAMBER, _LIT_BY_GLARE = 0.08, 0.55  # shares of the screen
_WALL_LEVELS = 12  # above what lies between the pieces of tissue
_MOST_LETTERING = 0.2  # share of the outline. More is a form or a menu.
_FILM_STROKE = 0.08  # share of a film's side. A name with wider strokes would not fit on it.


def tissue_alone(frame: Frame) -> tuple[Box, Picture] | None:
    """The box around a frame's tissue, and its pixels with all else black. None if there is no tissue."""
    searched = frame.region or Box(0, 0, frame.image.shape[1], frame.image.shape[0])
    window = np.ascontiguousarray(searched.crop(frame.image))
    speckled = _speckled_tissue(window)
    if not (outlines := _outlines(speckled, window.shape)):
        return None
    x, y, width, height = cv2.boundingRect(np.concatenate(outlines))
    box = Box.from_crop((x, y, width, height))
    scan = box.crop(window)
    body = cv2.morphologyEx(speckled, cv2.MORPH_OPEN, np.ones((_NARROWEST_BODY, _NARROWEST_BODY), np.uint8))
    sure, body = (box.crop(_to_pixels(grid, window)) for grid in (speckled, body))
    lettering, shown = find_lettering(scan, body), np.zeros_like(scan)
    for outline in outlines:
        inside = cv2.fillConvexPoly(np.zeros_like(scan), outline - (x, y), 255)
        if cv2.countNonZero(lettering & inside) <= _MOST_LETTERING * cv2.countNonZero(inside):
            shown |= inside
    if not shown.any():
        return None
    shown &= _joined_to(sure, scan, shown) & ~lettering
    return Box.from_crop((searched.left + x, searched.top + y, width, height)), scan & shown


def film_outline(film: Picture) -> Picture:
    """A small film without anything as thin as a stroke, light or dark. Its lettering can lie anywhere."""
    side = math.ceil(_FILM_STROKE * len(film)) | 1
    brush = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    plain = cv2.morphologyEx(cv2.morphologyEx(film, cv2.MORPH_OPEN, brush), cv2.MORPH_CLOSE, brush)
    return cv2.GaussianBlur(plain, (0, 0), side / 4)


def _to_pixels(grid: Picture, screen: Picture) -> Picture:
    return cv2.resize(grid, screen.shape[::-1], interpolation=cv2.INTER_NEAREST)


def _speckled_tissue(screen: Picture) -> Picture:
    """1 on a grid's tissue and on the chambers that it encloses. A larger hole is a screen, seen against a desk."""
    from edge_infer.kernels.tissue_mask import GRID, find_tissue  # numba, which X-rays do not need

    lit = find_tissue(without_noise(sample(screen, GRID))).tissue
    # Under a photograph's glare most of the screen is lit, and only speckle tells a banner from the scan.
    narrowest = _NARROWEST_UNDER_GLARE if lit.mean() > _LIT_BY_GLARE else _NARROWEST_TISSUE
    tissue = lit & _speckled(screen, GRID, narrowest)
    closed = cv2.morphologyEx(tissue, cv2.MORPH_CLOSE, np.ones((_WIDEST_GAP, _WIDEST_GAP), np.uint8))
    contours, _ = cv2.findContours(closed, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # A hole's area counts as positive, and a piece's as negative.
    for contour in contours:
        if 0 < cv2.contourArea(contour, oriented=True) < _LARGEST_CHAMBER * closed.size:
            cv2.drawContours(closed, [contour], -1, 1, cv2.FILLED)
    return closed


def _outlines(tissue: Picture, screen_shape: tuple[int, ...]) -> list[Picture]:
    """A convex outline (points, 2) in pixels for each scan. One around them all would take in what lies between."""
    pieces = sorted(pieces_of_scan(tissue), key=cv2.contourArea, reverse=True)
    hulls = []
    for piece in pieces:
        # A block of faint lettering can pass for speckle. It lies beside the scan, and is smaller.
        in_line = pieces[0][..., 0].min() <= piece[..., 0].mean() <= pieces[0][..., 0].max()
        smallest = _SMALLEST_PIECE if in_line else _SMALLEST_PIECE_BESIDE
        if cv2.contourArea(piece) >= smallest * cv2.contourArea(pieces[0]):
            hulls += _hulls(cv2.drawContours(np.zeros_like(tissue), [piece], -1, 1, cv2.FILLED))
    return [((hull + 0.5) * screen_shape[::-1] / len(tissue)).astype(np.int32) for hull in hulls]


def _joined_to(sure: Picture, scan: Picture, outlined: Picture) -> Picture:
    """255 on `sure`, and on the valves and thin walls that grow out of it. A name stands by itself."""
    beyond = scan[::4, ::4][(outlined[::4, ::4] > 0) & (sure[::4, ::4] == 0)]
    background = int(np.median(beyond)) if beyond.size else 0
    _, parts = cv2.connectedComponents(np.where(scan > background + _WALL_LEVELS, np.uint8(1), sure))
    joined = np.zeros_like(sure)
    for part in np.unique(parts[::8, ::8][sure[::8, ::8] > 0]):
        joined |= parts == part
    return np.asarray(255 * joined)


def _hulls(piece: Picture) -> list[Picture]:
    """The convex outlines of a mask's parts, since two scans may touch at a waist."""
    for halves in halves_at_waist(piece, Box.from_crop(cv2.boundingRect(piece))):
        return [hull + half[:2] for half in halves for hull in _hulls(half.crop(piece))]
    contours, _ = cv2.findContours(piece, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [cv2.convexHull(np.concatenate(contours)).reshape(-1, 2)]


def _speckled(screen: Picture, side: int, narrowest: int) -> Picture:
    """1 where a grid is rough over a wide area. Averaging leaves a camera's noise far weaker than speckle."""
    pooled = max(1, min(4, min(screen.shape) // side))
    grid = cv2.resize(sample(screen, pooled * side).astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    roughness = np.abs(grid - cv2.medianBlur(grid, 5))  # which is 0 beside an edge or a line of lettering
    smoothest_first = np.sort(cv2.blur(roughness, (5, 5))[::4, ::4], axis=None)
    noise = smoothest_first[len(smoothest_first) // 5]
    rough = (roughness > np.clip(2 * noise, *_ROUGH_LEVELS)).view(np.uint8)
    mostly_rough = cv2.blur(rough, (7, 7))  # which rounds to the majority
    wide = cv2.morphologyEx(mostly_rough, cv2.MORPH_OPEN, np.ones((narrowest, narrowest), np.uint8))
    return cv2.dilate(wide, np.ones((_NARROWEST_TISSUE, _NARROWEST_TISSUE), np.uint8))
