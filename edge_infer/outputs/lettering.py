"""Finds lettering that is burned into a scan."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from edge_infer.arrays import Picture

_LETTERING_PX = 640  # the longest side at which lettering is looked for, and at which a scan is shown
_WIDEST_STROKE_PX, _SHORTEST_STROKE_PX = 9, 5
_FAINTEST_INK_LEVELS = 24
_INK_OVER_SPECKLE = 7
_STROKES_IN_A_WORD = 0.05  # for each pixel across a window the size of a short word
_WORD_PX, _MARGINS_PX = (41, 9), (35, 11)  # across and down
_BLOCK_PX = 101  # the side of a block of lettering


def find_lettering(scan: Picture, body: Picture) -> Picture:
    """255 around rows of upright strokes, light or dark. Speckle lies across the beam, and has few of them.

    `body` is 1 on tissue that is too wide to be a block of lettering.
    """
    scale = min(1, _LETTERING_PX / max(scan.shape))
    small = cv2.resize(scan, [math.ceil(side * scale) for side in scan.shape[::-1]])
    across, upright = np.ones((1, _WIDEST_STROKE_PX), np.uint8), np.ones((_SHORTEST_STROKE_PX, 1), np.uint8)
    thin = (cv2.morphologyEx(small, kind, across) for kind in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT))
    strokes = [cv2.morphologyEx(contrast, cv2.MORPH_OPEN, upright) for contrast in thin]
    # Along a row of tissue, hardly two neighbours are alike. Between strokes, many are.
    steps = cv2.absdiff(small, np.roll(small, 1, axis=1))
    speckle = cv2.blur(cv2.erode(steps, np.ones((1, 2), np.uint8)), (31, 31))
    least_ink = cv2.max(cv2.multiply(speckle, _INK_OVER_SPECKLE), _FAINTEST_INK_LEVELS)
    words = _words(strokes, least_ink)
    off_body = cv2.resize(body, small.shape[::-1], interpolation=cv2.INTER_NEAREST) == 0
    margins = np.ones(_MARGINS_PX[::-1], np.uint8)
    hidden = cv2.dilate(words, margins)
    if words[off_body].any():  # a blurred block of lettering counts as speckle itself, which hides its fainter lines
        nearby = cv2.dilate(words * off_body, np.ones((_BLOCK_PX, _BLOCK_PX), np.uint8))
        faint = cv2.dilate(_words(strokes, least_ink // 2), margins)
        hidden = cv2.max(hidden, cv2.min(nearby, faint) * off_body)
    return cv2.resize(hidden, scan.shape[::-1], interpolation=cv2.INTER_NEAREST)


def _words(strokes: Sequence[Picture], least_ink: Picture) -> Picture:
    """255 where several strokes of one kind stand in a row."""
    density = np.zeros_like(least_ink)
    for contrast in strokes:
        ink = cv2.compare(contrast, least_ink, cv2.CMP_GT)
        left_edges = cv2.subtract(ink, np.roll(ink, 1, axis=1))
        density = cv2.max(density, cv2.blur(left_edges, _WORD_PX))
    return cv2.threshold(density, 255 * _STROKES_IN_A_WORD, 255, cv2.THRESH_BINARY)[1]
