"""The parts of the GPU benchmark that can be checked with no GPU."""

import json
import os
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.gpu import backbone as backbone_case
from benchmarks.gpu.__main__ import ROOT, run, run_case, stage
from benchmarks.gpu.measure import TOLERANCE, error_of, summarise
from benchmarks.gpu.peers import CONTESTS
from edge_infer.backends import load_backend
from edge_infer.export.torch_peer import TorchBackbone
from edge_infer.kernels.mbconv import reference
from edge_infer.model_folder import ModelFolder
from tests.backbones import error as relative_error
from tests.backbones import hard_pictures, small_backbone


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kind", CONTESTS)
def test_peers_compute_what_our_heads_do(kind, dtype):
    contest = CONTESTS[kind](dtype, 3, "cpu")
    for peer in contest.peers.values():
        assert error_of(peer(torch.from_numpy(contest.features))[0].numpy(), contest) <= TOLERANCE[dtype]
    assert error_of(np.ones((3, contest.head.outputs[contest.output])), contest) > 0.1


@pytest.mark.parametrize("uneven", [False, True])
def test_the_torch_backbone_is_the_same_network(uneven):
    backbone, pictures = small_backbone(20, uneven=uneven, tail=uneven), hard_pictures(20)
    found = TorchBackbone(backbone, "cpu", torch.float32)(torch.from_numpy(pictures)[:, None])
    assert relative_error(found.numpy(), reference.features(backbone, pictures)) < 1e-5


@pytest.mark.parametrize("batch", [1, 3])
def test_a_backbone_case_runs_through_with_cpu_backends_in_the_gpus_place(batch, tmp_path, monkeypatch, capsys):
    def ours(network, name):
        backend = load_backend(network, "native" if name == "cuda" else name)
        backend.tune, backend.kernel_times_ms = lambda *_: None, lambda _: {"1. project": 0.1}
        return backend

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setattr(backbone_case, "ROUNDS", 2)
    monkeypatch.setattr(backbone_case, "BACKBONES", {"case": ("b0", batch)})
    monkeypatch.setattr(backbone_case, "write_stand_in", partial(backbone_case.write_stand_in, size_px=32))
    monkeypatch.setattr(backbone_case, "load_backend", ours)
    network = lambda half: ModelFolder.read(half).network(features=True)  # noqa: E731
    peers = lambda half: {name: partial(ours, network(half), name) for name in ("absent", "onnxruntime")}  # noqa: E731
    monkeypatch.setattr(backbone_case, "contenders", peers)
    backbone_case.main("case")
    case = json.loads(capsys.readouterr().out)
    assert (case["best_peer"], [*case["absent"]], case["kernels_ms"]) == (
        "onnxruntime",
        ["absent"],
        {"1. project": 0.1},
    )


def test_the_fastest_peer_is_the_one_to_beat():
    case = summarise({"ours": [1, 2, 9], "a": [5, 6, 7], "b": [3, 4, 99]}, dict.fromkeys(("ours", "a", "b"), 0.0))
    assert [case[key] for key in ("ours_ms", "best_peer", "best_peer_ms", "ratio")] == [2, "b", 4, 2]


@pytest.mark.parametrize(
    ("ending", "error"),
    [("os.abort()", '{"ours_ms": 1}'), ("1 / 0", "ZeroDivision"), ("time.sleep(99)", "out of time")],
)
def test_a_failing_case_keeps_what_it_measured(tmp_path, ending, error):
    case = run_case("x", ["-c", f"import os, time; print('{{\"ours_ms\": 1}}'); {ending}"], tmp_path, time.time() + 3)
    assert (case["name"], case["ours_ms"], case["best_peer"]) == ("x", 1, None)
    assert error in case["error"]


def test_staged_tests_need_neither_an_install_nor_the_decoders(tmp_path):
    stage(tmp_path)
    script = (
        "import sys, pytest; sys.modules.update(av=None, pydicom=None, imagecodecs=None); "
        "import edge_infer.kernels as k; print(k.__file__); "
        "sys.exit(pytest.main(['--co', '-q', '--confcutdir=tests/gpu', '-m', 'hardware', 'tests/gpu']))"
    )
    output, error = run(["-c", script], tmp_path, time.time() + 120)
    assert error is None
    assert output.startswith(str(tmp_path.resolve()))
    assert "test_full_sizes" in output


def test_with_no_gpu_nothing_is_written(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", "--out", tmp_path]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=ROOT, env=hidden, capture_output=True, text=True, check=False)
    assert (done.returncode, "no GPU can be used" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])
