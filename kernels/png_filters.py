"""Undoes PNG's row filters at one byte a pixel, with no branch on a pixel's value. Pillow is the reference."""

import numba
import numpy as np
from numpy.typing import NDArray


@numba.njit("boolean(uint8[:, ::1])", cache=True, nogil=True)
def unfilter(rows: NDArray[np.uint8]) -> bool:
    """In place, for rows (H, 1 + W) that each start with their filter's number. False if there is no such filter."""
    above = np.zeros(rows.shape[1] - 1, np.uint8)
    for number in range(len(rows)):
        kind, row = rows[number, 0], rows[number, 1:]
        left = corner = 0
        if kind == 1:
            for at in range(len(row)):
                row[at] = left = (row[at] + left) & 255
        elif kind == 2:
            for at in range(len(row)):
                row[at] += above[at]
        elif kind == 3:
            for at in range(len(row)):
                row[at] = left = (row[at] + ((left + above[at]) >> 1)) & 255
        elif kind == 4:
            for at in range(len(row)):
                # Of left, up and corner, the nearest to left + up - corner. A difference's sign bits are the mask.
                up = int(np.int32(above[at]))
                low, high, pivot = min(left, up), max(left, up), 3 * corner - up - left
                guess = low ^ ((low ^ corner) & ((pivot - high) >> 63))
                guess = high ^ ((high ^ guess) & ((low - pivot) >> 63))
                row[at] = left = (row[at] + guess) & 255
                corner = up
        elif kind != 0:
            return False
        above = row
    return True
