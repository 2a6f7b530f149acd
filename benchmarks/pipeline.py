"""Times the whole pipeline beside its two peers, interleaved in one run. Prints JSON.

python benchmarks/pipeline.py CHECKPOINT MODEL VIDEO
"""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from pytorch_ood.detector import Mahalanobis

from edge_infer import ViewClassifier, open_video
from edge_infer.model_folder import ModelFolder
from edge_infer.preprocess import prepare
from edge_infer.system.cores import usable_cores
from edge_infer.system.machine import describe_machine
from edge_infer.training.views.checkpoint import ViewCheckpoint

ROUNDS = 5
PAUSE_S = 0.5  # idle thread pools spin for a while

# One pass over the clip. It returns each frame's latency in milliseconds.
Pass = Callable[[], list[float]]


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started)


def bare_backbone(model: ModelFolder, video: Path) -> Pass:
    """ONNX Runtime on every core, with the frames decoded and preprocessed beforehand."""
    import onnxruntime  # after edge_infer, which turns its telemetry off

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = usable_cores()
    options.add_free_dimension_override_by_name("batch", 1)
    session = onnxruntime.InferenceSession(model.backbone, options, ["CPUExecutionProvider"])
    size = model.manifest.preprocessing.size_px
    inputs = [{"pixels": prepare(frame.image, size).pixels[None, None]} for frame in open_video(video)]
    return lambda: [timed(lambda feed=feed: session.run(None, feed)) for feed in inputs]


def plain_script(checkpoint: Path, model: ModelFolder, video: Path) -> Pass:
    """OpenCV, timm and pytorch-ood, with the same weights and statistics, and no search for the scan."""
    backbone = (
        ViewCheckpoint.read(checkpoint).best_network(checkpoint)[0].backbone.to(memory_format=torch.channels_last)
    )
    size, means = model.manifest.preprocessing.size_px, torch.from_numpy(model.head.scorer.classes.means).float()
    detector = Mahalanobis(backbone)
    labels = torch.arange(2 * backbone.width) % len(means)
    detector.fit_features(torch.randn(len(labels), backbone.width), labels)
    whitening = torch.from_numpy(model.head.scorer.classes.whitening)
    detector.mu, detector.precision = means, whitening.T @ whitening

    @torch.inference_mode()
    def score(frame: np.ndarray) -> float:
        grey = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY), (size, size))
        return float(detector.predict_features(backbone(torch.from_numpy(grey)[None, None])))

    def run() -> list[float]:
        capture, latencies = cv2.VideoCapture(str(video)), []
        while (frame := capture.read()[1]) is not None:
            latencies.append(timed(lambda: score(frame)))
        return latencies

    return run


def first_result_s(video: Path) -> float:
    """From starting the command, with the starter model, to its first frame's row."""
    started = time.perf_counter()
    command = [Path(sys.executable).with_name("edge-infer"), "run", "--video", video, "--output", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        json.loads(process.stdout.readline())
        elapsed_s = time.perf_counter() - started
        process.terminate()
    return elapsed_s


def main(checkpoint: Path, folder: Path, video: Path) -> None:
    model, ours = ModelFolder.open(folder), ViewClassifier.load(folder)
    frames = [frame.image for frame in open_video(video)]
    passes: dict[str, Pass] = {
        "edge-infer, file": lambda: [result.latency_ms for result in ours.stream(open_video(video))],
        "edge-infer, live": lambda: [result.latency_ms for result in ours.stream(frames)],
        "onnxruntime, bare backbone": bare_backbone(model, video),
        "plain script": plain_script(checkpoint, model, video),
    }
    rates, latencies = {name: [] for name in passes}, {name: [] for name in passes}
    for number in range(ROUNDS + 1):
        for name, run in passes.items():
            time.sleep(PAUSE_S)
            started = time.perf_counter()
            times_ms = run()
            if number:  # the first round warms up
                rates[name].append(len(times_ms) / (time.perf_counter() - started))
                latencies[name] += times_ms
    fps = {name: statistics.median(values) for name, values in rates.items()}
    machine = describe_machine()
    machine["versions"] |= {"torch": torch.__version__, "opencv": cv2.__version__}
    report = {
        "machine": machine,
        "backbone": model.manifest.provenance["recipe"]["backbone"],
        "size_px": model.manifest.preprocessing.size_px,
        "clip": {"width": frames[0].shape[1], "height": frames[0].shape[0], "frames": len(frames)},
        "rounds": ROUNDS,
        "runs": {
            name: {
                "fps": round(fps[name], 1),
                "p50_ms": round(np.percentile(latencies[name], 50), 2),
                "p99_ms": round(np.percentile(latencies[name], 99), 2),
                "file_path_is_faster_by": round(fps["edge-infer, file"] / fps[name], 2),
            }
            for name in passes
        },
        "starter_first_result_s": round(statistics.median(first_result_s(video) for _ in range(ROUNDS)), 2),
    }
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
