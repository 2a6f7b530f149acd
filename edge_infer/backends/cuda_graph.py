"""What GPU backends share: from host memory through backbone and head to host memory, as one CUDA graph."""

import logging
import math
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.backends.base import GPU_LANES, Backend, Network, Outputs, Scan
from edge_infer.backends.gpu_preparation import GpuPreparation
from edge_infer.errors import BackendError
from edge_infer.kernels.cuda.driver import CudaError, Gpu
from edge_infer.kernels.cuda.memory import DeviceArray, pinned_array
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Graph, Stream
from edge_infer.kernels.plan import Buffer
from edge_infer.preprocess import Prepared, ScanArea, prepare
from edge_infer.sources.frame import Grey
from edge_infer.system.gpu import gpu_errors

LARGEST_BATCH = 64  # more pictures than this run in parts
_SPLIT_FROM = 32  # in a smaller batch, the copy is too short to be worth hiding
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Bound:
    """The network at one batch size, with the memory that it is fixed to."""

    stream: Stream
    pixels: DeviceArray
    enqueue: Callable[[], None]  # from `pixels` to `results`
    results: Outputs  # in pinned memory
    overlaps: bool


class _BatchReplay:
    """A graph that starts from prepared pictures."""

    def __init__(self, bound: _Bound, record: Callable[[Stream, Callable[[], None]], Graph]) -> None:
        self.bound = bound
        self._pixels = pixels = pinned_array(bound.stream.gpu, bound.pixels.shape, bound.pixels.dtype)

        def enqueue() -> None:
            bound.stream.copy(bound.pixels.address, pixels.ctypes.data, pixels.nbytes)
            bound.enqueue()

        self._graph = record(bound.stream, enqueue)

    def start(self, pixels: Picture) -> Callable[[], Outputs]:
        """Queue the work, and return a function that waits for its results."""
        self._pixels[: len(pixels), 0] = pixels
        self._graph.launch(self.bound.stream)

        def finish() -> Outputs:
            self.bound.stream.synchronise()
            return {name: array[: len(pixels)].copy() for name, array in self.bound.results.items()}

        return finish


class _ScanReplay:
    """A graph that starts from one scan, and prepares it."""

    def __init__(self, bound: _Bound, record: Callable[[Stream, Callable[[], None]], Graph]) -> None:
        self._bound = bound
        self._preparation = preparation = GpuPreparation(bound.pixels, bound.overlaps)

        def enqueue() -> None:
            preparation.enqueue(bound.stream)
            bound.enqueue()

        self._graph = record(bound.stream, enqueue)

    def run(self, scan: Scan) -> tuple[Prepared, Outputs]:
        """The GPU starts on the likely area while the host locates the scan. If that was wrong, it runs again."""
        stream = self._bound.stream
        if scan.likely is None:
            area = scan.locate()
        else:
            self._start(scan.image, scan.likely)
            try:
                area = scan.locate()
            finally:
                stream.synchronise()
        if area is not scan.likely:
            self._start(scan.image, area)
            stream.synchronise()
        return self._preparation.take(area), {name: array.copy() for name, array in self._bound.results.items()}

    def _start(self, image: Grey, area: ScanArea) -> None:
        self._preparation.put(image, area)
        self._graph.launch(self._bound.stream)


class CudaGraphBackend(Backend):
    """A subclass supplies the backbone. Batches are padded to a power of two, so a stream has at most seven sizes.

    With two streams, a large batch runs in parts that take turns on them, and one is copied while another is computed.
    """

    stream_count = 1

    def _start(self, network: Network, threads: int, gpu: Gpu, head_inside: bool) -> None:
        """With `head_inside`, the backbone gives the head's outputs. Otherwise the fused head follows it."""
        self.lanes = min(threads, GPU_LANES)
        self._network, self._head_inside = network, head_inside
        self._streams = [Stream(gpu) for _ in range(self.stream_count)]
        self._replays: dict[tuple[Stream, int], _BatchReplay] = {}
        self._scan_replay: _ScanReplay | None = None
        self.prepares_scans = not head_inside  # it is inside where our kernels cannot run
        self._lock = threading.Lock()

    @abstractmethod
    def _bind_backbone(
        self, stream: Stream, pixels: DeviceArray, results: dict[str, DeviceArray]
    ) -> Callable[[], None]:
        """A function that queues the backbone on `stream`, from `pixels` (N, 1, size, size) to `results`.

        It must not refer to `self`: a cycle would keep GPU memory until the garbage collector runs.
        """

    def overlaps(self, batch: int) -> bool:
        """Whether our launches overlap in the graph of this size. They do only where that has been tried."""
        return False

    def _record(self, stream: Stream, enqueue: Callable[[], None]) -> Graph:
        return Graph(stream, enqueue)

    def _forget_graphs(self) -> None:
        self._replays.clear()
        self._scan_replay = None

    def graph_size(self, count: int) -> int:
        """The batch size of the graphs that run this many pictures."""
        part = math.ceil(count / self.stream_count) if count >= _SPLIT_FROM else count
        return min(LARGEST_BATCH, 1 << (part - 1).bit_length())

    def infer(self, pixels: Picture) -> Outputs:
        size = self.graph_size(len(pixels))
        parts = list[Outputs]()
        running = deque[Callable[[], Outputs]]()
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

    def infer_scan(self, scan: Scan, size_px: int, one_lane: bool = False) -> tuple[Prepared, Outputs]:
        with self._lock:
            try:  # not `gpu_errors`, which would cost a frame more than a call to the driver does
                if replay := self._scan_replay or self._capture_scan():
                    return replay.run(scan)
            except CudaError as error:
                raise BackendError(str(error)) from error
        return super().infer_scan(scan, size_px, one_lane)

    def ready_for_scans(self) -> None:
        super().ready_for_scans()
        with self._lock, gpu_errors():
            self._scan_replay = self._scan_replay or self._capture_scan()

    def _capture_scan(self) -> _ScanReplay | None:
        """None where the GPU cannot be trusted to prepare a scan as the host would."""
        if not self.prepares_scans:
            return None
        replay = _ScanReplay(self._replay(self._streams[0], 1).bound, self._record)
        probe = self._network.probes[0]
        wider = np.hstack([probe, probe[:, : len(probe) // 3]])  # so that it has to be interpolated
        expected = prepare(wider, len(probe))
        found, _ = replay.run(Scan(wider, lambda: expected.area))
        if found.blank == expected.blank and np.abs(found.pixels.astype(int) - expected.pixels).mean() < 1:
            self._scan_replay = replay
        else:
            _log.warning("This GPU prepares a probe in another way than the CPU does, so the CPU will prepare frames.")
            self.prepares_scans = False
        return self._scan_replay

    def _replay(self, stream: Stream, batch: int) -> _BatchReplay:
        if (stream, batch) not in self._replays:
            replay = _BatchReplay(self._bind(stream, batch), self._record)
            self._network.check_probes(lambda probes: replay.start(probes)(), batch)  # each size runs other kernels
            self._replays[stream, batch] = replay
        return self._replays[stream, batch]

    def _bind(self, stream: Stream, batch: int) -> _Bound:
        gpu, head, overlaps = stream.gpu, self._network.head, self.overlaps(batch)
        pixels = DeviceArray(gpu, (batch, 1, *self._network.probes.shape[1:]), np.uint8)
        results = {name: pinned_array(gpu, (batch, width), np.float32) for name, width in head.outputs.items()}
        if self._head_inside:
            to_copy = {name: DeviceArray(gpu, array.shape, array.dtype) for name, array in results.items()}
            steps = [self._bind_backbone(stream, pixels, to_copy)]
        else:
            features = Buffer((batch, head.width))
            plan = head.plan(features, gpu.target).overlapping(overlaps)
            # The head stores its results straight into pinned memory, but the features must stay on the GPU.
            pinned = {plan.outputs[name]: array.ctypes.data for name, array in results.items()}
            pinned.pop(features, None)
            program = Program(gpu, plan, pinned)
            to_copy = {name: program.arrays[features] for name in results if plan.outputs[name] is features}
            backbone = self._bind_backbone(stream, pixels, {"features": program.arrays[features]})
            steps = [backbone, lambda: program.enqueue(stream, pinned)]

        def enqueue() -> None:
            for step in steps:
                step()
            for name, array in to_copy.items():
                stream.copy(results[name].ctypes.data, array.address, array.size_bytes)

        return _Bound(stream, pixels, enqueue, results, overlaps)
