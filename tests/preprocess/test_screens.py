"""Scan finding on screens of random layout and noise."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import screens
from edge_infer import Frame
from edge_infer.kernels.tissue_mask import GRID
from edge_infer.preprocess import find_scan_area, locate_scan, tracking
from edge_infer.preprocess.noise import noisy_background, without_noise
from edge_infer.preprocess.resize import sample
from edge_infer.preprocess.tracking import AreaTracker
from edge_infer.sources import Box
from tests.support.scans import on_screen, scan

SCANS = [scan(shape, seed) for seed, shape in enumerate(("four", "two", "other"))]
GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)
QUICK = settings(max_examples=25)


def shared_area(one, other):
    """Intersection over union."""
    shared, _ = cv2.intersectConvexConvex(one.outline.astype(np.float32), other.outline.astype(np.float32))
    return shared / (cv2.contourArea(one.outline) + cv2.contourArea(other.outline) - shared)


@QUICK
@given(GENERATORS, st.sampled_from(SCANS))
def test_a_clean_screen_of_one_scan_is_left_as_it_is(rng, picture):
    screen = screens.paste(picture, rng)
    grid = sample(screen, GRID)
    assert without_noise(grid) is grid
    assert find_scan_area(screen).rejection is None


@QUICK
@given(GENERATORS, st.sampled_from(SCANS), st.sampled_from([0, 110]))
def test_a_grabbers_noise_and_black_level_leave_the_outline(rng, picture, bars_px):
    clean = on_screen(picture)
    bars = ((0, 0), (bars_px, bars_px))
    found = find_scan_area(np.pad(screens.through_grabber(clean, rng), bars))
    assert found.rejection is None
    assert shared_area(found, find_scan_area(np.pad(clean, bars))) > 0.9


@pytest.mark.parametrize(("level", "noise_levels"), [(0, 6), (16, 2), (16, 5), (60, 8)])
def test_the_background_and_its_noise_are_measured(level, noise_levels):
    noise = np.random.default_rng(0).normal(level, noise_levels, (480, 640))
    screen = (on_screen(scan()) * 0.7 + noise).round().clip(0, 255).astype(np.uint8)
    assert noisy_background(sample(screen, GRID)) == pytest.approx((level, noise_levels), abs=1)


@QUICK
@given(GENERATORS, st.booleans(), st.booleans())
def test_several_scans_are_rejected(rng, noisy, apex_down):
    screen = screens.several(SCANS, rng)[:: -1 if apex_down else 1]
    assert find_scan_area(screens.through_grabber(screen, rng) if noisy else screen).rejection == "several_scans"


@pytest.mark.parametrize("blood", [np.s_[:, 62:78], np.s_[50:70], np.s_[30:, 55:85]])
def test_one_heart_that_blood_cuts_in_two_is_one_scan(blood):
    split = scan()
    split[blood] = 0
    assert find_scan_area(on_screen(split)).rejection is None


@QUICK
@given(GENERATORS, st.sampled_from(SCANS))
def test_thumbnails_are_no_scan(rng, picture):
    area = find_scan_area(screens.probe_in_air(picture, rng))
    assert area.outline is None or area.rejection == "blank"


def test_a_thumbnail_is_a_scan_once_it_is_cropped_to():
    screen = np.zeros((600, 800), np.uint8)
    screen[50:250, 580:780] = cv2.resize(scan(), (200, 200))
    assert find_scan_area(screen).rejection == "blank"
    assert find_scan_area(screen, Box(570, 40, 790, 260)).rejection is None


def test_tagged_regions_count_only_if_they_hold_tissue():
    left, right = Box(0, 0, 140, 120), Box(140, 0, 280, 120)
    both, second = np.hstack(SCANS[:2]), np.hstack([0 * SCANS[0], SCANS[1]])
    assert locate_scan(Frame(both, 0, 0.0, left, (right,))).rejection == "several_scans"
    found = locate_scan(Frame(second, 0, 0.0, left, (right,)))
    assert (found.rejection, found.box) == (None, find_scan_area(second, right).box)


def test_a_stream_follows_a_switch_to_two_scans_and_back():
    one, two = on_screen(scan()), cv2.resize(np.hstack(SCANS[:2]), (640, 480))
    tracker = AreaTracker()
    rejections = [tracker.update(Frame(screen, at, at / 30)).rejection for at, screen in enumerate([one, two, one])]
    assert rejections == [None, "several_scans", None]


@pytest.mark.parametrize("count", [1, 3])
def test_thumbnails_below_a_live_scan_leave_its_outline(count):
    alone = np.pad(cv2.resize(scan(), (480, 400)), ((30, 170), (160, 160)))
    screen = alone.copy()
    for left in range(200, 200 + 140 * count, 140):
        screen[460:590, left : left + 130] = cv2.resize(SCANS[1], (130, 130))
    assert find_scan_area(screen).box == find_scan_area(alone).box


def test_mains_hum_leaves_the_outline():
    clean = on_screen(scan())
    hum = 4 * np.sin(np.arange(480) / 40)[:, None]
    grabbed = np.random.default_rng(0).normal(0.86 * clean + 16 + hum, 4).clip(0, 255).astype(np.uint8)
    assert shared_area(find_scan_area(grabbed), find_scan_area(clean)) > 0.9


@pytest.mark.parametrize(("searches", "frames_rejected"), [(2, 2), (5, 64)])
def test_only_a_repeated_rejection_outlasts_its_frames(monkeypatch, searches, frames_rejected):
    """It stands for a beat, and so until the third search after the last."""
    area = find_scan_area(screen := on_screen(scan()))
    found = iter([replace(area, rejection="several_scans")] * searches + [area] * 10)
    monkeypatch.setattr(tracking, "locate_scan", lambda _: next(found))
    tracker = AreaTracker()
    rejected = [bool(tracker.update(Frame(screen, at, at / 30)).rejection) for at in range(100)]
    assert rejected == [True] * frames_rejected + [False] * (100 - frames_rejected)
