"""Smooths the label over time, from past frames alone.

Each frame votes for a view or for "unknown". A view appears once it holds two thirds of the last half
second, and stays until it holds a third or less. So one odd frame changes nothing, a real change shows
in a third of a second, and no view appears that the frames did not vote for. Averaged distances lack
that last property: on the way from one class to another they can pass close to a third.

Smoothing carries only borderline frames. One that lies clearly beyond the threshold is rejected whatever came before
it, and so is every frame while most of the window lies beyond it.
"""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from statistics import median_low

from edge_infer.views.clock import FrameClock
from edge_infer.views.results import NOT_ONE_SCAN, Reason

WINDOW_S = 0.5


@dataclass(slots=True)
class Reading:
    """What one frame says, or a window of them."""

    nearest: int
    score: float  # infinite if the features were not finite
    probabilities: list[float]
    reason: Reason | None  # None when accepted
    vote: int | None = field(init=False)

    def __post_init__(self) -> None:
        self.vote = None if self.reason else self.nearest


class Smoother:
    """The state of one stream. `far` holds, for each view, the highest score that can be shown as that view."""

    def __init__(self, far: list[float]) -> None:
        self._far = far
        self._window: deque[tuple[float, Reading]] = deque()
        self._clock, self._stamp_s = FrameClock(), math.nan
        self._shown: int | None = None

    def update(self, stamp_s: float, reading: Reading) -> Reading:
        """Take the next frame's own reading, and return the smoothed one."""
        window, time_s = self._window, self._clock.tick(stamp_s)
        if stamp_s <= self._stamp_s < math.inf:  # another clip or still has begun
            window.clear()
        self._stamp_s = stamp_s
        while window and time_s - window[0][0] > WINDOW_S - 1e-4:
            window.popleft()
        window.append((time_s, reading))
        if reading.reason in NOT_ONE_SCAN or not reading.score <= self._far[reading.nearest]:
            self._shown = None
            return reading

        readings = [earlier for _, earlier in window]
        votes = [earlier.vote for earlier in readings]
        if 3 * votes.count(reading.vote) >= 2 * len(readings):
            self._shown = reading.vote
        elif 3 * votes.count(self._shown) <= len(readings):
            self._shown = None
        unknown = [earlier.reason for earlier in readings].count("unknown_view")
        if self._shown is not None and (2 * unknown > len(readings) or reading.score > self._far[self._shown]):
            self._shown = None
        return self._summarise(readings)

    def _summarise(self, readings: list[Reading]) -> Reading:
        # Taking the score from the frames behind the label keeps it on the label's side of the threshold.
        scored = (r for r in readings if r.reason not in NOT_ONE_SCAN and r.score < math.inf)
        backers = [r for r in scored if r.vote == self._shown]
        if not backers:
            backers = [replace(readings[-1], reason="unsettled")]
        scores: dict[tuple[Reason | None, int], list[float]] = {}
        for backer in backers:
            scores.setdefault((backer.reason, backer.nearest), []).append(backer.score)
        reason, nearest = max(scores, key=lambda kind: len(scores[kind]))
        count = len(readings)
        shares = [total / count for total in map(sum, zip(*[r.probabilities for r in readings], strict=True))]
        return Reading(nearest, median_low(scores[reason, nearest]), shares, reason)
