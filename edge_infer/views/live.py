"""Decides on a feed's frames as they come. When they stop, the last view is withdrawn."""

import math
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import UsageError
from edge_infer.sources import Frame
from edge_infer.sources.camera import LiveSource
from edge_infer.sources.feed import Arrival, Feed
from edge_infer.views import STALL_S
from edge_infer.views.clock import FrameClock
from edge_infer.views.results import LiveResult
from edge_infer.views.smoothing import WINDOW_S
from edge_infer.views.steps import LiveStep, StepSource, in_one_process

_FROZEN_AFTER_S = 1.0
_LEAVING_S = 6.0  # longer than a source's timeouts. A device's driver can block for ever, and is then left behind.
_STILL_LEVELS = 0.75  # mean change of a thumbnail. A grabber's noise stays below it.


def check_stall(stall_s: float) -> None:
    if not 0 < stall_s < 3600:
        raise UsageError(f"stall_s is {stall_s}; expected a positive number of seconds")


def follow(model: StepSource, feed: Feed, source: str | None, stall_s: float) -> Generator[LiveStep, None, None]:
    """A step for each frame that is decided in time, and one with the reason "no_signal" when a run of them ends."""
    oldest_s = max(stall_s, STALL_S)  # a short stall_s is for noticing silence soon, and leaves the model its time
    while first := feed.take(stall_s):
        taken, stillness, voted_s = [first], _Stillness(), 0.0
        with closing(model.steps(_frames(feed, taken, stall_s))) as steps:
            for step in steps:
                arrival, vote = taken[0], step.raw.vote
                frozen = stillness.update(step.pixels, step.frame)
                age_s = arrival.age_s
                fields: dict[str, Any] = vars(step.result) | {"source": source}
                result = LiveResult(**fields, age_ms=round(1000 * age_s, 3), dropped=arrival.dropped, frozen=frozen)
                if age_s > oldest_s:
                    feed.drop(arrival)
                    break
                # Smoothing goes by the frames' own times, which a host may give in any unit.
                if vote is not None and model.classes[vote] == result.view:
                    voted_s = arrival.arrived_s
                elif result.accepted and arrival.arrived_s - voted_s > WINDOW_S:
                    result = replace(result, view=None, accepted=False, reason="unsettled")
                yield LiveStep(result, step.frame, first.run)
        if not feed.ended or feed.failure or age_s > oldest_s:
            yield LiveStep(no_signal(result, time.monotonic() - arrival.arrived_s), None, first.run)
    if feed.failure:
        raise feed.failure


def _frames(feed: Feed, taken: list[Arrival], stall_s: float) -> Iterator[Frame]:
    """From the one arrival in `taken` to the end of its run, with `taken` always holding the latest."""
    arrival: Arrival | None = taken[0]
    while arrival:
        taken[0] = arrival
        yield arrival.frame
        arrival = feed.take(stall_s, arrival.arrived_s + stall_s - time.monotonic(), arrival.run)


def no_signal(last: LiveResult, silent_s: float) -> LiveResult:
    """Withdraws `last`, whose frame arrived `silent_s` ago."""
    rejected = replace(last, view=None, accepted=False, reason="no_signal", second_view=None, confidence=0.0)
    timed = replace(rejected, time_s=round(last.time_s + silent_s, 6), age_ms=round(1000 * silent_s, 3), latency_ms=0.0)
    return replace(timed, score=math.inf, raw_score=math.inf, dropped=0, frozen=False)


class _Stillness:
    """Watches the scan alone, since a clock ticks on beside a frozen one."""

    def __init__(self) -> None:
        self._thumbnail: Picture = np.zeros((24, 24), np.uint8)
        self._clock, self._moved_at_s = FrameClock(), math.nan

    def update(self, pixels: Picture, frame: Frame) -> bool:
        thumbnail = cv2.resize(cv2.resize(pixels, (96, 96)), (24, 24), interpolation=cv2.INTER_AREA)
        moved = cv2.norm(thumbnail, self._thumbnail, cv2.NORM_L1) > _STILL_LEVELS * thumbnail.size
        now_s = self._clock.tick(frame.time_s)
        if moved or math.isnan(self._moved_at_s):
            self._thumbnail, self._moved_at_s = thumbnail, now_s
        return now_s - self._moved_at_s >= _FROZEN_AFTER_S


def watch(
    model: StepSource, source: LiveSource, stall_s: float = STALL_S, duration_s: float | None = None
) -> Generator[LiveStep, None, None]:
    check_stall(stall_s)
    feed, stop = Feed(), threading.Event()

    def read() -> None:
        try:
            source.fill(feed, stop)
            feed.end()
        except Exception as error:  # raised again on the caller's thread, after the frames before it
            feed.end(error)

    def end_in_time() -> None:
        stop.wait(duration_s)
        feed.end()

    threads = [threading.Thread(target=work, name="edge-infer", daemon=True) for work in (read, end_in_time)]
    for thread in threads:
        thread.start()
    try:
        yield from in_one_process(follow(model, feed, source.name, stall_s))
    finally:
        stop.set()
        for thread in threads:
            thread.join(_LEAVING_S)
