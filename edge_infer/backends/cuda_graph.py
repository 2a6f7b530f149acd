"""What GPU backends share: upload, backbone, head and download as one CUDA graph for each batch size."""

import threading
from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.backends.base import GPU_LANES, Backend, Network, Outputs, gpu_errors
from edge_infer.kernels.cuda.driver import Gpu
from edge_infer.kernels.cuda.memory import DeviceArray, pinned_array
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Graph, Stream
from edge_infer.kernels.plan import Buffer

LARGEST_BATCH = 64  # more pictures than this run in parts


class _Replay:
    """One batch size's graph, with the memory that it is fixed to."""

    def __init__(
        self, stream: Stream, pixels: DeviceArray, work: Callable[[], None], results: dict[str, DeviceArray]
    ) -> None:
        self._stream, self._fixed = stream, (pixels, work, results)
        self._pixels = pinned_array(stream.gpu, pixels.shape, pixels.dtype)
        self._results = {name: pinned_array(stream.gpu, array.shape, array.dtype) for name, array in results.items()}

        def enqueue() -> None:
            stream.copy(pixels.address, self._pixels.ctypes.data, pixels.size_bytes)
            work()
            for name, array in results.items():
                stream.copy(self._results[name].ctypes.data, array.address, array.size_bytes)

        self._graph = Graph(stream, enqueue)

    def __call__(self, pixels: Picture) -> Outputs:
        self._pixels[: len(pixels), 0] = pixels
        self._graph.launch(self._stream)
        self._stream.synchronise()
        return {name: array[: len(pixels)].copy() for name, array in self._results.items()}


class CudaGraphBackend(Backend):
    """A subclass supplies the backbone. Batches are padded to a power of two, so there are at most seven graphs."""

    def _start(self, network: Network, threads: int, gpu: Gpu, head_inside: bool) -> None:
        """With `head_inside`, the backbone gives the head's outputs. Otherwise the fused head follows it."""
        self.lanes = min(threads, GPU_LANES)
        self._network, self._head_inside = network, head_inside
        self._stream = Stream(gpu)
        self._replays: dict[int, _Replay] = {}
        self._lock = threading.Lock()

    @abstractmethod
    def _bind_backbone(self, pixels: DeviceArray, results: dict[str, DeviceArray]) -> Callable[[], None]:
        """A function that queues the backbone on `_stream`, from `pixels` (N, 1, size, size) to `results`.

        It must not refer to `self`: a cycle would keep GPU memory until the garbage collector runs.
        """

    def infer(self, pixels: Picture) -> Outputs:
        if len(pixels) > LARGEST_BATCH:
            parts = [self.infer(pixels[at : at + LARGEST_BATCH]) for at in range(0, len(pixels), LARGEST_BATCH)]
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        batch = 1 << (len(pixels) - 1).bit_length()
        with self._lock, gpu_errors():
            if batch not in self._replays:
                replay = self._capture(batch)
                self._network.check_probes(replay, batch)  # each size runs other kernels
                self._replays[batch] = replay
            return self._replays[batch](pixels)

    def _capture(self, batch: int) -> _Replay:
        stream, gpu, head = self._stream, self._stream.gpu, self._network.head
        pixels = DeviceArray(gpu, (batch, 1, *self._network.probes.shape[1:]), np.uint8)
        if self._head_inside:
            results = {name: DeviceArray(gpu, (batch, width), np.float32) for name, width in head.outputs.items()}
            return _Replay(stream, pixels, self._bind_backbone(pixels, results), results)
        features = Buffer((batch, head.width))
        program = Program(gpu, head.plan(features, gpu.target))
        backbone = self._bind_backbone(pixels, {"features": program.arrays[features]})

        def work() -> None:
            backbone()
            program.enqueue(stream, {})

        results = {name: program.arrays[program.plan.outputs[name]] for name in head.outputs}
        return _Replay(stream, pixels, work, results)
