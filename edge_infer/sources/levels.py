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
