"""Turns three samples a pixel into grey, also where the header names the wrong colour space or order.

Scans are nearly all grey, so a wrong reading shows as colour everywhere. The header is overruled only then.
"""

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.sources.in_memory import to_grey
from edge_infer.sources.levels import to_8_bits

_SAMPLED = 24  # rows, and columns
_NEARLY_GREY = 6  # levels
_VIDEO_BLACK, _VIDEO_WHITE = 16, 235
_YBR_WEIGHTS = np.array([[1, 0, 1.402], [1, -0.114 * 1.772 / 0.587, -0.299 * 1.402 / 0.587], [1, 1.772, 0]])
_YBR_TO_RGB = np.column_stack([_YBR_WEIGHTS, _YBR_WEIGHTS @ (0, -128, -128)])
_BAND_ROWS = 32  # so that the floats stay in the processor's cache


def interleaved(samples: Picture, planar: bool) -> Picture:
    """(H, W, 3), from samples of that shape that lie in the file's order."""
    planes = samples.reshape(3, *samples.shape[:2]).transpose(1, 2, 0)
    stated, other = (planes, samples) if planar else (samples, planes)
    steps = _steps_down(stated)
    if not (tint := _tint(steps)) or min(samples.shape[:2]) < _SAMPLED:
        return stated
    other_steps = _steps_down(other)
    is_greyer = _tint(other_steps) < tint / 2
    return other if is_greyer and np.abs(other_steps).sum() < 1.25 * np.abs(steps).sum() else stated


def colour_to_grey(samples: Picture, colours: str) -> Picture:
    """`samples` is (H, W, 3) uint8, and `colours` its photometric interpretation."""
    few = np.ascontiguousarray(samples[:: _stride(samples, 0), :: _stride(samples, 1)])
    stated_ybr = colours.startswith(("YBR_FULL", "YBR_PARTIAL"))  # JPEG 2000's decoder has undone its own two
    is_ybr = not _is_surely_rgb(few) if stated_ybr else _is_surely_ybr(few)
    if not is_ybr:
        return to_grey(samples)
    if "PARTIAL" in colours and np.mean(few[..., 0] < _VIDEO_BLACK / 2) < 0.01:
        return to_8_bits(samples[..., 0], _VIDEO_BLACK, _VIDEO_WHITE)
    if _is_surely_ybr(_to_rgb(few)):  # the encoder took YBR for RGB, and converted it again
        samples = _to_rgb(samples)
    return to_grey(_to_rgb(samples))


def _to_rgb(ybr: Picture) -> Picture:
    """pydicom's conversion takes several times as long as decoding, and OpenCV's own has rounded weights."""
    rgb = np.empty(ybr.shape, np.uint8)
    for top in range(0, len(ybr), _BAND_ROWS):
        band = slice(top, top + _BAND_ROWS)
        levels = cv2.transform(ybr[band].astype(np.float32), _YBR_TO_RGB)
        rgb[band] = cv2.convertScaleAbs(cv2.threshold(levels, 0, 0, cv2.THRESH_TOZERO)[1])  # rounds and clips
    return rgb


def _steps_down(samples: Picture) -> Picture:
    """How each sample changes from one row to the next, at a few places."""
    rows, columns = _stride(samples, 0), _stride(samples, 1)
    return np.subtract(samples[1::rows, ::columns], samples[:-1:rows, ::columns], dtype=np.int16)


def _tint(steps: Picture) -> int:
    """In RGB and YBR alike, grey has equal second and third samples."""
    return int(np.abs(steps[..., 1] - steps[..., 2]).sum())


def _is_surely_rgb(samples: Picture) -> bool:
    as_rgb = _is_grey_as_rgb(samples)
    return _is_common(as_rgb) and _outweighs(as_rgb, _is_grey_as_ybr(samples))


def _is_surely_ybr(samples: Picture) -> bool:
    as_ybr = _is_grey_as_ybr(samples)
    return _is_common(as_ybr) and _outweighs(as_ybr, _is_grey_as_rgb(samples))


def _is_grey_as_rgb(samples: Picture) -> Picture:
    red, green, blue = cv2.split(samples)
    return np.maximum(cv2.absdiff(red, green), cv2.absdiff(red, blue)) <= _NEARLY_GREY


def _is_grey_as_ybr(samples: Picture) -> Picture:
    low, high = 128 - _NEARLY_GREY, 128 + _NEARLY_GREY
    return cv2.inRange(samples, np.array([0, low, low]), np.array([255, high, high])) > 0


def _is_common(pixels: Picture) -> bool:
    return bool(np.count_nonzero(pixels) > pixels.size / 5)


def _outweighs(grey: Picture, otherwise_grey: Picture) -> bool:
    """Mid-grey is grey in both readings, and counts for neither."""
    only_so, only_otherwise = grey > otherwise_grey, otherwise_grey > grey
    return _is_common(only_so) and bool(only_so.sum() > 20 * only_otherwise.sum())


def _stride(samples: Picture, axis: int) -> int:
    return max(1, int(samples.shape[axis]) // _SAMPLED)
