"""Times one case: our head and its peers, each as a CUDA graph, interleaved, with the L2 cache flushed before each run.

Cases compile side by side. Each is timed with the GPU to itself, which a lock on a file ensures.
"""

import fcntl
import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from benchmarks.gpu.cases import HEADS
from benchmarks.gpu.peers import CONTESTS, Contest
from edge_infer.kernels.cuda.driver import open_gpu
from edge_infer.kernels.cuda.memory import to_host
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Graph, Stream
from edge_infer.kernels.plan import Buffer

ROUNDS, RUNS = 6, 25
TOLERANCE = {"float32": 1e-4, "float16": 1e-2}
# Quickest to compile first, so that a case that runs out of time still has peers. None is eager.
MODES = (None, "default", "max-autotune-no-cudagraphs")


@contextmanager
def gpu_lock(kind: int) -> Iterator[None]:
    with Path("gpu.lock").open("w") as file:
        fcntl.flock(file, kind)
        yield


def error_of(result: np.ndarray, contest: Contest) -> float:
    rows = slice(None, None, max(1, len(result) // 31))
    return float(np.abs(result[rows] / contest.head.reference(contest.features[rows])[contest.output] - 1).max())


def capture_ours(contest: Contest, features: torch.Tensor, stream: Stream) -> tuple[Callable[[], None], float]:
    buffer = Buffer(contest.features.shape, contest.features.dtype)
    program = Program(stream.gpu, contest.head.plan(buffer, stream.gpu.target), [buffer])
    graph = Graph(stream, lambda: program.enqueue(stream, {buffer: features.data_ptr()}))
    error = error_of(to_host(program.arrays[program.plan.outputs[contest.output]]), contest)
    return lambda _kept=program: graph.launch(stream), error


def capture_peer(peer: Callable, contest: Contest, features: torch.Tensor) -> tuple[Callable[[], None], float]:
    for _ in range(3):
        error = error_of(peer(features)[0].cpu().numpy(), contest)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        results = peer(features)
    return lambda _kept=(peer, results): graph.replay(), error


def time_all(replays: dict[str, Callable[[], None]]) -> dict[str, list[float]]:
    """Reading a large array flushes the cache, and keeps the GPU busy while the next graph is queued."""
    flush = torch.zeros(max(4 * torch.cuda.get_device_properties(0).L2_cache_size, 2**27) // 4, device="cuda")
    marks = {name: [] for name in replays}
    for _ in range(ROUNDS):
        for name, replay in replays.items():
            for _ in range(RUNS):
                start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
                flush.sum(), start.record(), replay(), end.record()
                marks[name].append((start, end))
    torch.cuda.synchronize()
    return {name: [start.elapsed_time(end) for start, end in pairs[RUNS:]] for name, pairs in marks.items()}


def summarise(times_ms: dict[str, list[float]], errors: dict[str, float]) -> dict:
    runs = {
        name: dict(zip(("p50_ms", "p99_ms"), np.percentile(times, (50, 99)).round(5).tolist(), strict=True))
        | {"relative_error": errors[name]}
        for name, times in times_ms.items()
    }
    best = min((name for name in runs if name != "ours"), key=lambda name: runs[name]["p50_ms"])
    ours_ms, peer_ms = runs["ours"]["p50_ms"], runs[best]["p50_ms"]
    ratio = round(peer_ms / ours_ms, 2)
    return {"ours_ms": ours_ms, "best_peer": best, "best_peer_ms": peer_ms, "ratio": ratio, "runs": runs}


@torch.no_grad()
def main(name: str) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the cases already share out the cores
    torch.set_num_threads(1)
    torch.backends.cuda.matmul.allow_tf32 = False  # ours keeps float32's accuracy too
    kind, dtype, batch = HEADS[name]
    replays, errors = {}, {}
    with gpu_lock(fcntl.LOCK_SH):
        contest = CONTESTS[kind](dtype, batch, "cuda")
        features = torch.as_tensor(contest.features, device="cuda")
        torch.cuda.synchronize()
        torch.cuda.set_stream(torch.cuda.Stream())
        stream = Stream(open_gpu(0), torch.cuda.current_stream().cuda_stream)
        replays["ours"], errors["ours"] = capture_ours(contest, features, stream)
        if not errors["ours"] <= TOLERANCE[dtype]:
            sys.exit(f"our result is off by {errors['ours']:.2g}, so it was not timed")
    failures = {}
    for mode in MODES:
        with gpu_lock(fcntl.LOCK_SH):
            for form, peer in contest.peers.items():
                label = f"torch.compile {mode}, {form}" if mode else f"eager, {form}"
                try:
                    compiled = torch.compile(peer, mode=mode, dynamic=False) if mode else peer
                    replays[label], errors[label] = capture_peer(compiled, contest, features)
                except Exception as error:  # the other peers are still worth timing
                    failures[label] = type(error).__name__
                    traceback.print_exc()
            torch.cuda.synchronize()
        with gpu_lock(fcntl.LOCK_EX):
            times_ms = time_all(replays)
        print(json.dumps(summarise(times_ms, errors) | {"versions": {"torch": torch.__version__}}))
    if failures:
        sys.exit(f"these peers failed: {failures}")


if __name__ == "__main__":
    main(sys.argv[1])
