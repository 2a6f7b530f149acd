"""The Triton kernels as machine code for each GPU that carts and benchmarks use. None of this needs a GPU."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest

from edge_infer.backends.efficientnet_reader import read_efficientnet
from edge_infer.export.efficientnet import untrained_efficientnet
from edge_infer.kernels.cuda.compiler import compile_launch
from edge_infer.kernels.cuda.driver import CudaError
from edge_infer.kernels.mahalanobis import MahalanobisHead
from edge_infer.kernels.plan import Buffer, Launch, Target
from edge_infer.kernels.subspace_vote import SubspaceHead
from edge_infer.preprocess.levels import levelling_tables
from edge_infer.system.cores import usable_cores
from tests.support.backbones import EVERY_KIND, small_backbone
from tests.support.heads import subspace_weights

triton = pytest.importorskip("triton")
from edge_infer.kernels import prepare  # noqa: E402
from edge_infer.kernels.mbconv.gpu.filter_kernels import FROM_TRUNK  # noqa: E402
from edge_infer.kernels.mbconv.gpu.planner import Choices, GpuBackbone  # noqa: E402
from edge_infer.kernels.resample import resample  # noqa: E402

TARGETS = {
    "RTX A6000": Target(86, 84, 101_376),
    "Jetson AGX Orin": Target(87, 16, 166_912),
    "RTX 4090": Target(89, 128, 101_376),
    "H100": Target(90, 132, 232_448, overlaps=True),
}


@cache
def head(kind, dtype):
    if kind == "vote":
        return SubspaceHead(*subspace_weights(30, 1000, 512, 64, 3), dtype=dtype)
    variants = {"normalise": True, "background": (np.ones(1536), np.eye(1536))} if kind == "variants" else {}
    return MahalanobisHead(np.ones((15, 1536)), np.eye(1536), dtype=dtype, **variants)


def spilled_bytes(binary, tmp_path):
    (tmp_path / "kernel.cubin").write_bytes(binary.cubin)
    reader = Path(triton.__file__).parent / "backends" / "nvidia" / "bin" / "cuobjdump"
    usage = subprocess.check_output([reader, "-res-usage", tmp_path / "kernel.cubin"], text=True)
    return sum(map(int, re.search(r"STACK:(\d+) .*LOCAL:(\d+)", usage).groups()))


@pytest.mark.parametrize("gpu", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("kind", ["mahalanobis", "variants", "vote"])
def test_a_heads_launches_fill_the_gpu_and_spill_nothing(kind, dtype, gpu, tmp_path):
    target = TARGETS[gpu]
    for batch in (1, 16, 256, 4096):
        launches = head(kind, dtype).plan(Buffer((batch, head(kind, dtype).width)), target).launches
        assert len(launches) == (1 if batch == 1 and kind != "vote" else 2)
        assert launches[0].programs >= target.multiprocessors
        for launch in launches:
            binary = compile_launch(launch, target)  # which refuses too much shared memory
            assert spilled_bytes(binary, tmp_path) == 0, (batch, binary.name)
            assert 0 <= binary.parameters - len(launch.arguments) <= 2


def test_too_little_shared_memory_is_named():
    launch = head("vote", "float32").plan(Buffer((16, 1000)), TARGETS["H100"]).launches[0]
    with pytest.raises(CudaError, match=r"needs \d+ bytes of shared memory, and the GPU has 1024"):
        compile_launch(launch, Target(90, 132, 1024))


def test_compiling_needs_no_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    script = """
import sys
sys.modules["torch"] = None
import numpy as np
from edge_infer.kernels.cuda.compiler import compile_launch
from edge_infer.kernels.mahalanobis import MahalanobisHead
from edge_infer.kernels.plan import Buffer, Target
target = Target(87, 16, 166_912)
plan = MahalanobisHead(np.ones((2, 9)), np.eye(9)).plan(Buffer((1, 9)), target)
print(compile_launch(plan.launches[0], target).cubin[1:4])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "b'ELF'\n"


@cache
def efficientnet(name):
    return GpuBackbone(read_efficientnet(untrained_efficientnet(name, 224)))


# Each block has kernels of its own, so every GPU with every network would take a quarter of an hour.
@pytest.mark.parametrize(
    ("gpu", "name", "batch"),
    [("H100", "b3", 1), ("RTX 4090", "b7", 32), ("Jetson AGX Orin", "b0", 1), ("RTX A6000", "b0", 64)],
)
def test_a_backbones_kernels_fit_spill_nothing_and_use_tensor_cores(gpu, name, batch, tmp_path):
    target = TARGETS[gpu]
    schedules = [efficientnet(name).schedule(batch, target)]
    schedules.append(GpuBackbone(small_backbone(32, EVERY_KIND[:1], tail=True)).schedule(1, target))
    launches = list(
        {
            launch.variant: launch for schedule in schedules for launch in schedule.plan(Choices(overlap=True)).launches
        }.values()
    )
    with ThreadPoolExecutor(usable_cores()) as pool:
        binaries = list(pool.map(compile_launch, launches, repeat(target)))  # which refuses too much shared memory
    for launch, binary in zip(launches, binaries, strict=True):
        assert spilled_bytes(binary, tmp_path) == 0, (binary.name, launch.constants)
        only_filters = launch.constants.get("SOURCE") == FROM_TRUNK.value
        multiplies = binary.name not in ("classify", "centre") and not only_filters
        assert bool(re.search(r"\b(wg)?mma\.", binary.assembly)) == multiplies, (binary.name, launch.constants)
        assert ("griddepcontrol.wait" in binary.assembly) == binary.overlaps == target.overlaps


@pytest.mark.parametrize("batch", [1, 32])
def test_the_widest_block_fits_a_gpu_from_before_ampere(batch):
    t4 = Target(75, 40, 65_536)
    for step in efficientnet("b7").schedule(batch, t4).steps[-2:]:
        assert all(compile_launch(launch, t4).shared_bytes <= t4.shared_bytes for launch in step.launches())


def test_a_frame_through_b3_is_at_most_56_launches():
    target = TARGETS["H100"]
    preparation, _ = prepare.plan(levelling_tables(), 224, 448)
    schedule = efficientnet("b3").schedule(1, target)
    plans = (preparation, schedule.plan(), head("mahalanobis", "float32").plan(schedule.features, target))
    assert sum(len(plan.launches) for plan in plans) <= 56


def test_maps_of_7_x_7_keep_most_of_an_h100_busy():
    steps = [step for step in efficientnet("b3").schedule(1, TARGETS["H100"]).steps if step.name.startswith("7 px")]
    assert len(steps) > 5
    assert min(step.launches()[0].programs for step in steps) >= 132 * 2 / 3


@pytest.mark.parametrize("gpu", TARGETS)
def test_the_preparation_compiles(gpu, tmp_path):
    for launch in prepare.plan(levelling_tables(), 224, 448)[0].launches:
        assert spilled_bytes(compile_launch(launch, TARGETS[gpu]), tmp_path) == 0


@pytest.mark.parametrize("gpu", TARGETS)
def test_resampling_compiles(gpu, tmp_path):
    picture = Buffer((), np.dtype(np.uint8), aligned=False)
    for nearest in (False, True):
        launch = Launch(
            resample, 1, (picture, picture, *[1] * 8), {"COLOUR": True, "NEAREST": nearest, "BLOCK": 512}, 4
        )
        assert spilled_bytes(compile_launch(launch, TARGETS[gpu]), tmp_path) == 0
