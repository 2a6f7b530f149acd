"""Hands the newest frame from one thread to another."""

import threading
import time
from dataclasses import dataclass

from edge_infer.sources import Frame


@dataclass(frozen=True)
class Arrival:
    frame: Frame
    arrived_s: float  # by time.monotonic
    dropped: int  # frames that it replaced
    run: int  # frames of one run belong together


class Feed:
    """Holds at most one frame, so neither side ever waits for the other's work."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._newest: Arrival | None = None
        self._passed_over = 0
        self.run = 0
        self.ended = False
        self.failure: BaseException | None = None

    def put(self, frame: Frame, arrived_s: float | None = None) -> None:
        with self._changed:
            if self.ended:
                return
            dropped = self._newest.dropped + 1 if self._newest else self._passed_over
            self._passed_over = 0
            self._newest = Arrival(frame, arrived_s or time.monotonic(), dropped, self.run)
            self._changed.notify()

    def interrupt(self, forget: bool = False) -> None:
        """What comes next has nothing to do with what came before. `forget` also drops a frame that is waiting."""
        with self._changed:
            self.run += 1
            self._newest = None if forget else self._newest
            self._changed.notify()

    def end(self, failure: BaseException | None = None) -> None:
        with self._changed:
            self.ended, self.failure = True, self.failure or failure
            self._changed.notify()

    def take(self, oldest_s: float, timeout_s: float | None = None, run: int | None = None) -> Arrival | None:
        """The next frame, unless it has waited for over `oldest_s`. None after the timeout, the end, or `run`."""

        def over() -> bool:
            return run is not None and (self._newest.run if self._newest else self.run) != run

        with self._changed:
            if self._newest and time.monotonic() - self._newest.arrived_s > oldest_s:
                self._passed_over = self._newest.dropped + 1
                self._newest = None
            self._changed.wait_for(lambda: self._newest or self.ended or over(), timeout_s)
            if over():
                return None
            arrival, self._newest = self._newest, None
            return arrival
