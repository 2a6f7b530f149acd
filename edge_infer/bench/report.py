"""A benchmark's results, as `bench --json` prints them."""

import json
import math
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edge_infer.backends import GPU_BACKENDS
from edge_infer.errors import InputError

_LARGEST_FILE_BYTES = 2**20


@dataclass(frozen=True)
class Timing:
    """One stage on one backend. The times are for a whole batch."""

    backend: str
    stage: str
    batch: int
    runs: int
    p50_ms: float
    p95_ms: float
    p99_ms: float
    fps: float
    missed: int | None = None  # with paced input, the frames that were not decided before the next one came

    @staticmethod
    def of(backend: str, stage: str, times_ms: list[float], batch: int = 1, elapsed_s: float | None = None) -> "Timing":
        """`elapsed_s` is for frames whose times do not add up to it."""
        p50, p95, p99 = np.percentile(times_ms, (50, 95, 99)).round(4).tolist()
        fps = batch * len(times_ms) / (elapsed_s or sum(times_ms) / 1000)
        return Timing(backend, stage, batch, len(times_ms), p50, p95, p99, round(fps, 1))


@dataclass(frozen=True)
class BenchReport:
    machine: dict[str, Any]
    backbone: str
    size_px: int
    precision: str
    threads: int | None
    load_s: dict[str, float]  # by backend
    peak_memory_mib: int | None  # of the whole process, on the host
    timings: list[Timing]

    @property
    def model(self) -> str:
        return f"{self.backbone} at {self.size_px} px"

    def device(self, backend: str) -> str:
        if backend in (*GPU_BACKENDS, "torch.compile"):
            return str(self.machine["gpus"][0]["name"])
        return f"{self.machine['processor']}, {self.threads or self.machine['cores']} cores"

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def read(path: str | PathLike[str]) -> "BenchReport":
        try:
            with Path(path).open("rb") as file:
                fields = json.loads(file.read(_LARGEST_FILE_BYTES))
            report = BenchReport(**fields | {"timings": [Timing(**timing) for timing in fields["timings"]]})
            for timing in report.timings:
                report.device(timing.backend)
                if not all(0 <= value < math.inf for value in (timing.batch, timing.p50_ms, timing.p99_ms, timing.fps)):
                    raise ValueError("a time is not a number")
        except OSError as error:
            raise InputError(path, error.strerror or str(error)) from error
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(path, f"is not the output of `edge-infer bench --json` ({error})") from error
        return report
