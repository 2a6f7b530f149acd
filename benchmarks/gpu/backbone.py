"""Times one backbone case from host memory to host memory: the `cuda` backend and its peers.

At batch 1 that is a 720 x 540 frame to its decision. At larger ones it is preprocessed pictures to distances.
"""

import itertools
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.gpu.cases import BACKBONES
from benchmarks.gpu.contest import Entrant, percentiles, run_contest
from benchmarks.gpu.turns import alone_on_the_gpu, preparing, tune_in_turns
from edge_infer import ViewClassifier
from edge_infer.backends import Backend, load_backend
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.export.build import build, find_builder
from edge_infer.export.stand_in import write_stand_in
from edge_infer.export.torch_peer import TorchPeer
from edge_infer.model_folder import ModelFolder
from edge_infer.synthetic import FOUR_CHAMBERS, draw_scan
from tests.support.backbones import error

TOLERANCE = 0.01
TUNING_S = 150
FRAMES_IN_A_ROUND, BATCHES_IN_A_ROUND, PACED_FRAMES = 300, 10, 120


def draw_heartbeat() -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    scans = (draw_scan(FOUR_CHAMBERS, rng, 480, 600, 0.3 * np.sin(phase)) for phase in np.linspace(0, np.pi, 23))
    return [np.pad(scan, ((30, 30), (60, 60))) for scan in scans]


def time_calls(call: Callable[[], object], count: int, pace_s: float = 0.0) -> list[float]:
    started, times_ms = time.perf_counter(), []
    for _ in range(count):
        if pace_s:
            time.sleep((started - time.perf_counter()) % pace_s)
        before = time.perf_counter()
        call()
        times_ms.append(1000 * (time.perf_counter() - before))
    return times_ms


def time_paced(classifier: ViewClassifier, fps: int) -> dict:
    """Colour frames of 1920 x 1080 at a camera's pace. A chip that idles between frames lowers its clocks."""
    screens = [cv2.cvtColor(cv2.resize(frame, (1920, 1080)), cv2.COLOR_GRAY2RGB) for frame in draw_heartbeat()]
    results = classifier.stream(itertools.cycle(screens), fps=fps)
    times_ms = time_calls(partial(next, results), 1 + PACED_FRAMES, 1 / fps)[1:]
    return percentiles(times_ms) | {"missed": sum(time_ms > 1000 / fps for time_ms in times_ms)}


def load_peers(half: Path) -> dict[str, Callable[[], Backend]]:
    network = ModelFolder.open(half).network(features=True)

    def tensorrt() -> Backend:
        find_builder()
        with alone_on_the_gpu():
            build(half)
        return load_backend(network, "tensorrt")

    return {
        "torch eager": partial(TorchPeer, network, 1, None),
        "onnxruntime-cuda": partial(load_backend, network, "onnxruntime-cuda"),
        "tensorrt": tensorrt,
        "torch.compile default": partial(TorchPeer, network, 1, "default"),
        "torch.compile max-autotune": partial(TorchPeer, network, 1),
    }


class Case:
    def __init__(self, name: str) -> None:
        backbone, self.batch = BACKBONES[name]
        self.half = Path(f"{name}-fp16")
        write_stand_in(f"{name}-fp32", backbone, "fp32")
        write_stand_in(self.half, backbone, "fp16")
        self.model = ModelFolder.open(Path(f"{name}-fp32"))
        self.exact = OnnxSession(self.model.backbone, 1)(self.model.probes[:, None])
        self.classifiers: dict[str, ViewClassifier] = {}

    def enter(self, label: str, backend: Backend) -> Entrant:
        probes = self.model.probes
        batches = [np.arange(first, first + self.batch) % len(probes) for first in range(len(probes))]
        worst = max(float(error(backend.infer(probes[rows])["embedding"], self.exact[rows])) for rows in batches)
        if self.batch > 1:
            return Entrant(partial(time_calls, partial(backend.infer, probes[batches[0]]), BATCHES_IN_A_ROUND), worst)
        self.classifiers[label] = ViewClassifier(self.model, backend)
        results = self.classifiers[label].stream(itertools.cycle(draw_heartbeat()))
        return Entrant(partial(time_calls, partial(next, results), FRAMES_IN_A_ROUND), worst)

    def enter_peer(self, label: str, load: Callable[[], Backend]) -> Entrant:
        if "compile" in label:
            return self.enter(label, load())
        backend = load()
        # cuDNN times its kernels on their first run, and the compiled peers inherit its choices.
        with alone_on_the_gpu():
            return self.enter(label, backend)

    def time_paced(self) -> dict:
        """Ours, and the last peer to load."""
        labels = dict.fromkeys([*self.classifiers][:1] + [*self.classifiers][-1:])
        paced = {
            f"{label}, {fps} fps": time_paced(self.classifiers[label], fps) for label in labels for fps in (30, 60)
        }
        return {"paced_1080p": paced} if paced else {}


def configure_libraries() -> None:
    torch.set_num_threads(1)  # or its idle threads would spin beside ours
    tune_in_turns()


def main(name: str) -> None:
    with preparing():
        configure_libraries()
        case, started = Case(name), time.perf_counter()
        backend = load_backend(case.model.network(features=True), "cuda")
        load_s = time.perf_counter() - started
        backend.tune(case.batch, TUNING_S)
        ours = case.enter("ours", backend)
        kernels_ms = {launch: round(time_ms, 5) for launch, time_ms in backend.kernel_times_ms(case.batch).items()}
    facts = {"load_s": round(load_s, 1), "prepared_on_gpu": backend.prepares_scans and case.batch == 1}
    facts["launches_overlap"] = backend.overlaps(backend.graph_size(case.batch))
    facts |= {"kernels_ms": kernels_ms, "versions": {"torch": torch.__version__}}
    peers = {label: partial(case.enter_peer, label, load) for label, load in load_peers(case.half).items()}
    run_contest(name, ours, peers, TOLERANCE, facts, case.time_paced)


if __name__ == "__main__":
    main(sys.argv[1])
