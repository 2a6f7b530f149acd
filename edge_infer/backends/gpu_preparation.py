"""Prepares a scan inside a backend's CUDA graph. The host only crops and halves it."""

import math

from edge_infer.kernels.cuda.memory import DeviceArray, pinned_array
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Stream
from edge_infer.preprocess import Prepared, ScanArea
from edge_infer.preprocess.levels import levelling_tables
from edge_infer.preprocess.resize import HALVED_FROM, halve
from edge_infer.sources.frame import Grey


class GpuPreparation:
    """Does as `prepare_area` does, into `pixels` (1, 1, size, size). It holds one scan at a time. Needs Triton."""

    def __init__(self, pixels: DeviceArray, overlap: bool) -> None:
        from edge_infer.kernels.prepare import plan

        self._size_px = size_px = pixels.shape[-1]
        launches, shared = plan(levelling_tables(), size_px, math.ceil(HALVED_FROM * size_px))
        self._shared = {name: pinned_array(pixels.gpu, buffer.shape, buffer.dtype) for name, buffer in shared.items()}
        self._addresses = {shared[name]: array.ctypes.data for name, array in self._shared.items()}
        self._addresses[launches.outputs["pixels"]] = pixels.address
        self._program = Program(pixels.gpu, launches.overlapping(overlap), self._addresses)
        self._shared["shape"][:] = 1
        self._area: ScanArea | None = None

    def enqueue(self, stream: Stream) -> None:
        self._program.enqueue(stream, self._addresses)

    def put(self, image: Grey, area: ScanArea) -> None:
        halved = halve(image, area.box, self._size_px)
        self._shared["scan"][: halved.size].reshape(halved.shape)[:] = halved
        if area is not self._area:  # a stream holds its area for many frames
            self._shared["shape"][:] = halved.shape
            self._shared["inside"][:] = area.mask(self._size_px)
            self._area = area

    def take(self, area: ScanArea) -> Prepared:
        """Once the GPU has finished."""
        return Prepared(self._shared["pixels"].copy(), area, bool(self._shared["blank"][0]))
