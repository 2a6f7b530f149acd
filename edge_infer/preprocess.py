"""Turns a frame into the backbone's input. Training, export and the runtime all call this."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import UsageError
from edge_infer.resize import Grey, squash
from edge_infer.scan_area import Box, ScanArea, find_scan_area

if TYPE_CHECKING:
    from edge_infer.kernels.prepare import Levelling

Color = Literal["rgb", "bgr"]

# Stored in every checkpoint and model. A change that moves pixels needs a new name, since statistics
# fitted under one method are wrong under another.
METHOD = "scan-area-2"

_WHITE_QUANTILE = 0.995
_BLOOD_QUANTILE = 0.05  # of a scan, which some machines show as black and others as grey
_MEAN_LEVEL = 0.33  # of the full range
_CURVES = 255 * np.linspace(0, 1, 256) ** np.geomspace(0.6, 1.7, 64)[:, None]  # a row for each gamma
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
    if not isinstance(image, np.ndarray):
        raise UsageError(f"the frame is a {type(image).__name__}; expected uint8 in a NumPy array, or on a GPU")
    check_frame(image.shape, image.dtype, color)
    if image.shape[2:] == (3,):
        return cv2.cvtColor(image, _TO_GREY[color])
    return image.reshape(image.shape[:2])


def check_frame(shape: tuple[int, ...], dtype: object, color: Color) -> None:
    if color not in _TO_GREY:
        raise UsageError(f"color is {color!r}; expected 'rgb' or 'bgr'")
    if dtype != np.uint8:
        raise UsageError(f"the frame holds {dtype}; expected uint8, with grey levels from 0 to 255")
    if 0 in shape or len(shape) < 2 or shape[2:] not in ((), (1,), (3,)):
        raise UsageError(f"the frame has shape {shape}; expected (H, W) or (H, W, 3)")


def prepare(image: Grey, size_px: int, region: Box | None = None) -> Prepared:
    """Find the scan in a grey frame (H, W), and prepare it."""
    return prepare_area(image, size_px, find_scan_area(image, region))


def prepare_area(image: Grey, size_px: int, area: ScanArea) -> Prepared:
    """Squash the scan to a square, black out what lies beside it, and even out its gain and grey map."""
    square, inside = squash(image, area.box, size_px), area.mask(size_px)
    levels = even_levels(cv2.calcHist([square], [0], inside, [256], [0, 256]).ravel())
    return Prepared((square if levels is None else cv2.LUT(square, levels)) & inside, area, blank=levels is None)


def even_levels(histogram: Picture) -> Picture | None:
    """The table (256,) that gives a scan the full range and, as far as a gamma can, a fixed mean. None if blank."""
    if (ramp := _ramp(histogram, _BLOOD_QUANTILE)) is None:
        return None
    means = np.einsum("gl,l->g", _CURVES, np.bincount(ramp, histogram, 256)) / histogram.sum()
    return np.asarray(_CURVES[np.abs(means - 255 * _MEAN_LEVEL).argmin(), ramp] + 0.5, np.uint8)


def stretch_levels(image: Picture) -> Picture | None:
    """A grey picture with all but its darkest and brightest pixels spread over the full range. None if it is blank."""
    ramp = _ramp(cv2.calcHist([image], [0], None, [256], [0, 256]).ravel(), 1 - _WHITE_QUANTILE)
    return None if ramp is None else cv2.LUT(image, ramp)


def _ramp(histogram: Picture, black_quantile: float) -> Picture | None:
    counts = histogram.cumsum()
    black, white = np.searchsorted(counts / counts[-1], (black_quantile, _WHITE_QUANTILE)).tolist()
    if white - black < _FLATTEST_SCAN:
        return None
    return _ramp_between(black, white)


def _ramp_between(black: int, white: int) -> Picture:
    return np.asarray(np.clip((np.arange(256) - black) * (255 / (white - black)) + 0.5, 0, 255), np.uint8)


def levelling_tables() -> "Levelling":
    """What a GPU needs to do as `even_levels` does."""
    from edge_infer.kernels.prepare import Levelling

    ramps = np.stack([_ramp_between(0, max(1, span)) for span in range(256)])
    return Levelling(_BLOOD_QUANTILE, _WHITE_QUANTILE, _FLATTEST_SCAN, 255 * _MEAN_LEVEL, ramps, _CURVES)
