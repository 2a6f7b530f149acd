"""A host's frame on a GPU, cropped and resized there, so that only small pictures cross to the CPU."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_infer.kernels.cuda.driver import Gpu
from edge_infer.kernels.cuda.memory import Borrowed, DeviceArray, pinned_array
from edge_infer.kernels.cuda.program import Kernels
from edge_infer.kernels.cuda.streams import Stream
from edge_infer.kernels.plan import Buffer, Launch

_BYTES = np.dtype(np.uint8)
_SOURCE, _TARGET = Buffer((), _BYTES, aligned=False), Buffer((), _BYTES)


@dataclass(frozen=True)
class DevicePicture:
    """Stands in for a grey array (H, W), as far as slicing it and `resized` go."""

    resizer: "Resizer"
    owner: object  # keeps the memory alive
    address: int  # of its lowest byte
    start: int  # from there to the first pixel's red or grey
    shape: tuple[int, int]
    strides: tuple[int, int, int]  # down, across and from red towards blue. The last is 0 for grey.

    def __getitem__(self, window: tuple[slice, slice]) -> "DevicePicture":
        down, across = (range(length)[part] for length, part in zip(self.shape, window, strict=True))
        start = int(self.start + down.start * self.strides[0] + across.start * self.strides[1])
        return replace(self, start=start, shape=(len(down), len(across)))

    def resized(self, shapes: Sequence[tuple[int, int]], nearest: bool) -> NDArray[Any]:
        """On the host, after passing through each of `shapes` in turn."""
        return self.resizer.run(self, shapes, nearest)


class Resizer:
    """The kernels and the working memory for one GPU. Threads take turns."""

    def __init__(self, gpu: Gpu) -> None:
        from edge_infer.kernels import resample

        # On the default stream, which is where pycuda works when it names none.
        self._kernel, self._block, self._stream = resample.resample, resample.BLOCK, Stream(gpu, 0)
        self._kernels, self._lock = Kernels(gpu), threading.Lock()
        self._halves: list[DeviceArray] = []
        self._result = np.empty(0, np.uint8)

    def borrow(self, frame: Borrowed, bgr: bool) -> DevicePicture:
        """`frame` is uint8 (H, W) or (H, W, 1 or 3), and spans less than 2 GiB."""
        frame.await_producer(self._stream)
        (height, width), (down, across) = frame.shape[:2], frame.strides[:2]
        step = frame.strides[2] if frame.shape[2:] == (3,) else 0
        start = frame.bytes_before + 2 * step * bgr
        strides = (down, across, -step if bgr else step)
        return DevicePicture(self, frame, frame.address - frame.bytes_before, start, (height, width), strides)

    def run(self, picture: DevicePicture, shapes: Sequence[tuple[int, int]], nearest: bool) -> NDArray[Any]:
        stream, most, last = (
            self._stream,
            max(height * width for height, width in shapes),
            shapes[-1][0] * shapes[-1][1],
        )
        with self._lock:
            if not self._halves or self._halves[0].size_bytes < most:
                self._halves = [DeviceArray(stream.gpu, (2 * most,), np.uint8) for _ in range(2)]
            if len(self._result) < last:
                self._result = pinned_array(stream.gpu, (last,), np.uint8)
            for turn, (height, width) in enumerate(shapes):
                arguments = (_SOURCE, _TARGET, picture.start, *picture.strides, *picture.shape, height, width)
                constants = {"COLOUR": bool(picture.strides[2]), "NEAREST": nearest, "BLOCK": self._block}
                launch = Launch(self._kernel, -(-height * width // self._block), arguments, constants, warps=4)
                target = self._halves[turn % 2].address
                self._kernels.load(launch).enqueue(launch, {_SOURCE: picture.address, _TARGET: target}, stream)
                picture = DevicePicture(self, None, target, 0, (height, width), (width, 1, 0))
            stream.copy(self._result.ctypes.data, picture.address, last)
            stream.synchronise()
            return self._result[:last].reshape(shapes[-1]).copy()
