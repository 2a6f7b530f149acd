"""Times one head and its peers, each as a CUDA graph, with the L2 cache flushed before each run."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import cuda

from benchmarks.gpu.cases import HEADS
from benchmarks.gpu.contest import Entrant, run_contest
from benchmarks.gpu.peers import PROBLEMS, Problem
from benchmarks.gpu.turns import preparing, tune_in_turns
from edge_infer.kernels.cuda.driver import open_gpu
from edge_infer.kernels.cuda.memory import DeviceArray, to_host
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Graph, Stream
from edge_infer.kernels.plan import Buffer

DEVICE = "cuda"
RUNS_IN_A_ROUND = 20
TOLERANCE = {"float32": 1e-4, "float16": 1e-2}
MODES = {"eager": None, "torch.compile default": "default", "torch.compile max-autotune": "max-autotune-no-cudagraphs"}


def error_of(result: np.ndarray, problem: Problem) -> float:
    rows = slice(None, None, max(1, len(result) // 31))
    return float(np.abs(result[rows] / problem.head.reference(problem.features[rows])[problem.output] - 1).max())


@cache
def _larger_than_the_cache() -> torch.Tensor:
    return torch.zeros(max(4 * cuda.get_device_properties(0).L2_cache_size, 2**27) // 4, device=DEVICE)


def time_round(replay: Callable[[], None]) -> list[float]:
    """Reading a large array flushes the cache, and keeps the GPU busy while the graph is queued."""
    marks = [[cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(RUNS_IN_A_ROUND)]
    for start, end in marks:
        _larger_than_the_cache().sum()
        start.record()
        replay()
        end.record()
    cuda.synchronize()
    return [start.elapsed_time(end) for start, end in marks]


def enter_ours(problem: Problem, features: DeviceArray, stream: Stream) -> Entrant:
    buffer = Buffer(problem.features.shape, problem.features.dtype)
    program = Program(stream.gpu, problem.head.plan(buffer, stream.gpu.target), [buffer])
    graph = Graph(stream, lambda: program.enqueue(stream, {buffer: features.address}))
    error = error_of(to_host(program.arrays[program.plan.outputs[problem.output]]), problem)
    return Entrant(partial(time_round, lambda _kept=program: graph.launch(stream)), error)


def enter_peer(peer: Callable, mode: str | None, problem: Problem, features: torch.Tensor) -> Entrant:
    peer = torch.compile(peer, mode=mode, dynamic=False) if mode else peer
    for _ in range(3):
        error = error_of(peer(features)[0].cpu().numpy(), problem)
    graph = cuda.CUDAGraph()
    with cuda.graph(graph, stream=cuda.current_stream()):
        results = peer(features)
    return Entrant(partial(time_round, lambda _kept=(peer, results): graph.replay()), error)


def configure_libraries() -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # the cases already share out the cores
    torch.set_num_threads(1)
    torch.backends.cuda.matmul.allow_tf32 = False  # ours keeps float32's accuracy too
    tune_in_turns()


@torch.no_grad()
def main(name: str) -> None:
    kind, dtype, batch = HEADS[name]
    with preparing():
        configure_libraries()
        problem = PROBLEMS[kind](dtype, batch, DEVICE)
        features = DeviceArray.of(open_gpu(0), problem.features)
        cuda.synchronize()
        cuda.set_stream(cuda.Stream())
        ours = enter_ours(problem, features, Stream(open_gpu(0), cuda.current_stream().cuda_stream))
    peers = {
        f"{label}, {form}": partial(enter_peer, peer, mode, problem, torch.as_tensor(problem.features, device=DEVICE))
        for label, mode in MODES.items()
        for form, peer in problem.peers.items()
    }
    run_contest(name, ours, peers, TOLERANCE[dtype], {"versions": {"torch": torch.__version__}})


if __name__ == "__main__":
    main(sys.argv[1])
