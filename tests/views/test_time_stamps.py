"""Whatever the frames' times say, an old view or scan area gives way."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_infer import Frame
from edge_infer.sources.feed import Feed
from edge_infer.views.clock import FrameClock
from edge_infer.views.live import follow
from tests.support.scans import scan

ODD_TIMES = {
    "one NaN": lambda index: math.nan if index == 5 else index / 30,
    "a NaN first": lambda index: index / 30 if index else math.nan,
    "one infinite": lambda index: math.inf if index == 5 else index / 30,
    "all NaN": lambda _: math.nan,
    "all None": lambda _: None,
    "constant": lambda _: 7.0,
    "backwards": lambda index: -index / 30,
    "barely advancing": lambda index: index * 1e-9,
    "divided by 1000 twice": lambda index: index / 30_000,
    "milliseconds": lambda index: index * 33,
    "nanoseconds since 1970": lambda index: np.uint64(1_800_000_000 * 10**9 + index * 33_333_333),
}


@pytest.mark.parametrize("time_of", ODD_TIMES.values(), ids=ODD_TIMES)
def test_the_old_view_gives_way_as_soon_as_at_30_frames_a_second(model, time_of):
    old, new = scan("four"), scan("two")
    frames = (Frame(old if index < 30 else new, index, time_of(index)) for index in range(42))
    views = [result.view for result in model.stream(frames)]
    assert (views[29], views[39:]) == ("four", ["two"] * 3)


@pytest.mark.parametrize("name", ["constant", "barely advancing", "all None"])
def test_the_scan_area_follows_a_scan_that_shrinks(model, name):
    large = np.pad(cv2.resize(scan(), (280, 240)), 20)
    small = np.pad(cv2.resize(scan(), (252, 216)), ((32, 32), (34, 34)))
    frames = (Frame(small if index else large, index, ODD_TIMES[name](index)) for index in range(70))
    boxes = [step.area.box for step in model.steps(frames)]
    assert boxes[0] == boxes[10] != boxes[-1] == next(model.steps([small])).area.box


def test_times_in_minutes_do_not_hold_a_slow_sources_view(model, monkeypatch):
    feed, now_s, views = Feed(), 1.0, []
    monkeypatch.setattr("time.monotonic", lambda: now_s)
    steps = follow(model, feed, None, 0.5)
    for index in range(24):
        now_s += 0.3
        feed.put(Frame(scan("four" if index < 20 else "two"), index, now_s / 60))
        views.append(next(steps).result.view)
    assert views[19:] == ["four", "four", None, None, None]


@given(st.lists(st.floats() | st.floats(0, 1), min_size=2, max_size=60))
def test_the_clock_moves_forwards_under_any_stamps(stamps_s):
    clock = FrameClock()
    times_s = np.array([clock.tick(stamp_s) for stamp_s in stamps_s])
    assert np.isfinite(times_s).all()
    assert (np.diff(times_s) > 0).all()


@given(st.floats(-1e6, 2e9), st.lists(st.floats(0.005, 100), max_size=60))
def test_the_clock_leaves_sound_stamps_as_they_are(start_s, steps_s):
    clock, stamps_s = FrameClock(), np.cumsum([start_s, *steps_s]).tolist()
    assert [clock.tick(stamp_s) for stamp_s in stamps_s] == stamps_s
