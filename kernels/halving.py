"""Halves a grey picture on the CPU, to the levels that OpenCV's linear resize gives, in a third of its time."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_infer.kernels.numba_cache import cached_kernel


def _halve(source: NDArray[np.uint8], top: int, left: int, rows: int, columns: int, target: NDArray[np.uint8]) -> None:
    one, two = np.uint16(1), np.uint16(2)  # they round, and widen the sums even with the compiler turned off
    for y in range(len(target)):
        upper, lower, means = source[top + rows * y, left:], source[top + rows * y + rows - 1, left:], target[y]
        if columns == 2:
            for x in range(len(means)):
                means[x] = np.uint16(two + upper[2 * x] + upper[2 * x + 1] + lower[2 * x] + lower[2 * x + 1]) >> 2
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
