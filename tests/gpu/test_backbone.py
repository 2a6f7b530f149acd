"""The fused GPU backbone and the `cuda` backend. On the simulated GPU, only the launcher differs."""

import gc
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from edge_infer.backends import Network, cuda, load_backend
from edge_infer.backends.efficientnet_reader import read_efficientnet
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.errors import BackendError
from edge_infer.export.efficientnet import untrained_efficientnet
from edge_infer.export.precision import lower_precision
from edge_infer.kernels.cuda.memory import DeviceArray, to_host
from edge_infer.kernels.cuda.program import Program
from edge_infer.kernels.cuda.streams import Stream
from edge_infer.kernels.head import JoinedHead
from edge_infer.kernels.mahalanobis import MahalanobisHead
from edge_infer.kernels.mbconv import reference
from edge_infer.kernels.plan import Buffer
from edge_infer.kernels.subspace_vote import SubspaceHead
from edge_infer.model_folder import ModelFolder
from edge_infer.system import cache
from tests.support.backbones import EVERY_KIND, error, hard_pictures, small_backbone
from tests.support.heads import subspace_weights

pytest.importorskip("triton")
from edge_infer.kernels.linear import Tile
from edge_infer.kernels.mbconv.gpu import planner, tiles, tuner
from edge_infer.kernels.mbconv.gpu.planner import Choices
from edge_infer.kernels.mbconv.gpu.tiles import FilterTile, GatedTile

AMPERE = 80  # before it, the gate is always a launch of its own
ROUNDING = 0.003  # a few of float16's 0.0005
ONLY_SIMULATED = pytest.mark.parametrize("gpu", ["simulated"], indirect=True)
ONLY_REAL = pytest.mark.parametrize("gpu", [pytest.param("real", marks=pytest.mark.hardware)], indirect=True)


def run(gpu, schedule, pictures):
    pixels, stream = DeviceArray.of(gpu, pictures), Stream(gpu)
    program = Program(gpu, schedule.plan(), [schedule.pixels])
    program.enqueue(stream, {schedule.pixels: pixels.address})
    stream.synchronise()
    return to_host(program.arrays[schedule.features])


@pytest.mark.parametrize(
    ("size_px", "uneven", "tail", "batch", "launches_in_a_block"), [(21, False, False, 2, 2), (16, True, True, 3, 3)]
)
def test_every_kind_of_block(gpu, size_px, uneven, tail, batch, launches_in_a_block):
    backbone, pictures = small_backbone(size_px, uneven=uneven, tail=tail), hard_pictures(size_px)[[0, 2, 3][:batch]]
    schedule = planner.GpuBackbone(backbone).schedule(batch, gpu.target)
    if gpu.target.capability < AMPERE:
        launches_in_a_block = 3
    assert len(schedule.plan().launches) == launches_in_a_block * len(EVERY_KIND) + 1 + 2 * tail
    assert error(run(gpu, schedule, pictures), reference.features(backbone, pictures)) < ROUNDING


@pytest.mark.parametrize(
    ("filter_tile", "project_tile"),
    [
        # One program takes every strip, in several steps; runs overhang the row; slices are added by the last program.
        (FilterTile(64, 2, 1, 16, 4, 2, 4, 2, 255), GatedTile(16, 64, 32, 4)),
        (FilterTile(32, 5, 2, 32, 7, 8, 4, 1, 255), GatedTile(32, 32, 256, 8)),
        (FilterTile(64, 3, 3, 64, 2, 8, 8, 1, 128), Tile(64, 32, 64, warps=4, stages=3)),
        (FilterTile(32, 5, 1, 16, 5, 4, 4, 1, 255), Tile(16, 16, 256, warps=4, stages=3, slices=4)),
    ],
)
def test_every_kind_of_tile_twice_over(gpu, filter_tile, project_tile, monkeypatch):
    """With a gate that is wider than a tile of it. The second run finds the counters as the first one left them."""
    monkeypatch.setattr(tiles, "filter_tiles", lambda *_: [filter_tile])
    monkeypatch.setattr(tiles, "project_tiles", lambda *_: [project_tile])
    backbone, pictures = small_backbone(9, ((1, 3, 1, 66), (2, 5, 1, 66)), stem=8, width=9), hard_pictures(9)
    schedule = planner.GpuBackbone(backbone).schedule(2, gpu.target)
    program, stream = Program(gpu, schedule.plan(Choices(overlap=True)), [schedule.pixels]), Stream(gpu)
    for pair in (pictures[:2], pictures[2:4]):
        pixels = DeviceArray.of(gpu, pair)
        program.enqueue(stream, {schedule.pixels: pixels.address})
        stream.synchronise()
        assert error(to_host(program.arrays[schedule.features]), reference.features(backbone, pair)) < ROUNDING


@pytest.fixture
def network(monkeypatch):
    """Both tasks' heads, on two blocks."""
    backbone, probes = small_backbone(8, EVERY_KIND[1:3], width=24), hard_pictures(8)[:1]
    monkeypatch.setattr(cuda, "read_efficientnet", lambda *_, **__: backbone)
    head = JoinedHead(MahalanobisHead(np.eye(2, 24), np.eye(24)), SubspaceHead(*subspace_weights(2, 24, 8, 4, 2)))
    outputs = head.reference(reference.features(backbone, probes))
    return Network(b"", head, probes, outputs["distances"].min(axis=1).tolist(), probe_votes=outputs["soft"].tolist())


@pytest.mark.parametrize("overlap", [False, True])
def test_the_backend_runs_backbone_and_head(gpu, network, overlap, monkeypatch):
    monkeypatch.setattr(cuda.CudaBackend, "_choices", lambda *_: Choices(overlap=overlap))
    backend, pictures = load_backend(network, "cuda"), hard_pictures(8)[3:4]
    expected = network.head.reference(reference.features(backend._backbone.backbone, pictures))
    found = backend.infer(pictures)
    np.testing.assert_allclose(found["distances"], expected["distances"], rtol=ROUNDING)
    np.testing.assert_allclose(found["soft"], expected["soft"], atol=0.01)


@ONLY_SIMULATED
def test_a_frame_is_one_launch_and_everything_is_freed(gpu, simulated, network):
    backend = load_backend(network, "cuda")
    simulated.calls.clear()
    backend.infer(network.probes)
    assert {name for name in simulated.calls.elements() if "cuCtx" not in name} == {
        "cuGraphLaunch",
        "cuStreamSynchronize",
    }
    assert simulated.calls["cuGraphLaunch"] == 1
    del backend
    gc.collect()
    weights = [b for b in network.head.plan(Buffer((1, 24)), gpu.target).buffers if b.content is not None]
    assert len(simulated.alive) == len(weights), "only the head's weights, which live as long as it does"


@ONLY_SIMULATED
def test_tuning_keeps_the_fastest_way_within_its_budget_and_is_cached(gpu, network, monkeypatch):
    trials = []
    monkeypatch.setattr(
        tuner.Stopwatch, "time_ms", lambda _, run, overlap: trials.append(run) or 2.0 ** -run[0].programs
    )
    backend = cuda.CudaBackend(network, 1)
    schedule = backend._backbone.schedule(1, gpu.target)
    assert tuner.tune(gpu, schedule, network.probes, budget_s=0) == Choices()
    backend.tune()
    block = schedule.steps[0]
    programs = [block.launches([number, 0])[0].programs for number in range(len(block.options[0]))]
    chosen = cuda.CudaBackend(network, 1)._choices(1).tiles
    assert block.launches(chosen[block.name])[0].programs == max(programs) > programs[0]
    trials.clear()
    load_backend(network, "cuda").tune()
    assert (trials, len(list(cache.cache_folder().rglob("*.json")))) == ([], 1)


@ONLY_SIMULATED
@pytest.mark.parametrize(
    ("overlapped_ms", "right", "chosen"), [(0.5, True, True), (0.5, False, False), (1, True, False)]
)
def test_launches_overlap_only_where_that_is_right_and_faster(
    gpu, simulated, network, overlapped_ms, right, chosen, monkeypatch
):
    monkeypatch.setattr(gpu, "target", replace(gpu.target, overlaps=True))
    monkeypatch.setattr(tuner.Stopwatch, "time_ms", lambda _, run, overlap: overlapped_ms if overlap else 1)
    monkeypatch.setattr(tuner.Stopwatch, "gives_the_same", lambda *_: right)
    backend = load_backend(network, "cuda")
    assert not simulated.calls["cuLaunchKernelEx"]
    backend.tune(budget_s=0)
    simulated.calls.clear()
    backend.infer(network.probes)
    assert (bool(simulated.calls["cuLaunchKernelEx"]), bool(simulated.calls["cuLaunchKernel"])) == (chosen, not chosen)


@ONLY_SIMULATED
def test_a_faster_tile_that_is_wrong_is_not_chosen(gpu, monkeypatch):
    schedule = planner.GpuBackbone(small_backbone(4, EVERY_KIND[:1], stem=8, width=24)).schedule(1, gpu.target)
    wrong, slower = tiles.PoolTile(8, groups=1, pixels=16), tiles.PoolTile(16, groups=1, pixels=16)
    build = schedule.steps[-1].build

    def spoilt(tile):
        (launch,) = build(tile)
        return [replace(launch, constants=launch.constants | {"COUNT": 1})] if tile is wrong else [launch]

    monkeypatch.setattr(tuner.Stopwatch, "time_ms", lambda _, run, overlap: run[-1].constants.get("CHANNELS", 1))
    schedule.steps[-1] = planner.Stage("pool", ([tiles.PoolTile(32, 1, 16), slower, wrong],), spoilt)
    assert tuner.tune(gpu, schedule, hard_pictures(4)[:1], budget_s=60).tiles["pool"] == [1]


def test_a_launch_is_timed(gpu, monkeypatch):
    if gpu.name == "Simulated GPU":
        monkeypatch.setattr(tuner, "_REPEATS", 1)
        monkeypatch.setattr(tuner, "_TRIALS", 1)
    schedule = planner.GpuBackbone(small_backbone(4, EVERY_KIND[:1], stem=8, width=8)).schedule(1, gpu.target)
    times_ms = tuner.kernel_times_ms(gpu, schedule, hard_pictures(4)[:1], Choices())
    projecting = ["open_gate", "project"] if gpu.target.capability < AMPERE else ["gate_and_project"]
    assert [name.split()[1] for name in times_ms] == ["expand_and_filter", *projecting, "pool"]
    assert all(time_ms > 0 for time_ms in times_ms.values())


@ONLY_SIMULATED
def test_a_float16_model_is_read_and_an_int8_one_is_declined(gpu, network):
    graph, pictures = untrained_efficientnet("b0", 32), hard_pictures(32)
    backbone = read_efficientnet(lower_precision(graph, "fp16", pictures), half_allowed=True)
    assert error(reference.features(backbone, pictures), OnnxSession(graph, 1)(pictures[:, None])) < ROUNDING
    with pytest.raises(BackendError, match="in fp32 or fp16, and this one has"):
        read_efficientnet(lower_precision(graph, "int8", pictures), half_allowed=True)


@ONLY_REAL
@pytest.mark.parametrize(("task", "overlap"), [("views", True), ("xray", False)])
def test_the_starters_match_float32_and_repeat_to_the_bit(gpu, task, overlap, monkeypatch):
    monkeypatch.setattr(cuda.CudaBackend, "_choices", lambda *_: Choices(overlap=overlap))
    model = ModelFolder.open(None, task)
    pictures = np.concatenate([model.probes, hard_pictures(model.manifest.preprocessing.size_px)[1:3]])
    ours, theirs = (load_backend(model.network(features=True), name) for name in ("cuda", "onnxruntime"))
    for batch in (pictures[:1], pictures, pictures[np.arange(70) % 5]):
        first = ours.infer(batch)["embedding"]
        assert error(first, theirs.infer(batch)["embedding"]) < 0.01
        assert all(np.array_equal(first, ours.infer(batch)["embedding"]) for _ in range(20))


@ONLY_REAL
@pytest.mark.parametrize("tool", ["memcheck", "racecheck"])
def test_compute_sanitizer_is_clean(gpu, tool):
    if not (sanitizer := shutil.which("compute-sanitizer")):
        pytest.skip("compute-sanitizer is not installed")
    tests = [sys.executable, "-m", "pytest", "-q", "--confcutdir=tests/gpu", __file__, "-k", "every_kind and real"]
    # cuda-bindings asks the driver for functions that it may lack, and our own calls are all checked.
    command = [sanitizer, "--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no", *tests]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:]
