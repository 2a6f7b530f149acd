"""The fused CPU backbone against its reference. The last test runs the others for each kind of processor."""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_infer.kernels.mbconv import Dense, reference
from edge_infer.kernels.mbconv.cpu import layout
from edge_infer.kernels.mbconv.cpu.runner import CpuBackbone
from edge_infer.kernels.mbconv.cpu.targets import TARGET
from tests.support.backbones import EVERY_KIND, error, hard_pictures, small_backbone

TOLERANCE = 0.003
PROCESSORS = {
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"},
    "portable": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
}


def test_the_version_under_test_is_the_one_that_was_asked_for():
    assert os.environ.get("EXPECTED_TARGET", TARGET.name) == TARGET.name
    assert CpuBackbone(small_backbone(8), 1)._layout.weights.products.dtype == TARGET.operand


@settings(max_examples=25)
@given(st.integers(3, 150), st.booleans(), st.integers(1, 5))
def test_any_size_padding_and_count_of_threads(size_px, uneven, threads):
    backbone, pictures = small_backbone(size_px, uneven=uneven), hard_pictures(size_px)[:2]
    fused = CpuBackbone(backbone, threads)
    assert error(np.concatenate([fused(p[None]) for p in pictures]), reference.features(backbone, pictures)) < TOLERANCE


def test_maps_that_are_cut_into_many_strips_and_groups(monkeypatch):
    monkeypatch.setattr(layout, "_STRIP_BYTES", 1)
    monkeypatch.setattr(layout, "_GROUP_BYTES", 1)
    for size_px in (9, 22, 61):
        backbone, pictures = small_backbone(size_px), hard_pictures(size_px)
        assert error(CpuBackbone(backbone, 3)(pictures), reference.features(backbone, pictures)) < TOLERANCE


@pytest.mark.parametrize("gain", [1e-3, 1, 100])
def test_extreme_pictures_and_scales(gain):
    backbone, pictures = small_backbone(40, EVERY_KIND[:3], gain=gain), hard_pictures(40)
    assert error(CpuBackbone(backbone, 1)(pictures), reference.features(backbone, pictures)) < 3 * TOLERANCE


def test_the_largest_possible_sum_does_not_overflow():
    """Operands and weights that are all alike are parallel, which is when a dot product reaches its bound."""
    backbone = small_backbone(8, ((1, 3, 1, 3008),))
    level = Dense(np.zeros((20, 3008), "f4"), np.ones(3008, "f4"))
    top = Dense(np.full((3008, 4), 0.01, "f4"), np.zeros(4, "f4"))
    backbone = replace(backbone, blocks=(replace(backbone.blocks[0], project=level),), top=top)
    assert CpuBackbone(backbone, 1)(hard_pictures(8)) == pytest.approx(30.08, rel=0.002)


def test_a_value_past_float16_gives_no_finite_wrong_feature_and_spoils_no_later_picture():
    backbone = small_backbone(20, gain=3e5)
    backbone, grey = replace(backbone, offset=0.0), np.zeros((1, 20, 20), np.uint8)
    fused, noise = CpuBackbone(backbone, 1), hard_pictures(20)[:1]
    found = fused(noise)
    assert (
        np.isnan(found).all() if TARGET.wide == np.uint16 else error(found, reference.features(backbone, noise)) < 0.01
    )
    assert error(fused(grey), reference.features(backbone, grey)) < TOLERANCE


def test_two_models_on_many_threads_give_the_same_bits_every_time():
    pictures = hard_pictures(48)
    models = [CpuBackbone(small_backbone(48, EVERY_KIND[:count]), 3) for count in (4, 7)]
    expected = [CpuBackbone(small_backbone(48, EVERY_KIND[:count]), 1)(pictures) for count in (4, 7)]

    def check(turn):
        for _ in range(turn % 3):
            models[turn % 2].expect()
        chosen = np.s_[turn % 5 :] if turn % 3 else np.s_[4:]
        return np.array_equal(models[turn % 2](pictures[chosen]), expected[turn % 2][chosen])

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, range(200)))


@pytest.mark.parametrize(("width", "normalise"), [(5, False), (70, True), (128, False)])
def test_whitening(width, normalise):
    backbone, pictures, rng = small_backbone(12, width=width), hard_pictures(12), np.random.default_rng(0)
    whitening = layout.Whitening(np.tril(rng.normal(size=(width, width))), rng.normal(0, 0.1, width), normalise)
    rows = CpuBackbone(backbone, 2)(pictures).astype(float)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) if normalise else 1
    assert error(CpuBackbone(backbone, 2, whitening)(pictures), (rows - whitening.centre) @ whitening.matrix.T) < 1e-5


def test_wrong_shapes_are_refused_before_any_kernel_runs():
    backbone = small_backbone(16)
    with pytest.raises(ValueError, match=r"expected uint8 \(N, 16, 16\)"):
        CpuBackbone(backbone, 1)(hard_pictures(17))
    with pytest.raises(ValueError, match="block 3's expansion"):
        replace(backbone, blocks=(*backbone.blocks[:2], backbone.blocks[3]))


@pytest.mark.skipif(not os.environ.get("NUMBA_BOUNDSCHECK"), reason="runs within the next test")
def test_the_check_of_accesses_can_fail(monkeypatch):
    whole = layout.Layout.new_maps
    monkeypatch.setattr(layout.Layout, "new_maps", lambda self: (m := whole(self))._replace(wide=m.wide[:100]))
    with pytest.raises(IndexError):
        CpuBackbone(small_backbone(16), 1)(hard_pictures(16))


@pytest.mark.parametrize("name", ["this", *PROCESSORS])
def test_every_version_with_every_access_checked(name, tmp_path):
    if name == "avx2" and (platform.machine() != "x86_64" or TARGET.name == "portable"):
        pytest.skip("this processor has no AVX2")
    chosen = PROCESSORS[name] | {"EXPECTED_TARGET": name} if name in PROCESSORS else {}
    environment = os.environ | chosen | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", "not every_version"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False, timeout=600)
    assert done.returncode == 0, done.stdout
