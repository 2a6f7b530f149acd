"""Times each stage of the path from a file to a decision."""

import importlib.metadata
import itertools
import os
import platform
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from edge_infer.backends import BACKENDS
from edge_infer.cores import usable_cores
from edge_infer.errors import BackendError, UsageError
from edge_infer.preprocess import prepare
from edge_infer.progress import SILENT, Progress
from edge_infer.sources import Clip, Frame, open_video
from edge_infer.synthetic import FOUR_CHAMBERS, draw_scan
from edge_infer.views.classifier import ViewClassifier

Item = TypeVar("Item")
_WARM_UP_FRAMES = 10


@dataclass(frozen=True)
class Timing:
    """One stage on one backend, at batch 1."""

    backend: str
    stage: str
    frames: int
    p50_ms: float
    p95_ms: float
    p99_ms: float
    fps: float

    @staticmethod
    def of(backend: str, stage: str, times_ms: list[float], elapsed_s: float | None = None) -> "Timing":
        """`elapsed_s` is for frames that overlap, whose times do not add up to it."""
        p50, p95, p99 = np.percentile(times_ms, (50, 95, 99)).round(3).tolist()
        fps = len(times_ms) / (elapsed_s or sum(times_ms) / 1000)
        return Timing(backend, stage, len(times_ms), p50, p95, p99, round(fps, 1))


def bench(
    model: str | PathLike[str] | None = None,
    backend: str | None = None,
    *,
    video: str | PathLike[str] | None = None,
    frames: int = 300,
    threads: int | None = None,
    progress: Progress = SILENT,
) -> list[Timing]:
    """Time a model on one backend, or on each that works here. `video` defaults to a synthetic 720 x 540 clip."""
    if frames < 1:
        raise UsageError(f"frames is {frames}; expected at least 1")
    timings: list[Timing] = []
    refusals = []
    with tempfile.TemporaryDirectory() as scratch:
        clip = open_video(video or _write_synthetic_clip(Path(scratch, "synthetic.mp4")))
        for name in BACKENDS if backend is None else [backend]:
            try:
                classifier = ViewClassifier.load(model, name, threads=threads)
            except BackendError as error:
                refusals.append(str(error))
                continue
            with classifier:
                timings += progress.track(_time_stages(classifier, clip, frames), f"Timing {name}", None)
    if not timings:
        raise BackendError("; ".join(refusals))
    for refusal in refusals:
        progress.note(f"Left out {refusal}")
    return timings


def describe_machine() -> dict[str, Any]:
    """The hardware and versions that a timing belongs to."""
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):  # only Linux on x86 names it here
        processor = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip("\t :")
    versions = {"python": platform.python_version()}
    for name in ("edge-infer", "onnxruntime", "onnxruntime-gpu", "av", "numpy"):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return {
        "processor": processor,
        "cores": usable_cores(),
        "system": platform.system(),
        "versions": versions,
    }


def _time_stages(classifier: ViewClassifier, clip: Clip, count: int) -> Iterator[Timing]:
    size_px, name = classifier.manifest.preprocessing.size_px, classifier.backend
    stages: dict[str, Callable[[Any], Any]] = {
        "preprocess": lambda frame: prepare(frame.image, size_px, frame.region).pixels[None],
        **classifier.engine.stages(),
    }
    # Each frame goes through every stage in turn, so that caches are as cold as they are in use.
    times_ms: dict[str, list[float]] = {stage: [] for stage in ("decode", *stages)}
    looped = _looped(clip)
    for _ in range(_WARM_UP_FRAMES + count):
        value = _timed(next, looped, times_ms["decode"])
        for stage, work in stages.items():
            value = _timed(work, value, times_ms[stage])
    for stage, times in times_ms.items():
        yield Timing.of(name, stage, times[_WARM_UP_FRAMES:])

    live = classifier.stream(itertools.islice(looped, count))
    yield Timing.of(name, "live", [result.latency_ms for result in live])

    list(itertools.islice(classifier.stream(clip), _WARM_UP_FRAMES))
    latencies_ms: list[float] = []
    started = time.perf_counter()
    while len(latencies_ms) < count:
        results = itertools.islice(classifier.stream(clip), count - len(latencies_ms))
        latencies_ms += (result.latency_ms for result in results)
    yield Timing.of(name, "file", latencies_ms, time.perf_counter() - started)


def _timed(work: Callable[[Item], Any], item: Item, times_ms: list[float]) -> Any:
    started = time.perf_counter()
    result = work(item)
    times_ms.append(1000 * (time.perf_counter() - started))
    return result


def _looped(clip: Iterable[Frame]) -> Iterator[Frame]:
    while True:
        yield from clip


def _write_synthetic_clip(path: Path) -> Path:
    import av

    rng = np.random.default_rng(0)
    beat = [draw_scan(FOUR_CHAMBERS, rng, 480, 600, 0.3 * np.sin(phase)) for phase in np.linspace(0, np.pi, 15)]
    with av.open(os.fspath(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "crf": "28"})
        stream.width, stream.height = 720, 540
        for scan in beat * 4:
            screen = np.pad(scan, ((30, 30), (60, 60)))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(screen, format="gray")))
        container.mux(stream.encode(None))
    return path
