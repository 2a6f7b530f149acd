"""The benchmark's cases from end to end, with every torch peer, on the simulated driver."""

import json
from functools import partial

import pytest
import torch

from benchmarks.gpu import backbone, contest, heads
from benchmarks.gpu.peers import PROBLEMS
from edge_infer.backends import cuda
from edge_infer.export import efficientnet, stand_in
from edge_infer.synthetic import draw_probes
from tests.support.simulated_torch import simulate_torch

pytest.importorskip("triton")
from edge_infer.kernels.mbconv.gpu.tuner import Stopwatch

TORCH_PEERS = ["torch eager", "torch.compile default", "torch.compile max-autotune"]
COMPILE_MODES = {"default", "max-autotune-no-cudagraphs"}


@pytest.mark.parametrize(("batch", "peers"), [(1, TORCH_PEERS), (3, TORCH_PEERS[:1])])
def test_a_case_times_ours_and_its_peers(simulated, batch, peers, tmp_path, monkeypatch):
    modes = simulate_torch(simulated, monkeypatch)
    monkeypatch.chdir(tmp_path)
    # One small block, no layer wider than 16, and as few runs as will do, since the interpreter is slow.
    monkeypatch.setattr(efficientnet, "_STAGES", efficientnet._STAGES[:1])
    monkeypatch.setattr(efficientnet, "_scaled", lambda channels, _width: min(channels // 2, 16))
    monkeypatch.setattr(stand_in, "draw_probes", lambda size_px: draw_probes(size_px)[:2])
    monkeypatch.setattr(backbone, "BACKBONES", {"case": ("b0", batch)})
    monkeypatch.setattr(backbone, "write_stand_in", partial(backbone.write_stand_in, size_px=32))
    for name in ("FRAMES_IN_A_ROUND", "BATCHES_IN_A_ROUND", "PACED_FRAMES"):
        monkeypatch.setattr(backbone, name, 1)
    monkeypatch.setattr(contest, "ROUNDS", 1)
    monkeypatch.setattr(Stopwatch, "time_ms", lambda *_: 1.0)
    monkeypatch.setattr(cuda.CudaBackend, "tune", lambda *_: None)
    monkeypatch.setattr(backbone, "configure_libraries", lambda: None)
    every_peer = backbone.load_peers
    wanted = [*peers, "onnxruntime-cuda"]
    monkeypatch.setattr(backbone, "load_peers", lambda half: {label: every_peer(half)[label] for label in wanted})

    backbone.main("case")
    case = json.loads((tmp_path / "case.json").read_text())
    assert ([*case["runs"]], [*case["absent"]], case["peers_not_timed"]) == (["ours", *peers], wanted[-1:], [])
    assert all(0 < run["relative_error"] < backbone.TOLERANCE for run in case["runs"].values())
    assert case["best_peer"] in peers
    assert modes == (COMPILE_MODES if batch == 1 else set())
    assert len(case.get("paced_1080p", ())) == (4 if batch == 1 else 0)


@pytest.mark.parametrize(
    ("kind", "small"), [("mahalanobis", {"width": 20}), ("subspace-vote", {"width": 20, "count": 1})]
)
def test_a_head_case_times_ours_and_its_peers(simulated, kind, small, tmp_path, monkeypatch):
    modes = simulate_torch(simulated, monkeypatch)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(heads, "PROBLEMS", {kind: partial(PROBLEMS[kind], **small)})
    monkeypatch.setattr(heads, "HEADS", {"case": (kind, "float32", 2)})
    monkeypatch.setattr(heads, "RUNS_IN_A_ROUND", 1)
    monkeypatch.setattr(heads, "configure_libraries", lambda: None)
    monkeypatch.setattr(heads, "_larger_than_the_cache", lambda: torch.zeros(1))
    monkeypatch.setattr(contest, "ROUNDS", 1)

    heads.main("case")
    case = json.loads((tmp_path / "case.json").read_text())
    assert (len(case["runs"]), case["peers_not_timed"]) == (1 + 2 * len(heads.MODES), [])
    assert all(run["relative_error"] < heads.TOLERANCE["float32"] for run in case["runs"].values())
    assert modes == COMPILE_MODES
