"""Tells from uncompressed pixels how many bytes a pixel takes, where their length and the header disagree.

The length alone cannot: six frames of two bytes a pixel are as long as four of three. But a row is like the row below
it, so the bytes nearly repeat after one row's length.
"""

import math

import cv2
import numpy as np

from edge_infer.sources.dicom.layout import SampleLayout

SAMPLED_BYTES = 2**22
_PIXEL_BYTES = (1, 2, 3, 4, 6)
_PLAINLY_LESS = 0.75


def shows_subsampling(data: bytes, layout: SampleLayout) -> bool | None:
    """Whether colour pixels take two samples each, and not three. None if the picture does not tell."""
    as_subsampled = _roughness(data, layout, 2 * layout.bits_allocated // 8)
    as_full = _roughness_at_full_size(data, layout)
    if as_subsampled < _PLAINLY_LESS * as_full:
        return True
    if as_full < _PLAINLY_LESS * as_subsampled:
        return False
    return None


def other_pixel_bytes(data: bytes, layout: SampleLayout) -> int | None:
    """The bytes that a pixel takes, if the picture plainly shows another number than the header's."""
    roughness = {size: _roughness(data, layout, size) for size in _PIXEL_BYTES}
    smoothest = min(roughness, key=roughness.__getitem__)
    return smoothest if roughness[smoothest] < _PLAINLY_LESS * _roughness_at_full_size(data, layout) else None


def _roughness_at_full_size(data: bytes, layout: SampleLayout) -> float:
    sample_bytes = layout.bits_allocated // 8
    in_planes = _roughness(data, layout, sample_bytes)
    interleaved = _roughness(data, layout, layout.samples * sample_bytes)
    return min(in_planes, interleaved)


def _roughness(data: bytes, layout: SampleLayout, pixel_bytes: int) -> float:
    """The mean change from a byte to the one that would lie below it."""
    row_bytes = layout.columns * pixel_bytes
    if len(data) < 2 * row_bytes:
        return math.inf
    values = np.frombuffer(data, np.uint8)
    return cv2.norm(values[row_bytes:], values[:-row_bytes], cv2.NORM_L1) / (len(data) - row_bytes)
