"""Brings pictures of any depth to 8."""

import numpy as np

from edge_infer.arrays import Picture


def to_8_bits(pixels: Picture, black: float, white: float) -> Picture:
    """Map `black` to 0 and `white` to 255, clipping what lies outside."""
    if pixels.dtype == np.uint8 and (black, white) == (0, 255):
        return pixels
    scaled = (pixels.astype(np.float32) - black) * (255 / (white - black))
    return np.asarray(np.clip(np.nan_to_num(scaled) + 0.5, 0, 255), np.uint8)


def range_in_use(values: Picture) -> tuple[float, float]:
    """Black and white for a deep picture. A burned-in marker or a dead pixel must not use up the 256 levels."""
    step = max(1, min(values.shape[:2]) // 256)
    sample = values[::step, ::step]
    black, white = np.percentile(sample[np.isfinite(sample)], (0.3, 99.7)).tolist()
    return black, white if white > black else black + 1


def range_of_bits_in_use(lowest: float, highest: float) -> tuple[int, int]:
    """Black and white for a scan: the ends of the fewest bits, from 8 up, that hold its values."""
    if -lowest <= highest / 4:  # lossy compression rings a little below black
        return 0, 2 ** max(8, int(highest).bit_length()) - 1
    half = 2 ** max(7, int(max(highest, -lowest - 1)).bit_length())
    return -half, half - 1
