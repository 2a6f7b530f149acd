"""The two ways in which a frame is made small, on the CPU, or on the GPU if that is where it lies."""

import math
from functools import lru_cache
from typing import TypeAlias, cast

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import BackendError
from edge_infer.kernels.cuda.driver import CudaError
from edge_infer.kernels.cuda.pictures import DevicePicture
from edge_infer.sources.frame import Grey

Shape: TypeAlias = tuple[int, int]
Rectangle: TypeAlias = tuple[int, int, int, int]  # left, top, right and bottom

HALVED_FROM = 1.6  # times the side of the square


def sample(image: Grey, side: int) -> Picture:
    """A grid of single pixels, at a cost that does not depend on the frame's size."""
    if isinstance(image, np.ndarray):
        return cv2.resize(image, (side, side), interpolation=cv2.INTER_NEAREST)
    return _resize_on_gpu(image, [(side, side)], nearest=True)


def squash(image: Grey, box: Rectangle, size_px: int) -> Picture:
    """Halve each side of a part of a frame while it is large, then interpolate to a square.

    Speckle aliases under interpolation alone, and area averaging at a fractional ratio is several times slower.
    """
    return cv2.resize(halve(image, box, size_px), (size_px, size_px), interpolation=cv2.INTER_LINEAR)


def halve(image: Grey, box: Rectangle, size_px: int) -> Picture:
    """The first part of `squash`. The result is on the host, and its sides are below HALVED_FROM times `size_px`."""
    left, top, right, bottom = map(int, box)
    (height, width), shapes = _plan_halving(image[top:bottom, left:right].shape, size_px)
    part = image[top : top + height, left : left + width]
    if isinstance(part, DevicePicture):
        return _resize_on_gpu(part, shapes or [part.shape], nearest=False)

    from edge_infer.kernels import halving  # numba, which X-rays and tables do not need

    whole, corner = cast(Picture, image), (top, left)
    for height, width in shapes:
        rows, spare_rows = divmod(len(part), height)
        columns, spare_columns = divmod(part.shape[1], width)
        if spare_rows or spare_columns:
            part = cv2.resize(part, (width, height), interpolation=cv2.INTER_LINEAR)
        else:
            part = np.empty((height, width), np.uint8)
            halving.halve(whole, corner, (rows, columns), part)
        whole, corner = part, (0, 0)
    return part


@lru_cache(64)
def _plan_halving(shape: Shape, size_px: int) -> tuple[Shape, list[Shape]]:
    """The shape to trim a picture to, and its shape after each halving. Stored models depend on both.

    Less a few rows and columns, a single halving is exact, which is several times as fast.
    """
    (height, width), shapes = shape, []
    while max(height, width) >= HALVED_FROM * size_px:
        height, width = (side // 2 if side >= HALVED_FROM * size_px else side for side in (height, width))
        shapes.append((height, width))
    down, across = (
        side * 2 ** int(math.log2(whole / side)) for side, whole in zip((height, width), shape, strict=True)
    )
    return (down, across), shapes


def _resize_on_gpu(image: DevicePicture, shapes: list[Shape], nearest: bool) -> Picture:
    try:
        return image.resized(shapes, nearest)
    except CudaError as error:
        raise BackendError(str(error)) from error
