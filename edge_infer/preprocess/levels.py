"""Evens out gain and exposure, by a table of 256 grey levels."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from edge_infer.arrays import Picture

if TYPE_CHECKING:
    from edge_infer.kernels.prepare import Levelling

_WHITE_QUANTILE = 0.995
_BLOOD_QUANTILE = 0.05  # of a scan, which some machines show as black and others as grey
_MEAN_LEVEL = 0.33  # of the full range
_CURVES = 255 * np.linspace(0, 1, 256) ** np.geomspace(0.6, 1.7, 64)[:, None]  # a row for each gamma
_FLATTEST_SCAN = 8  # grey levels from darkest to brightest; anything flatter is blank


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
