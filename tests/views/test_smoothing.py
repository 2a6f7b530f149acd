import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_infer.views.smoothing import Reading, Smoother

THRESHOLD = 100
READINGS = {
    **{str(view): Reading(view, 50 + view, [float(view == at) for at in range(3)], None) for view in range(3)},
    "u": Reading(1, 150, [0, 1, 0], "unknown_view"),
    "f": Reading(1, 1000, [0, 1, 0], "unknown_view"),
    "b": Reading(1, 10, [0, 1, 0], "blank"),
    "n": Reading(0, math.inf, [1 / 3] * 3, "unknown_view"),
}
rates = st.sampled_from([5, 15, 24, 30, 60, 120])


def smooth(letters, fps=30):
    smoother = Smoother([3 * THRESHOLD] * 3)
    return [smoother.update(index / fps, READINGS[letter]) for index, letter in enumerate(letters)]


@given(st.lists(st.sampled_from("012ufbn"), min_size=2, max_size=6), rates)
def test_label_follows_each_splice_within_half_a_second_and_holds(parts, fps):
    shown = [reading.vote for reading in smooth([letter for letter in parts for _ in range(fps)], fps)]
    for number in range(1, len(parts)):
        old, new = READINGS[parts[number - 1]].vote, READINGS[parts[number]].vote
        second = shown[number * fps : (number + 1) * fps]
        settled = second.index(new)
        assert settled / fps < 0.5
        assert set(second[settled:]) == {new}
        assert set(second[:settled]) <= {old, None}


@given(st.text("012ufbn", min_size=1, max_size=80), rates)
def test_any_sequence(letters, fps):
    steadied = smooth(letters, fps)
    assert steadied[: len(letters) // 2] == smooth(letters[: len(letters) // 2], fps), "it must be causal"
    for index, reading in enumerate(steadied):
        if letters[index] in "fbn":
            assert reading.vote is None
        if reading.vote is not None:
            recent = letters[max(0, index + 1 - math.ceil(fps / 2)) : index + 1]
            assert 3 * recent.count(str(reading.vote)) > len(recent)
            assert reading.score <= THRESHOLD
        if reading.reason == "unknown_view":
            assert reading.score > THRESHOLD


@pytest.mark.parametrize(("steady", "odd"), [("0", "1"), ("0", "u"), ("u", "0")])
def test_odd_frames_do_not_flicker(steady, odd):
    assert {reading.vote for reading in smooth((steady * 4 + odd * 2) * 10)} == {READINGS[steady].vote}


def test_old_view_does_not_return_after_a_blank_gap():
    assert 0 not in [reading.vote for reading in smooth("0" * 30 + "bb" + "1" * 30)[30:]]


def test_a_clock_that_restarts_forgets_the_last_clip():
    smoother = Smoother([3 * THRESHOLD] * 3)
    for index in range(10):
        smoother.update(index / 30, READINGS["0"])
    assert smoother.update(0.0, READINGS["1"]).vote == 1


def test_a_view_is_not_held_while_most_frames_are_unknown():
    shown = [reading.vote for reading in smooth("0" * 15 + "uuu00" * 12)]
    assert set(shown[30:]) == {None}


def test_a_frame_is_held_to_the_limit_of_the_view_that_is_shown():
    smoother = Smoother([120, 300, 300])
    for index in range(10):
        smoother.update(index / 30, READINGS["0"])
    assert smoother.update(10 / 30, READINGS["u"]).vote is None
