"""Halves a grey picture on the CPU, to the levels that OpenCV's linear resize gives, in a third of its time."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_infer.kernels.numba_cache import cached_kernel


def _halve(source: NDArray[np.uint8], top: int, left: int, rows: int, columns: int, target: NDArray[np.uint8]) -> None:
    one = np.uint16(1)  # it rounds, and widens the sum even with the compiler turned off
    for y in range(len(target)):
        upper, lower, means = source[top + rows * y, left:], source[top + rows * y + rows - 1, left:], target[y]
        if columns == 2:
            above, below = upper[: 2 * len(means)].view(np.uint16), lower[: 2 * len(means)].view(np.uint16)  # in pairs
            for x in range(len(means)):
                means[x] = np.uint16(2 + (above[x] & 255) + (above[x] >> 8) + (below[x] & 255) + (below[x] >> 8)) >> 2
        else:
            for x in range(len(means)):
                means[x] = np.uint16(one + upper[x] + lower[x]) >> 1


_compiled = cached_kernel(_halve, [Path(__file__)])


def halve(
    picture: NDArray[np.uint8], corner: tuple[int, int], factors: tuple[int, int], target: NDArray[np.uint8]
) -> None:
    """Fill `target` from the part of `picture` that starts at `corner`. Both pairs are down and then across.

    A factor is 1 or 2. The whole picture is passed, since the compiler cannot vectorise the rows of a slice.
    """
    (top, left), (rows, columns), (height, width) = corner, factors, target.shape
    if min(corner) < 0 or top + rows * height > picture.shape[0] or left + columns * width > picture.shape[1]:
        raise ValueError(f"{target.shape} times {factors} from {corner} does not lie within {picture.shape}")
    source = np.ascontiguousarray(picture).view()
    source.flags.writeable = False  # as some frames are. Each kind would be compiled by itself, in mid-stream.
    _compiled(source, top, left, rows, columns, target)
