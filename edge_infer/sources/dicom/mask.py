"""The pixels that a DICOM file says are no part of its picture: padding, and what lies behind a shutter."""

import cv2
import numpy as np
from pydicom import Dataset

from edge_infer.arrays import Picture
from edge_infer.sources.dicom.header import numbers, word

_EDGES = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
_SMALLEST_OPENING = 0.01  # share of the picture. Writers fill the tags of a shutter that is not in use with zeros.


def padding_range(header: Dataset) -> list[int]:
    """The padding's stored value, or both ends of its range. Empty if there is none."""
    value = numbers(header, "PixelPaddingValue")[:1]
    return [int(end) for end in value + numbers(header, "PixelPaddingRangeLimit")[: len(value)]]


def is_padding(values: Picture, ends: list[int]) -> Picture:
    stored = np.array(ends).astype(values.dtype)  # the tags' sign can differ from the pixels'
    return np.asarray((stored.min() <= values) & (values <= stored.max()))


def shutter_opening(header: Dataset) -> Picture | None:
    """(H, W), true where every shutter lets the picture through. None if there is no sound shutter."""
    if not (shapes := word(header, "ShutterShape")):
        return None
    # Shutters count rows and columns from 1.
    rows, columns = np.ogrid[1 : header.Rows + 1, 1 : header.Columns + 1]
    openings = []
    edges = [edge for name in _EDGES for edge in numbers(header, f"Shutter{name}Edge")]
    if "RECTANGULAR" in shapes and len(edges) == 4:
        left, right, top, bottom = edges
        openings.append((top <= rows) & (rows <= bottom) & (left <= columns) & (columns <= right))
    circle = numbers(header, "CenterOfCircularShutter") + numbers(header, "RadiusOfCircularShutter")
    if "CIRCULAR" in shapes and len(circle) == 3:
        row, column, radius = circle
        openings.append((rows - row) ** 2 <= radius**2 - (columns - column) ** 2)
    vertices = numbers(header, "VerticesOfThePolygonalShutter")
    if "POLYGONAL" in shapes and vertices and len(vertices) % 2 == 0:
        corners = np.reshape(vertices, (-1, 2))[:, ::-1].astype(np.int32) - 1
        openings.append(cv2.fillPoly(np.zeros((header.Rows, header.Columns), np.uint8), [corners], (1,)) > 0)
    if not openings:
        return None
    opening = np.asarray(np.logical_and.reduce(openings))
    return opening if opening.mean() >= _SMALLEST_OPENING else None
