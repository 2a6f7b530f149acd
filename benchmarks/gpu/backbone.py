"""Times one backbone case from host memory to host memory: the `cuda` backend and its peers, interleaved.

At batch 1 that is a 720 x 540 frame to its decision. At larger ones it is preprocessed pictures to distances.
"""

import fcntl
import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from benchmarks.gpu.cases import BACKBONES
from benchmarks.gpu.measure import ROUNDS, gpu_lock, summarise
from edge_infer import ViewClassifier
from edge_infer.backends import Backend, load_backend
from edge_infer.backends.onnx_runtime import Session
from edge_infer.errors import BackendError
from edge_infer.export.build import build, find_builder
from edge_infer.export.stand_in import write_stand_in
from edge_infer.export.torch_peer import TorchPeer
from edge_infer.model_folder import ModelFolder
from edge_infer.synthetic import FOUR_CHAMBERS, draw_scan
from tests.backbones import error

TOLERANCE, TUNING_S = 0.01, 20


def timer(model: ModelFolder, backend: Backend, batch: int) -> Callable[[], list[float]]:
    """A function that gives one round's latencies in milliseconds."""
    rng = np.random.default_rng(0)
    if batch == 1:
        frames = [np.pad(draw_scan(FOUR_CHAMBERS, rng, 480, 600), ((30, 30), (60, 60))) for _ in range(20)]
        classifier = ViewClassifier(model, backend)
        return lambda: [result.latency_ms for result in classifier.stream(frames * 10)]
    pictures = model.probes[rng.integers(3, size=batch)]

    def run() -> list[float]:
        marks = [time.perf_counter()]
        for _ in range(10):
            backend.infer(pictures)
            marks.append(time.perf_counter())
        return (1000 * np.diff(marks)).tolist()

    return run


def contenders(half: Path) -> dict[str, Callable[[], Backend]]:
    """Quickest to load first. Those that are not installed raise BackendError."""
    network = ModelFolder.read(half).network(features=True)

    def tensorrt() -> Backend:
        find_builder()
        build(half)
        return load_backend(network, "tensorrt")

    return {
        "torch eager in a CUDA graph": partial(TorchPeer, network, 1, None),
        "onnxruntime-cuda": partial(load_backend, network, "onnxruntime-cuda"),
        "torch.compile default": partial(TorchPeer, network, 1, "default"),
        "tensorrt": tensorrt,
        "torch.compile max-autotune": partial(TorchPeer, network, 1),
    }


def main(name: str) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "4"
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    backbone, batch = BACKBONES[name]
    for precision in ("fp32", "fp16"):
        write_stand_in(f"{name}-{precision}", backbone, precision)
    model = ModelFolder.read(Path(f"{name}-fp32"))
    rows = np.arange(batch) % len(model.probes)
    exact, rounds, errors, absent = Session(model.backbone, 1)(model.probes[:, None])[rows], {}, {}, {}

    def enter(label: str, backend: Backend) -> None:
        errors[label] = float(error(backend.infer(model.probes[rows])["embedding"], exact))
        rounds[label] = timer(model, backend, batch)

    with gpu_lock(fcntl.LOCK_SH):
        ours = load_backend(model.network(features=True), "cuda")
    with gpu_lock(fcntl.LOCK_EX):
        ours.tune(batch, TUNING_S)
        kernels = {key: round(value, 5) for key, value in ours.kernel_times_ms(batch).items()}
        enter("ours", ours)
    if not errors["ours"] <= TOLERANCE:
        sys.exit(f"our features are off by {errors['ours']:.2g}, so they were not timed")
    failures = {}
    for label, load in contenders(Path(f"{name}-fp16")).items():
        try:
            with gpu_lock(fcntl.LOCK_SH):
                enter(label, load())
        except BackendError as refusal:
            absent[label] = str(refusal)
            continue
        except Exception as failure:  # the other peers are still worth timing
            failures[label] = type(failure).__name__
            traceback.print_exc()
            continue
        times_ms = {each: [] for each in rounds}
        with gpu_lock(fcntl.LOCK_EX):
            for number in range(ROUNDS):
                for each, run in rounds.items():
                    times_ms[each] += run() * bool(number)  # the first round warms up
        more = {"kernels_ms": kernels, "absent": absent, "versions": {"torch": torch.__version__}}
        print(json.dumps(summarise(times_ms, errors) | more))
    if failures:
        sys.exit(f"these peers failed: {failures}")


if __name__ == "__main__":
    main(sys.argv[1])
