"""The `cuda` backend: our Triton kernels for backbone and head, in one CUDA graph. Needs neither TensorRT nor torch."""

import json
import logging
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.backends.base import Network
from edge_infer.backends.cuda_graph import CudaGraphBackend
from edge_infer.backends.efficientnet_reader import read_efficientnet
from edge_infer.errors import BackendError
from edge_infer.kernels.cuda.driver import open_gpu
from edge_infer.kernels.cuda.memory import DeviceArray
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Stream
from edge_infer.system import cache
from edge_infer.system.gpu import gpu_errors

if TYPE_CHECKING:
    from edge_infer.kernels.mbconv.gpu.planner import Choices

TUNING_S = 60.0
_log = logging.getLogger(__name__)


class CudaBackend(CudaGraphBackend):
    name = "cuda"
    stream_count = 2

    def __init__(self, network: Network, threads: int) -> None:
        backbone = read_efficientnet(network.backbone, half_allowed=True)
        try:
            import triton

            from edge_infer.kernels.mbconv.gpu import planner
        except ImportError as error:
            raise BackendError("Triton is missing; in the edge-infer checkout, run: pip install '.[cuda]'") from error
        with gpu_errors():
            self._gpu = gpu = open_gpu(0)
            self._start(network, threads, gpu, head_inside=False)
        self._backbone = planner.GpuBackbone(backbone)
        sources = b"".join(path.read_bytes() for path in sorted(Path(planner.__file__).parent.glob("*.py")))
        setting = f"{gpu.name} {gpu.target} {triton.__version__}".encode() + sources
        self._key = f"{cache.short_hash(network.backbone)}-{cache.short_hash(setting)}"

    def tune(self, batch: int = 1, budget_s: float = TUNING_S) -> None:
        """Find the fastest tiles for this GPU and batch size, unless they are cached. Later loads use them."""
        from edge_infer.kernels.mbconv.gpu.tuner import tune

        batch = self.graph_size(batch)
        if self._stored_choices(batch):
            return
        _log.info(f"Tuning the GPU kernels for a batch of {batch}, for about {budget_s:g} s.")
        with self._lock, gpu_errors():
            schedule = self._backbone.schedule(batch, self._gpu.target)
            choices = json.dumps(asdict(tune(self._gpu, schedule, self._probes(batch), budget_s)))
            cache.store(cache.cache_folder() / "tiles", f"{self._key}-{batch}", ".json", choices.encode())
            self._forget_graphs()

    def kernel_times_ms(self, batch: int = 1) -> dict[str, float]:
        from edge_infer.kernels.mbconv.gpu.tuner import kernel_times_ms

        batch = self.graph_size(batch)
        schedule = self._backbone.schedule(batch, self._gpu.target)
        with self._lock, gpu_errors():
            return kernel_times_ms(self._gpu, schedule, self._probes(batch), self._choices(batch))

    def _probes(self, batch: int) -> Picture:
        probes = self._network.probes
        return probes[np.arange(batch) % len(probes)]

    def _stored_choices(self, batch: int) -> bytes | None:
        return cache.fetch(cache.cache_folder() / "tiles", f"{self._key}-{batch}", ".json")

    def _choices(self, batch: int) -> "Choices":
        from edge_infer.kernels.mbconv.gpu.planner import Choices

        return Choices(**json.loads(self._stored_choices(batch) or "{}"))

    def overlaps(self, batch: int) -> bool:
        return self._choices(batch).overlap

    def _bind_backbone(
        self, stream: Stream, pixels: DeviceArray, results: dict[str, DeviceArray]
    ) -> Callable[[], None]:
        schedule = self._backbone.schedule(pixels.shape[0], stream.gpu.target)
        addresses = {schedule.pixels: pixels.address, schedule.features: results["features"].address}
        program = Program(stream.gpu, schedule.plan(self._choices(pixels.shape[0])), addresses)
        return lambda: program.enqueue(stream, addresses)
