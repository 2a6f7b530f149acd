"""Hands the newest frame from one thread to another."""

import logging
import math
import threading
import time
from dataclasses import dataclass

from edge_infer.sources import Frame

_TELL_AFTER_S = 5.0  # of nothing but late frames, which no single stall explains
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Arrival:
    frame: Frame
    arrived_s: float  # by time.monotonic
    late_s: float  # how old it was by then
    dropped: int  # frames that it replaced
    run: int  # frames of one run belong together

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.arrived_s + self.late_s


class Feed:
    """Holds at most one frame, so neither side ever waits for the other's work."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._newest: Arrival | None = None
        self._passed_over = 0
        self._tell_at_s: float | None = None
        self.run = 0
        self.ended = False
        self.failure: BaseException | None = None

    def put(self, frame: Frame, arrived_s: float | None = None, late_s: float = 0.0) -> None:
        with self._changed:
            if self.ended:
                return
            dropped = self._passed_over + (self._newest.dropped + 1 if self._newest else 0)
            self._passed_over = 0
            self._newest = Arrival(frame, arrived_s or time.monotonic(), late_s, dropped, self.run)
            self._changed.notify()

    def interrupt(self, forget: bool = False) -> None:
        """What comes next has nothing to do with what came before. `forget` also drops a frame that is waiting."""
        with self._changed:
            self.run += 1
            self._newest = None if forget else self._newest
            self._tell_at_s = None
            self._changed.notify()

    def end(self, failure: BaseException | None = None) -> None:
        with self._changed:
            self.ended, self.failure = True, self.failure or failure
            self._changed.notify()

    def take(self, oldest_s: float, timeout_s: float | None = None, run: int | None = None) -> Arrival | None:
        """The next frame that is no older than `oldest_s`. None after the timeout, the end, or `run`."""

        def over() -> bool:
            return run is not None and (self._newest.run if self._newest else self.run) != run

        def ready() -> bool:
            if self._newest and self._newest.age_s > oldest_s:
                stale, self._newest = self._newest, None
                self.drop(stale)
                self._tell_if_lasting(stale)
            return bool(self._newest) or self.ended or over()

        with self._changed:
            self._changed.wait_for(ready, timeout_s)
            if over() or not self._newest:
                return None
            arrival, self._newest, self._tell_at_s = self._newest, None, None
            return arrival

    def drop(self, arrival: Arrival) -> None:
        """Count a frame that was too old to use, with the next one."""
        with self._changed:
            self._passed_over += arrival.dropped + 1

    def _tell_if_lasting(self, arrival: Arrival) -> None:
        self._tell_at_s = self._tell_at_s or arrival.arrived_s + _TELL_AFTER_S
        if arrival.arrived_s > self._tell_at_s:
            self._tell_at_s = math.inf
            _log.info("Frames are %.1f s old when they come, which is beyond --stall, and are dropped.", arrival.age_s)
