"""Times the `native` backend beside its peers, interleaved in one run. Prints JSON.

python -m benchmarks.cpu peers MODEL TABLE VIDEO [CHECKPOINT]   frame to decision, with feature errors on TABLE's scans
python -m benchmarks.cpu family [TEXT]                          other backbones, sizes and batches, untrained

With CHECKPOINT, torch.compile is a peer. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES choose another version of the kernels.
"""

import json
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib.metadata import version
from pathlib import Path

import cv2
import numpy as np
from numba import njit

from benchmarks import cpu_peers
from edge_infer import ViewClassifier, open_video
from edge_infer.backends import default_threads, load_backend
from edge_infer.backends.efficientnet_reader import read_efficientnet
from edge_infer.data.labels import read_labels
from edge_infer.export.efficientnet import untrained_efficientnet
from edge_infer.kernels.mbconv.cpu.runner import CpuBackbone
from edge_infer.kernels.mbconv.cpu.targets import TARGET
from edge_infer.kernels.mbconv.cpu.vector import LANES, PACK, ROWS, dot, splat, store, tile
from edge_infer.model_folder import ModelFolder
from edge_infer.preprocess import prepare
from edge_infer.synthetic import draw_probes
from edge_infer.system.machine import describe_machine

ROUNDS, FRAMES = 9, 40
PAUSE_S = 0.25  # idle thread pools spin for a while
THREADS = default_threads()
FAMILY = [
    *(("b0", size, 1) for size in (128, 160, 224, 300)),
    *(("b3", size, 1) for size in (128, 160, 224, 300)),
    *(("b7", size, 1) for size in (128, 224)),
    *(("b0", 128, 16), ("b0", 224, 16), ("b3", 224, 16), ("b7", 128, 16)),
]


def interleave(passes: dict[str, Callable[[], list[float]]], rounds: int = ROUNDS) -> dict[str, dict[str, float]]:
    """Each pass gives latencies in milliseconds. The first is ours."""
    times = {name: [] for name in passes}
    for number in range(rounds + 1):
        for name, run in passes.items():
            time.sleep(PAUSE_S)
            times_ms = run()
            if number:  # the first round warms up
                times[name] += times_ms
    ours = np.median(next(iter(times.values())))
    return {
        name: {
            "p50_ms": round(np.median(each), 2),
            "p99_ms": round(np.percentile(each, 99), 2),
            "native_is_faster_by": round(np.median(each) / ours, 2),
        }
        for name, each in times.items()
    }


@njit
def _only_products(operands, weights, out, repeats):
    sums = tile(splat(0.0))
    for _ in range(repeats):
        for k in range(0, 64, PACK):
            for row in range(ROWS):
                sums[row] = dot(sums[row], operands, 64 * row + k, weights, k * LANES)
    for row in range(ROWS):
        store(out, row * LANES, sums[row])


def floor_ms(multiplications: int) -> float:
    """The time that the arithmetic alone takes, on every thread, with all operands in the first-level cache."""
    operands, out, best_s = np.zeros(64 * LANES + 32, TARGET.operand), np.zeros(ROWS * LANES, np.float32), np.inf
    operands = operands[-operands.ctypes.data % 64 // operands.itemsize :]
    for _ in range(5):
        started = time.perf_counter()
        _only_products(operands, operands, out, 100_000)
        best_s = min(best_s, time.perf_counter() - started)
    return round(1000 * best_s * multiplications / (100_000 * 64 * ROWS * LANES * THREADS), 2)


def peers(folder: Path, table: Path, video: Path, checkpoint: Path | None = None) -> dict[str, object]:
    model, files = ModelFolder.open(folder), read_labels(table)
    size, network, graph = model.manifest.preprocessing.size_px, model.network(features=True), model.backbone
    training, scans = (
        [next(iter(open_video(f.path))).image for f in files if (f.split == "train") == side] for side in (True, False)
    )
    examples = np.stack([prepare(scan, size).pixels for scan in training[:: len(training) // 100]])
    pictures = [prepare(scan, size).pixels for scan in scans]
    runs = {"onnxruntime": cpu_peers.onnx_runtime(graph, 1, THREADS)}
    with redirect_stdout(sys.stderr):
        runs |= {f"openvino {p}": cpu_peers.open_vino(graph, p, examples, THREADS) for p in ("f32", "default", "int8")}
    if checkpoint:
        runs["torch.compile"] = cpu_peers.torch_compile(checkpoint, THREADS)
    backends = {"native": load_backend(network, "native", THREADS)}
    backends |= {name: cpu_peers.Peer(network, run) for name, run in runs.items()}
    plain = {"native": load_backend(model.network(), "native", THREADS)}
    plain |= {name: cpu_peers.Peer(model.network(), run) for name, run in runs.items()}
    models = {name: ViewClassifier(model, backend) for name, backend in plain.items()}
    features = {name: np.concatenate([b.infer(p[None])["embedding"] for p in pictures]) for name, b in backends.items()}
    decisions = {name: [(r.view, r.best_view) for r in map(each.predict, scans)] for name, each in models.items()}
    frames = [frame.image for frame in open_video(video)][:FRAMES]
    figures = interleave({n: lambda m=m: [r.latency_ms for r in m.stream(frames)] for n, m in models.items()})
    exact = features["onnxruntime"]
    for name, row in figures.items():
        errors = np.linalg.norm(features[name] - exact, axis=1) / np.linalg.norm(exact, axis=1)
        changed = (np.array(decisions[name]) != np.array(decisions["onnxruntime"])).sum(axis=0).tolist()
        row |= {"median_feature_error": round(float(np.median(errors)), 5), "worst": round(float(errors.max()), 5)}
        row |= {"decisions_changed": changed[0], "nearest_views_changed": changed[1]}
    about = {"backbone": model.manifest.backbone_name, "size_px": size, "scans": len(scans)}
    versions = {name: version(name) for name in ("openvino", "nncf", "torch")}
    floor = floor_ms(read_efficientnet(graph).multiplications())
    return about | {"peer_versions": versions, "floor_ms": floor, "runs": figures}


def family(only: str = "") -> dict[str, object]:
    def timed(run: cpu_peers.Run, pixels: np.ndarray) -> list[float]:
        marks = [time.perf_counter()]
        while len(marks) < 3 or marks[-1] - marks[0] < 0.25:
            run(pixels)
            marks.append(time.perf_counter())
        return (1000 * np.diff(marks)).tolist()

    figures = {}
    for name, size, batch in FAMILY:
        if only not in (title := f"{name}, {size} px, batch {batch}"):
            continue
        graph, pixels = untrained_efficientnet(name, size), draw_probes(size)[np.arange(batch) % 3]
        ours, theirs = CpuBackbone(read_efficientnet(graph), THREADS), cpu_peers.onnx_runtime(graph, batch, THREADS)
        cases = {"native": (ours, pixels), "onnxruntime": (theirs, pixels[:, None])}
        figures[title] = interleave({n: lambda c=c: timed(*c) for n, c in cases.items()}, 4)
    return {"cases": figures}


if __name__ == "__main__":
    job, paths = sys.argv[1:2], [Path(argument) for argument in sys.argv[2:]]
    if (job, len(paths)) not in ((["peers"], 3), (["peers"], 4), (["family"], 0), (["family"], 1)):
        sys.exit(__doc__)
    cv2.setNumThreads(0)
    found = peers(*paths) if job == ["peers"] else family(*sys.argv[2:])
    print(json.dumps({"machine": describe_machine(), "kernels": TARGET.name, "threads": THREADS} | found, indent=2))
