"""Times each stage of the path from a file to a decision."""

import itertools
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np

from edge_infer.backends import BACKENDS, Backend, load_backend
from edge_infer.bench.report import BenchReport, Timing
from edge_infer.errors import BackendError, UsageError
from edge_infer.model_folder import LoadedModel, ModelFolder
from edge_infer.preprocess import prepare_area, prepare_frame
from edge_infer.preprocess.tracking import AreaTracker
from edge_infer.progress import SILENT, Progress
from edge_infer.sources import Clip, Frame, open_video
from edge_infer.synthetic import FOUR_CHAMBERS, draw_scan
from edge_infer.system.machine import describe_machine
from edge_infer.tasks import TASKS
from edge_infer.views.classifier import ViewClassifier

Item = TypeVar("Item")
_LARGEST_BATCH = 256
_WARM_UP_FRAMES = 10
_DISTINCT_FRAMES = 16
_FEWEST_RUNS = 10
_PACES_FPS = (30, 60)


def bench(
    model: str | PathLike[str] | None = None,
    backend: str | None = None,
    *,
    batches: Sequence[int] = (1,),
    video: str | PathLike[str] | None = None,
    frames: int = 300,
    paced: bool = False,
    threads: int | None = None,
    peers: Sequence[type[Backend]] = (),
    progress: Progress = SILENT,
) -> BenchReport:
    """Time a model on one backend, or on each that works here. `video` defaults to a synthetic 720 x 540 clip.

    `peers` are further ways to run it, such as `edge_infer.export.torch_peer.TorchPeer`.
    """
    check_counts(frames, batches)
    folder = ModelFolder.open(model)
    task, manifest = TASKS[folder.manifest.task], folder.manifest
    task.check_options(paced=paced)
    others = {peer.name: peer for peer in peers}
    timings, load_s, refusals = list[Timing](), dict[str, float](), []
    with tempfile.TemporaryDirectory() as scratch:
        clip = open_video(video or _write_synthetic_clip(Path(scratch, "synthetic.mp4")))
        for name in [*(BACKENDS if backend is None else [backend]), *others]:
            started = time.perf_counter()
            try:
                network = ModelFolder.open(model).network()  # read again, since that is part of loading
                engine = others[name](network, 1) if name in others else load_backend(network, name, threads)
                classifier = task.classifier(folder, engine)
            except BackendError as error:
                refusals.append(str(error))
                continue
            load_s[classifier.backend] = round(time.perf_counter() - started, 3)
            with classifier:
                for batch in (1, *batches):
                    engine.tune(batch)
                del engine  # so that closing frees it
                stages = itertools.chain(
                    _time_stages(classifier, clip, frames) if task.live else (),
                    (_time_batch(classifier, clip, frames, batch) for batch in dict.fromkeys(batches)),
                    (_time_paced(classifier, clip, frames, fps) for fps in _PACES_FPS if paced),
                )
                timings += progress.track(stages, f"Timing {classifier.backend}", None)
    if not timings:
        raise BackendError(". ".join(refusals))
    for refusal in refusals:
        progress.note(f"Left out {refusal}")
    about = (manifest.backbone_name, manifest.preprocessing.size_px, manifest.precision)
    return BenchReport(describe_machine(), *about, threads, load_s, _peak_memory_mib(), timings)


def check_counts(frames: int, batches: Sequence[int]) -> None:
    if frames < 1:
        raise UsageError(f"frames is {frames}; expected at least 1")
    for batch in batches:
        if not 1 <= batch <= _LARGEST_BATCH:
            raise UsageError(f"a batch is {batch}; expected 1 to {_LARGEST_BATCH}")


def _time_stages(classifier: ViewClassifier, clip: Clip, count: int) -> Iterator[Timing]:
    size_px = classifier.manifest.preprocessing.size_px
    name = classifier.backend
    tracker = AreaTracker()
    stages: dict[str, Callable[[Any], Any]] = {
        "find": lambda frame: (frame.image, size_px, tracker.update(frame)),
        "preprocess": lambda found: prepare_area(*found).pixels[None],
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
    yield Timing.of(name, "file", latencies_ms, elapsed_s=time.perf_counter() - started)


def _time_batch(classifier: LoadedModel, clip: Clip, count: int, batch: int) -> Timing:
    size_px = classifier.manifest.preprocessing.size_px
    frames = itertools.islice(_looped(clip), _DISTINCT_FRAMES)
    pictures = np.stack([prepare_frame(frame, size_px).pixels for frame in frames])
    warm_up, times_ms = math.ceil(_WARM_UP_FRAMES / batch), list[float]()
    for run in range(warm_up + max(count // batch, min(count, _FEWEST_RUNS))):
        _timed(classifier.engine.infer, pictures[np.arange(run, run + batch) % len(pictures)], times_ms)
    return Timing.of(classifier.backend, "model", times_ms[warm_up:], batch)


def _time_paced(classifier: ViewClassifier, clip: Clip, count: int, fps: int) -> Timing:
    """Colour frames of 1920 x 1080 at a camera's pace. A chip that idles between frames lowers its clocks."""
    frames = itertools.islice(_looped(clip), _DISTINCT_FRAMES)
    screens = [cv2.cvtColor(cv2.resize(frame.image, (1920, 1080)), cv2.COLOR_GRAY2RGB) for frame in frames]
    started, times_ms = time.perf_counter(), list[float]()
    for screen in itertools.islice(itertools.cycle(screens), count):
        time.sleep((started - time.perf_counter()) % (1 / fps))  # a late result waits for the next frame
        _timed(classifier.predict, screen, times_ms)
    timing = Timing.of(classifier.backend, f"paced-{fps}", times_ms, elapsed_s=time.perf_counter() - started)
    return replace(timing, missed=sum(time_ms > 1000 / fps for time_ms in times_ms))


def _peak_memory_mib() -> int | None:
    if sys.platform != "linux":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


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
        stream.codec_context.width, stream.codec_context.height = 720, 540
        for scan in beat * 4:
            screen = np.pad(scan, ((30, 30), (60, 60)))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(screen, format="gray")))
        container.mux(stream.encode(None))
    return path
