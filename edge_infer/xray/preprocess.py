"""Turns a film into the backbone's input. Training, export, enrolment and the runtime all call this."""

import cv2

from edge_infer.arrays import Picture
from edge_infer.preprocess import stretch_levels

# Names this function and the rule by which `sources.films` reads DICOM. A change that moves pixels needs a new name.
METHOD = "film-1"


def prepare_film(image: Picture, size_px: int) -> Picture | None:
    """A grey film (H, W) as a square (size, size) with even exposure, or None if it is blank.

    Averaging areas gives the same input for a film at any resolution above `size_px`.
    """
    shrinking = min(image.shape) >= size_px
    square = cv2.resize(image, (size_px, size_px), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
    return stretch_levels(square)
