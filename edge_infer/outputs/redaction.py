"""Blacks out all that is not surely tissue, since names are burned in around a scan.

A name must get past two separate tests to be seen: it must lie on wide, speckled tissue or be joined to it, and its
strokes must not look like lettering. A model is shown more than this.
"""

import math

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.preprocess.layout import halves_at_waist
from edge_infer.preprocess.noise import without_noise
from edge_infer.preprocess.resize import sample
from edge_infer.preprocess.scan_area import pieces_of_scan
from edge_infer.sources import Box, Frame

_ROUGH_LEVELS = (0.3, 2.0)  # the limits of what counts as speckle, which rises with the picture's noise
_NARROWEST_TISSUE = 9  # points of the grid. A line of lettering is rough too, but thinner.
_WIDEST_GAP = 7  # likewise, between two parts of one piece of tissue
_SMALLEST_PIECE = 0.1  # share of the largest
_LARGEST_CHAMBER = 0.08  # share of the screen
_WALL_LEVELS = 12  # above what lies between the pieces of tissue
_LETTERING_PX = 640  # the longest side at which lettering is looked for, and at which a scan is shown
_WIDEST_STROKE_PX, _SHORTEST_STROKE_PX = 9, 5
_FAINTEST_INK_LEVELS = 24
_INK_OVER_SPECKLE = 7
_STROKES_IN_A_WORD = 0.05  # for each pixel across a window the size of a short word
_WORD_PX, _MARGINS_PX = (41, 9), (35, 11)  # across and down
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
    scan = window[y : y + height, x : x + width]
    lettering, shown = _lettering(scan), np.zeros_like(scan)
    for outline in outlines:
        inside = cv2.fillConvexPoly(np.zeros_like(scan), outline - (x, y), 255)
        if cv2.countNonZero(lettering & inside) <= _MOST_LETTERING * cv2.countNonZero(inside):
            shown |= inside
    if not shown.any():
        return None
    sure = cv2.resize(speckled, window.shape[::-1], interpolation=cv2.INTER_NEAREST)[y : y + height, x : x + width]
    shown &= _joined_to(sure, scan, shown) & ~lettering
    return Box.from_crop((searched.left + x, searched.top + y, width, height)), scan & shown


def film_outline(film: Picture) -> Picture:
    """A small film without anything as thin as a stroke, light or dark. Its lettering can lie anywhere."""
    side = math.ceil(_FILM_STROKE * len(film)) | 1
    brush = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    plain = cv2.morphologyEx(cv2.morphologyEx(film, cv2.MORPH_OPEN, brush), cv2.MORPH_CLOSE, brush)
    return cv2.GaussianBlur(plain, (0, 0), side / 4)


def _speckled_tissue(screen: Picture) -> Picture:
    """1 on a grid's tissue and on the chambers that it encloses. A larger hole is a screen, seen against a desk."""
    from edge_infer.kernels.tissue_mask import GRID, find_tissue  # numba, which X-rays do not need

    tissue = find_tissue(without_noise(sample(screen, GRID))).tissue & _speckled(screen, GRID)
    closed = cv2.morphologyEx(tissue, cv2.MORPH_CLOSE, np.ones((_WIDEST_GAP, _WIDEST_GAP), np.uint8))
    contours, _ = cv2.findContours(closed, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # A hole's area counts as positive, and a piece's as negative.
    for contour in contours:
        if 0 < cv2.contourArea(contour, oriented=True) < _LARGEST_CHAMBER * closed.size:
            cv2.drawContours(closed, [contour], -1, 1, cv2.FILLED)
    return closed


def _outlines(tissue: Picture, screen_shape: tuple[int, ...]) -> list[Picture]:
    """A convex outline (points, 2) in pixels for each scan. One around them all would take in what lies between."""
    pieces = pieces_of_scan(tissue)
    largest = max(map(cv2.contourArea, pieces), default=0)
    hulls = []
    for piece in pieces:
        if cv2.contourArea(piece) >= _SMALLEST_PIECE * largest:
            hulls += _hulls(cv2.drawContours(np.zeros_like(tissue), [piece], -1, 1, cv2.FILLED))
    return [((hull + 0.5) * screen_shape[::-1] / len(tissue)).astype(np.int32) for hull in hulls]


def _joined_to(sure: Picture, scan: Picture, outlined: Picture) -> Picture:
    """255 on `sure`, and on the valves and thin walls that grow out of it. A name stands by itself."""
    beyond = scan[::4, ::4][(outlined[::4, ::4] > 0) & (sure[::4, ::4] == 0)]
    background = np.median(beyond) if beyond.size else 0
    count, labels = cv2.connectedComponents((scan > background + _WALL_LEVELS).view(np.uint8))
    parts = np.asarray(labels, np.int32)
    joined = np.zeros(count, np.uint8)
    joined[parts[::2, ::2][sure[::2, ::2] > 0]] = 255
    joined[0] = 0
    return np.asarray(joined.take(parts) | 255 * sure)


def _hulls(piece: Picture) -> list[Picture]:
    """The convex outlines of a mask's parts, since two scans may touch at a waist."""
    for halves in halves_at_waist(piece, Box.from_crop(cv2.boundingRect(piece))):
        return [hull + half[:2] for half in halves for hull in _hulls(half.crop(piece))]
    contours, _ = cv2.findContours(piece, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return [cv2.convexHull(np.concatenate(contours)).reshape(-1, 2)]


def _speckled(screen: Picture, side: int) -> Picture:
    """1 where a grid is rough over a wide area. Averaging leaves a camera's noise far weaker than speckle."""
    pooled = max(1, min(4, min(screen.shape) // side))
    grid = cv2.resize(sample(screen, pooled * side).astype(np.float32), (side, side), interpolation=cv2.INTER_AREA)
    roughness = np.abs(grid - cv2.medianBlur(grid, 5))  # which is 0 beside an edge or a line of lettering
    smoothest_first = np.sort(cv2.blur(roughness, (5, 5))[::4, ::4], axis=None)
    noise = smoothest_first[len(smoothest_first) // 5]
    rough = (roughness > np.clip(2 * noise, *_ROUGH_LEVELS)).view(np.uint8)
    mostly_rough = cv2.blur(rough, (7, 7))  # which rounds to the majority
    narrowest = np.ones((_NARROWEST_TISSUE, _NARROWEST_TISSUE), np.uint8)
    return cv2.dilate(cv2.morphologyEx(mostly_rough, cv2.MORPH_OPEN, narrowest), narrowest)


def _lettering(scan: Picture) -> Picture:
    """255 around rows of upright strokes, light or dark. Speckle lies across the beam, and has few of them."""
    scale = min(1, _LETTERING_PX / max(scan.shape))
    small = cv2.resize(scan, [math.ceil(side * scale) for side in scan.shape[::-1]])
    across, upright = np.ones((1, _WIDEST_STROKE_PX), np.uint8), np.ones((_SHORTEST_STROKE_PX, 1), np.uint8)
    # Along a row of tissue, hardly two neighbours are alike. Between strokes, many are.
    steps = cv2.absdiff(small, np.roll(small, 1, axis=1))
    speckle = cv2.blur(cv2.erode(steps, np.ones((1, 2), np.uint8)), (31, 31))
    least_ink = cv2.max(cv2.multiply(speckle, _INK_OVER_SPECKLE), _FAINTEST_INK_LEVELS)
    density = np.zeros_like(small)
    for kind in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT):
        strokes = cv2.morphologyEx(cv2.morphologyEx(small, kind, across), cv2.MORPH_OPEN, upright)
        ink = cv2.compare(strokes, least_ink, cv2.CMP_GT)
        left_edges = cv2.subtract(ink, np.roll(ink, 1, axis=1))
        density = cv2.max(density, cv2.blur(left_edges, _WORD_PX))
    _, words = cv2.threshold(density, 255 * _STROKES_IN_A_WORD, 255, cv2.THRESH_BINARY)
    with_margins = cv2.dilate(words, np.ones(_MARGINS_PX[::-1], np.uint8))
    return cv2.resize(with_margins, scan.shape[::-1], interpolation=cv2.INTER_NEAREST)
