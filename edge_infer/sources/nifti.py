"""NIfTI-1 and NIfTI-2, through nibabel."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import nibabel
import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from edge_infer.arrays import Picture
from edge_infer.sources.packed import open_scan

_SECONDS = {"sec": 1, "msec": 1e-3, "usec": 1e-6}


class Nifti:
    def __init__(self, path: Path) -> None:
        self._path = path
        with open_scan(path) as file:
            header = _load(file).header
        self.shape: Sequence[int] = header.get_data_shape()
        # Only the fourth axis is time.
        step = header.get_zooms()[3] if len(self.shape) > 3 and self.shape[3] > 1 else 0
        self._interval_s = float(step) * _SECONDS.get(header.get_xyzt_units()[1], 0)

    def time_s(self, index: int) -> float | None:
        return index * self._interval_s if 0 < self._interval_s < 1 else None  # writers leave 1 s for "unknown"

    def slices(self, indices: Sequence[int]) -> Iterator[Picture]:
        with open_scan(self._path) as file:
            stack = _load(file).dataobj.reshape((*self.shape[:2], -1))
            for index in indices:
                try:
                    values = np.array(stack[..., index].T)
                except (OSError, ValueError) as error:  # nibabel's two ways to say that the data ended
                    raise EOFError from error
                yield structured_to_unstructured(values)[..., :3] if values.dtype.names else values


def _load(file: BinaryIO) -> Any:
    kind: Any = nibabel.Nifti2Image if file.read(8).endswith(b"n+2\0") else nibabel.Nifti1Image
    file.seek(0)
    return kind.from_file_map(kind.make_file_map({"image": file}), mmap=False)
