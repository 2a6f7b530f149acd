"""The parts of the GPU benchmark that can be checked with no GPU."""

import itertools
import json
import os
import re
import subprocess
import sys
import time
from argparse import Namespace
from functools import partial

import numpy as np
import pytest
import torch

from benchmarks.gpu import backbone as backbone_case
from benchmarks.gpu import contest, decisions
from benchmarks.gpu.__main__ import ROOT, choose, read_case, run, run_together, stage
from benchmarks.gpu.cases import DEADLINE_VARIABLE, PARTS
from benchmarks.gpu.contest import Entrant, race, run_contest
from benchmarks.gpu.heads import TOLERANCE, error_of
from benchmarks.gpu.peers import PROBLEMS
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.errors import BackendError
from edge_infer.export.efficientnet import untrained_efficientnet
from edge_infer.export.torch_peer import TorchBackbone
from edge_infer.kernels.mbconv import reference
from edge_infer.synthetic import draw_probes
from tests.support.backbones import error as relative_error
from tests.support.backbones import hard_pictures, small_backbone
from tests.support.films import write_films


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kind", PROBLEMS)
def test_peers_compute_what_our_heads_do(kind, dtype):
    problem = PROBLEMS[kind](dtype, 3, "cpu")
    for peer in problem.peers.values():
        assert error_of(peer(torch.from_numpy(problem.features))[0].numpy(), problem) <= TOLERANCE[dtype]
    assert error_of(np.ones((3, problem.head.outputs[problem.output])), problem) > 0.1


@pytest.mark.parametrize("uneven", [False, True])
def test_the_torch_backbone_is_the_same_network(uneven):
    backbone, pictures = small_backbone(20, uneven=uneven, tail=uneven), hard_pictures(20)
    found = TorchBackbone(backbone, "cpu", torch.float32)(torch.from_numpy(pictures)[:, None])
    assert relative_error(found.numpy(), reference.features(backbone, pictures)) < 1e-5


def entrant(*times_ms):
    return Entrant(lambda: [*times_ms], 0.0)


def test_the_fastest_peer_is_the_one_to_beat():
    case = race({"ours": entrant(1, 2, 9), "a": entrant(5, 6, 7), "b": entrant(3, 4, 99)}, rounds=1)
    assert [case[key] for key in ("ours_ms", "best_peer", "best_peer_ms", "ratio")] == [2, "b", 4, 2]


def test_ours_is_recorded_first_and_a_ratio_names_the_peers_that_it_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seen = []

    def load(result):
        seen.append(read_case("case", tmp_path, None))
        if isinstance(result, Exception):
            raise result
        return result

    results = {"slow": entrant(9), "tensorrt": BackendError("not here"), "broken": BackendError(), "fast": entrant(3)}
    peers = {label: partial(load, result) for label, result in results.items()}
    with pytest.raises(SystemExit, match="'broken': 'BackendError'"):
        run_contest("case", entrant(1), peers, 0.01, {"kernels_ms": {"1. pool": 0.1}})
    first, second, last = seen[0], seen[1], read_case("case", tmp_path, None)
    assert (first["ours_ms"], first["best_peer_ms"], first["kernels_ms"]) == (1, None, {"1. pool": 0.1})
    assert (second["ratio"], second["final"], second["peers_not_timed"]) == (9, False, ["tensorrt", "broken", "fast"])
    assert (last["ratio"], last["final"], last["peers_not_timed"]) == (3, True, ["broken"])
    assert last["absent"] == {"tensorrt": "not here"}


def test_a_peer_that_is_too_slow_to_load_leaves_time_for_the_final_timing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(DEADLINE_VARIABLE, str(time.time() + contest._FINAL_S + 1))
    peers = {"quick": partial(entrant, 9), "slow": partial(time.sleep, 99), "later": partial(entrant, 3)}
    with pytest.raises(SystemExit, match="'slow': 'out of time'"):
        run_contest("case", entrant(1), peers, 0.01, {})
    case = read_case("case", tmp_path, None)
    assert (case["ratio"], case["final"], case["peers_not_timed"]) == (9, True, ["slow", "later"])


@pytest.mark.parametrize(("task", "compared"), [("views", 17), ("xray", 2)])
def test_decisions_are_compared_for_both_starters(task, compared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(decisions, "BACKEND", "native")
    monkeypatch.setattr("edge_infer.xray.enroll._check_gate", lambda *_: [])  # it can tell that the films are drawn
    write_films(tmp_path / task, "clear", range(17))
    decisions.main(f"decisions-{task}", tmp_path)
    case = read_case(f"decisions-{task}", tmp_path, None)
    assert case["pictures"] == compared
    assert 0 < case["worst_score_error"] < 0.05


@pytest.mark.parametrize("error", [0.02, float("nan")])
def test_a_wrong_result_is_not_timed(error):
    with pytest.raises(SystemExit, match="so it was not timed"):
        run_contest("case", Entrant(list, error), {}, 0.01, {})


def test_the_accuracy_check_can_tell_one_picture_from_another():
    pictures = np.concatenate([draw_probes(224), np.zeros((1, 224, 224), np.uint8)])
    features = OnnxSession(untrained_efficientnet("b3", 224), 1)(pictures[:, None])
    for one, other in itertools.permutations(features[:, None], 2):
        assert relative_error(one, other) > 5 * backbone_case.TOLERANCE


@pytest.mark.parametrize(
    ("ending", "error"), [("os.abort()", "status -6"), ("1 / 0", "ZeroDivision"), ("time.sleep(99)", "out of time")]
)
def test_a_failing_case_keeps_what_it_measured(tmp_path, monkeypatch, ending, error):
    (tmp_path / "failing.py").write_text(
        f"import os, pathlib, time; pathlib.Path('x.json').write_text('{{\"ours_ms\": 1}}'); {ending}"
    )
    monkeypatch.setitem(PARTS, "part", ("failing", ["x"]))
    machine = {"gpus": [{"name": "NVIDIA H100 80GB", "memory_gib": 80}], "cores": 1, "versions": {}}
    options = Namespace(seconds=3, out=tmp_path / "results", pictures=None)
    assert not run_together({"part": ["x"]}, tmp_path, machine, options)
    (case,) = json.loads((options.out / "gpu-h100-80gb-part.json").read_text())["cases"]
    assert (case["name"], case["ours_ms"], case["best_peer_ms"]) == ("x", 1, None)
    assert error in case["error"]


def test_parts_and_cases_are_chosen_by_name():
    assert choose(["tests", "b3"]) == {"tests": ["tests"], "b3": ["backbone-b3-batch1"]}
    assert [*choose(["backbone"])] == ["b3", "b7", "b0"]
    assert choose(["vote-float16-batch256"]) == {"heads": ["subspace-vote-float16-batch256"]}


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
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert re.search("no GPU can be used: (there is no NVIDIA driver|cuInit failed)", done.stderr)
