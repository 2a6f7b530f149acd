"""Turns a film into the backbone's input."""

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.preprocess.levels import stretch_levels

# Names this function and the rule by which `sources.films` reads DICOM. A change that moves pixels needs a new name.
XRAY_METHOD = "film-1"
_BORDER_LEVELS = 4  # compression moves a flat border by up to this much
_NESTED_BORDERS = 3
_SMALLEST_FILM = 0.2  # share of each side
_GRID = 256  # points along the shorter side, at least, in the search for lettered bars
_WIDEST_STROKE = 0.025  # share of the shorter side
_INK_LEVELS = 64  # from the bar's own
_FLAT_EDGE = 0.4  # share of a bar's outer edge that no lettering reaches


def prepare_film(image: Picture, size_px: int) -> Picture | None:
    """A grey film (H, W) as a square (size, size) with no border and even exposure, or None if it is blank.

    Averaging areas gives the same input for a film at any resolution above `size_px`.
    """
    if (film := _trim(_without_lettered_bars(image))) is None:
        return None
    shrinking = min(film.shape) >= size_px
    square = cv2.resize(film, (size_px, size_px), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
    return stretch_levels(square)


def is_negative(pixels: Picture) -> bool:
    """Whether a prepared film is darker where the spine and the abdomen should lie than where the lungs should.

    A backbone's features say little about polarity, so the gate alone would let most negatives through.
    """
    side = len(pixels)

    def level(top: float, bottom: float, left: float, right: float) -> float:
        return float(pixels[round(top * side) : round(bottom * side), round(left * side) : round(right * side)].mean())

    dense = level(0.25, 0.65, 0.43, 0.57) + level(0.8, 0.97, 0.3, 0.7)
    return dense < level(0.25, 0.65, 0.2, 0.34) + level(0.25, 0.65, 0.66, 0.8)


def _without_lettered_bars(image: Picture) -> Picture:
    """Without the bars in which a viewer has written, beside the film. They are of one grey but for thin strokes."""
    step = max(1, min(image.shape) // _GRID)
    grid = image[::step, ::step]
    if (level := _bar_level(grid)) is None:
        return image
    contrast, side = cv2.absdiff(grid, np.full_like(grid, level)), min(grid.shape)
    brush = np.ones((int(_WIDEST_STROKE * side) | 1,) * 2, np.uint8)
    thick = cv2.morphologyEx((contrast > _BORDER_LEVELS).view(np.uint8), cv2.MORPH_OPEN, brush)
    x, y, width, height = cv2.boundingRect(thick)
    if min(width, height) < _SMALLEST_FILM * side:
        return image

    def is_lettered(bar: Picture) -> bool:
        """Its rows run outwards from the film. The first few can hold a tip of the film itself."""
        return bool(bar[len(brush) :].max(initial=0) >= _INK_LEVELS)

    # The film's edge lies somewhere between two points of the grid, and `_trim` finds it.
    left = (x - 1) * step + 1 if is_lettered(contrast.T[:x][::-1]) else None
    right = (x + width) * step if is_lettered(contrast.T[x + width :]) else None
    top = (y - 1) * step + 1 if is_lettered(contrast[:y][::-1]) else None
    bottom = (y + height) * step if is_lettered(contrast[y + height :]) else None
    return image[top:bottom, left:right]


def _bar_level(image: Picture) -> int | None:
    """The grey of the flattest edge, if much of that is flat."""
    edges = (image[0], image[-1], image[:, 0], image[:, -1])
    shares = np.max([np.bincount(edge, minlength=256) / len(edge) for edge in edges], axis=0)
    return int(shares.argmax()) if shares.max() >= _FLAT_EDGE else None


def _trim(image: Picture) -> Picture | None:
    """Without the rows and columns of one grey at its edges, from a letterbox, a frame or a shutter."""
    film = image
    for _ in range(_NESTED_BORDERS):
        if min(np.ptp(edge) for edge in (film[0], film[-1], film[:, 0], film[:, -1])) > _BORDER_LEVELS:
            break
        for axis in (1, 0):
            varied = np.flatnonzero(np.ptp(film, axis=axis) > _BORDER_LEVELS)
            if not len(varied) or varied[-1] - varied[0] < _SMALLEST_FILM * image.shape[1 - axis]:
                return None
            kept = slice(varied[0], varied[-1] + 1)
            film = film[kept] if axis else film[:, kept]
    return film
