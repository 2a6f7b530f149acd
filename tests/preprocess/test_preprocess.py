import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_infer.preprocess import find_scan_area, prepare
from edge_infer.sources import Box
from tests.support.scans import on_screen, scan


@pytest.mark.parametrize(("gain", "black"), [(1, 0), (0.4, 0), (219 / 255, 16)])
def test_scan_is_found_among_banner_lettering_and_bar(gain, black):
    screen = (on_screen(scan()) * gain + black).astype(np.uint8)
    left, top, right, bottom = find_scan_area(on_screen(scan())).box
    np.testing.assert_allclose((left, top, right, bottom), (150, 80, 550, 440), atol=18)
    np.testing.assert_allclose(find_scan_area(screen).box, (left, top, right, bottom), atol=8)


def test_heart_that_blood_splits_in_two_is_kept_whole():
    split = scan()
    split[:, 62:74] = 0
    box = find_scan_area(split).box
    assert box.right - box.left > 125


def test_bars_blacker_than_the_screen():
    boxed = np.pad(np.maximum(on_screen(scan()), 14), ((0, 0), (100, 100)))
    np.testing.assert_allclose(find_scan_area(boxed).box, (250, 80, 650, 440), atol=24)


def test_grey_surround_under_a_frame_grabbers_noise():
    screen = np.pad(on_screen(scan())[50:], 90, constant_values=60) + np.random.default_rng(0).normal(5, 2, (610, 820))
    np.testing.assert_allclose(find_scan_area(screen.clip(0, 255).astype(np.uint8)).box, (240, 120, 640, 480), atol=24)


def test_gain_and_black_level_are_evened_out():
    bright, dim = prepare(scan(), 64).pixels, prepare(scan() // 2 + 16, 64).pixels
    assert np.percentile(dim, [5, 50, 75, 99]) == pytest.approx(np.percentile(bright, [5, 50, 75, 99]), abs=8)


def test_region_chooses_between_two_scans():
    both = np.hstack([scan(), scan("two")])
    assert find_scan_area(both, Box(140, 0, 280, 120)).box.left >= 140


@pytest.mark.parametrize("level", [0, 16, 128, 255])
def test_flat_frames_are_blank(level):
    noise = np.random.default_rng(0).integers(0, 3, (100, 100))
    assert prepare(np.clip(level + noise, 0, 255).astype(np.uint8), 64).blank


@given(st.integers(1, 700), st.integers(1, 700), st.floats(0, 1))
def test_any_size_of_frame(height, width, density):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (height, width), np.uint8) * (rng.random((height, width)) < density)
    prepared = prepare(image[::-1, ::-1], 48)
    box = prepared.area.box
    assert prepared.pixels.shape == (48, 48)
    assert 0 <= box.left < box.right <= width
    assert 0 <= box.top < box.bottom <= height
