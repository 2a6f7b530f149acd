"""The two ways in which a frame is made small, on the CPU, or on the GPU if that is where it lies."""

import math
from typing import TypeAlias

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.backends.base import gpu_errors
from edge_infer.kernels.cuda.pictures import DevicePicture

Grey: TypeAlias = Picture | DevicePicture


def sample(image: Grey, side: int) -> Picture:
    """A grid of single pixels, at a cost that does not depend on the frame's size."""
    if isinstance(image, np.ndarray):
        return cv2.resize(image, (side, side), interpolation=cv2.INTER_NEAREST)
    with gpu_errors():
        return image.resized([(side, side)], nearest=True)


def squash(image: Grey, size_px: int) -> Picture:
    """Halve each side while it is large, then interpolate to a square.

    Speckle aliases under interpolation alone, and area averaging at a fractional ratio is several times slower.
    """
    (height, width), shapes = image.shape, []
    while max(height, width) >= 1.6 * size_px:
        height, width = (side // 2 if side >= 1.6 * size_px else side for side in (height, width))
        shapes.append((height, width))
    # Less a few rows and columns, every halving is exact, which OpenCV does five times as fast.
    down, across = (
        side * 2 ** int(math.log2(whole / side)) for side, whole in zip((height, width), image.shape, strict=True)
    )
    image = image[:down, :across]
    shapes.append((size_px, size_px))
    if not isinstance(image, np.ndarray):
        with gpu_errors():
            return image.resized(shapes, nearest=False)
    for height, width in shapes:
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return image
