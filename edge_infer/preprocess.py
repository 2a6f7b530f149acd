"""Turns a frame into the backbone's input. Training, export and the runtime all call this."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import UsageError
from edge_infer.scan_area import Box, ScanArea, find_scan_area

Color = Literal["rgb", "bgr"]

# Stored in every checkpoint and model. A change that moves pixels needs a new name, since statistics
# fitted under one method are wrong under another.
METHOD = "scan-area-1"

_WHITE_QUANTILE = 0.995
_FLATTEST_SCAN = 8  # grey levels from darkest to brightest; anything flatter is blank
_TO_GREY = {"rgb": cv2.COLOR_RGB2GRAY, "bgr": cv2.COLOR_BGR2GRAY}


@dataclass(frozen=True)
class Prepared:
    """A frame as the backbone sees it."""

    pixels: Picture  # (size, size) uint8
    area: ScanArea
    blank: bool


def to_grey(image: object, color: Color = "rgb") -> Picture:
    """Check a uint8 picture of shape (H, W), (H, W, 1) or (H, W, 3), and return it as (H, W)."""
    if color not in _TO_GREY:
        raise UsageError(f"color is {color!r}; expected 'rgb' or 'bgr'")
    if not isinstance(image, np.ndarray):
        raise UsageError(f"the frame is a {type(image).__name__}; expected uint8 in a NumPy array, or on a GPU")
    if image.dtype != np.uint8:
        raise UsageError(f"the frame holds {image.dtype}; expected uint8, with grey levels from 0 to 255")
    if image.size == 0 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
        raise UsageError(f"the frame has shape {image.shape}; expected (H, W) or (H, W, 3)")
    if image.shape[2:] == (3,):
        return cv2.cvtColor(image, _TO_GREY[color])
    return image.reshape(image.shape[:2])


def prepare(image: Picture, size_px: int, region: Box | None = None) -> Prepared:
    """Crop a grey frame (H, W) to its scan, squash that to a square, and even out its gain."""
    area = find_scan_area(image, region)
    square = _resize(area.box.crop(image), size_px)
    stretched = stretch_levels(square)
    return Prepared(square if stretched is None else stretched, area, blank=stretched is None)


def stretch_levels(image: Picture) -> Picture | None:
    """A grey picture with all but its darkest and brightest pixels spread over the full range. None if it is blank."""
    shares = cv2.calcHist([image], [0], None, [256], [0, 256]).cumsum() / image.size
    black, white = np.searchsorted(shares, (1 - _WHITE_QUANTILE, _WHITE_QUANTILE)).tolist()
    if white - black < _FLATTEST_SCAN:
        return None
    levels = np.clip((np.arange(256) - black) * (255 / (white - black)) + 0.5, 0, 255).astype(np.uint8)
    return cv2.LUT(image, levels)


def _resize(image: Picture, size_px: int) -> Picture:
    """Halve each side while it is large, then interpolate.

    Speckle aliases under interpolation alone, and area averaging at a fractional ratio is several times slower.
    """
    while max(image.shape) >= 1.6 * size_px:
        height, width = (side // 2 if side >= 1.6 * size_px else side for side in image.shape)
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (size_px, size_px), interpolation=cv2.INTER_LINEAR)
