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


def prepare_film(image: Picture, size_px: int) -> Picture | None:
    """A grey film (H, W) as a square (size, size) with no border and even exposure, or None if it is blank.

    Averaging areas gives the same input for a film at any resolution above `size_px`.
    """
    if (film := _trim(image)) is None:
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
