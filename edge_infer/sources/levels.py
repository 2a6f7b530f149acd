"""Brings pictures of any depth to 8."""

import numpy as np

from edge_infer.arrays import Picture


def to_8_bits(pixels: Picture, black: float, white: float) -> Picture:
    """Map `black` to 0 and `white` to 255, clipping what lies outside."""
    if pixels.dtype == np.uint8 and (black, white) == (0, 255):
        return pixels
    scaled = (pixels.astype(np.float32) - black) * (255 / (white - black))
    return np.asarray(np.clip(np.nan_to_num(scaled) + 0.5, 0, 255), np.uint8)
