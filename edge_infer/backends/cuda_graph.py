"""What GPU backends share: upload, backbone, head and download as one CUDA graph for each batch size."""

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from itertools import cycle

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.backends.base import GPU_LANES, Backend, Network, Outputs, gpu_errors
from edge_infer.kernels.cuda.driver import Gpu
from edge_infer.kernels.cuda.memory import DeviceArray, pinned_array
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Graph, Stream
from edge_infer.kernels.plan import Buffer

LARGEST_BATCH = 64  # more pictures than this run in parts
_SPLIT_FROM = 32  # in a smaller batch, the copy is too short to be worth hiding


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

    def start(self, pixels: Picture) -> Callable[[], Outputs]:
        """Queue the work, and return a function that waits for its results."""
        self._pixels[: len(pixels), 0] = pixels
        self._graph.launch(self._stream)

        def finish() -> Outputs:
            self._stream.synchronise()
            return {name: array[: len(pixels)].copy() for name, array in self._results.items()}

        return finish


class CudaGraphBackend(Backend):
    """A subclass supplies the backbone. Batches are padded to a power of two, so a stream has at most seven graphs.

    With two streams, a large batch runs in parts that take turns on them, and one is copied while another is computed.
    """

    stream_count = 1

    def _start(self, network: Network, threads: int, gpu: Gpu, head_inside: bool) -> None:
        """With `head_inside`, the backbone gives the head's outputs. Otherwise the fused head follows it."""
        self.lanes = min(threads, GPU_LANES)
        self._network, self._head_inside = network, head_inside
        self._streams = [Stream(gpu) for _ in range(self.stream_count)]
        self._replays: dict[tuple[Stream, int], _Replay] = {}
        self._lock = threading.Lock()

    @abstractmethod
    def _bind_backbone(
        self, stream: Stream, pixels: DeviceArray, results: dict[str, DeviceArray]
    ) -> Callable[[], None]:
        """A function that queues the backbone on `stream`, from `pixels` (N, 1, size, size) to `results`.

        It must not refer to `self`: a cycle would keep GPU memory until the garbage collector runs.
        """

    def graph_size(self, count: int) -> int:
        """The batch size of the graphs that run this many pictures."""
        part = -(-count // self.stream_count) if count >= _SPLIT_FROM else count
        return min(LARGEST_BATCH, 1 << (part - 1).bit_length())

    def infer(self, pixels: Picture) -> Outputs:
        size, parts, running = self.graph_size(len(pixels)), list[Outputs](), deque[Callable[[], Outputs]]()
        with self._lock, gpu_errors():
            for stream, at in zip(cycle(self._streams), range(0, len(pixels), size)):
                if len(running) == self.stream_count:
                    parts.append(running.popleft()())
                part = pixels[at : at + size]
                running.append(self._replay(stream, 1 << (len(part) - 1).bit_length()).start(part))
            parts += (finish() for finish in running)
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _replay(self, stream: Stream, batch: int) -> _Replay:
        if (stream, batch) not in self._replays:
            replay = self._capture(stream, batch)
            self._network.check_probes(lambda probes: replay.start(probes)(), batch)  # each size runs other kernels
            self._replays[stream, batch] = replay
        return self._replays[stream, batch]

    def _capture(self, stream: Stream, batch: int) -> _Replay:
        gpu, head = stream.gpu, self._network.head
        pixels = DeviceArray(gpu, (batch, 1, *self._network.probes.shape[1:]), np.uint8)
        if self._head_inside:
            results = {name: DeviceArray(gpu, (batch, width), np.float32) for name, width in head.outputs.items()}
            return _Replay(stream, pixels, self._bind_backbone(stream, pixels, results), results)
        features = Buffer((batch, head.width))
        program = Program(gpu, head.plan(features, gpu.target))
        backbone = self._bind_backbone(stream, pixels, {"features": program.arrays[features]})

        def work() -> None:
            backbone()
            program.enqueue(stream, {})

        results = {name: program.arrays[program.plan.outputs[name]] for name in head.outputs}
        return _Replay(stream, pixels, work, results)
