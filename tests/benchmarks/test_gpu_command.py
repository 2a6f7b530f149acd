"""The parts of the GPU benchmark that can be checked with no GPU."""

import os
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

from benchmarks.gpu.__main__ import ROOT, run, run_case, stage
from benchmarks.gpu.measure import TOLERANCE, error_of, summarise
from benchmarks.gpu.peers import CONTESTS


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kind", CONTESTS)
def test_peers_compute_what_our_heads_do(kind, dtype):
    contest = CONTESTS[kind](dtype, 3, "cpu")
    for peer in contest.peers.values():
        assert error_of(peer(torch.from_numpy(contest.features))[0].numpy(), contest) <= TOLERANCE[dtype]
    assert error_of(np.ones((3, contest.head.outputs[contest.output])), contest) > 0.1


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
