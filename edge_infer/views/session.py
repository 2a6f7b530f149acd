"""For a host that pushes frames from its own thread, and must never wait for the model."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import UsageError
from edge_infer.kernels.cuda.memory import CudaArray
from edge_infer.sources import Frame
from edge_infer.sources.feed import Feed
from edge_infer.sources.in_memory import Color, grey_on_host
from edge_infer.views.live import check_stall, follow, no_signal
from edge_infer.views.results import LiveResult
from edge_infer.views.steps import StepSource

_KEPT_RESULTS = 1024
_CLOSING_S = 3.0  # a callback may be waiting for the very thread that closes it, and a backend may hang


class _SessionThread(threading.Thread):
    """Tells a call from `on_result` from a call by the host."""


class Session:
    """One live stream, decided on a thread of its own. `ViewClassifier.session` makes one."""

    def __init__(self, model: StepSource, on_result: Callable[[LiveResult], object] | None, stall_s: float) -> None:
        check_stall(stall_s)
        self._model, self._on_result, self._stall_s = model, on_result, stall_s
        self._pushed, self._started_s = 0, time.monotonic()
        self._begin()

    def _begin(self) -> None:
        self._feed, self._results = Feed(), deque[LiveResult](maxlen=_KEPT_RESULTS)
        self._latest: LiveResult | None = None
        self._arrived_s = 0.0  # of the frame behind `_latest`
        self._delivering = threading.RLock()  # a signal handler may close the session while its thread polls
        # A daemon, since a host that forgets to close must still be able to exit.
        self._thread = _SessionThread(target=self._work, name="edge-infer", daemon=True)
        self._unstarted = True

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def latest(self) -> LiveResult | None:
        """The newest result. None before the first, and after `reset`, `close` or an error."""
        with self._delivering:
            self._withdraw_if_stale()
            return self._latest

    def push(self, frame: Picture | CudaArray, color: Color = "rgb", time_s: float | None = None) -> int:
        """Hand over a copy of a frame, in place of any that is still waiting. Returns its number.

        `time_s` defaults to the time since the session began.
        """
        self._check()
        if self._feed.ended:
            raise UsageError("the session is closed; start another")
        arrived_s, grey = time.monotonic(), grey_on_host(frame, color)
        grey = grey.copy() if isinstance(frame, np.ndarray) and np.may_share_memory(grey, frame) else grey
        index, self._pushed = self._pushed, self._pushed + 1
        self._feed.put(Frame(grey, index, arrived_s - self._started_s if time_s is None else time_s), arrived_s)
        if self._unstarted:  # not before, so that a forked child that pushes nothing gets no thread
            self._unstarted = False
            self._thread.start()
        return index

    def poll(self) -> list[LiveResult]:
        """The results since the last call, oldest first, and at most the last 1,024."""
        self._check()
        with self._delivering:
            self._withdraw_if_stale()
            return [self._results.popleft() for _ in range(len(self._results))]

    def reset(self) -> int:
        """Forget the patient. `latest` and `poll` give no earlier frame's result once this returns.

        It does not wait for `on_result`, which may be getting one. So it returns the new patient's first frame number.
        """
        with self._delivering:
            self._feed.interrupt(forget=True)
            self._results.clear()
            self._latest = None
        return self._pushed

    def close(self) -> None:
        """End the session, and wait a few seconds at most for the frame in hand and for `on_result`."""
        self.close_all([self])

    @staticmethod
    def close_all(sessions: Collection["Session"]) -> None:
        for session in sessions:
            session._feed.end()
            session.reset()
        if isinstance(threading.current_thread(), _SessionThread):  # two callbacks would wait for each other
            return
        deadline_s = time.monotonic() + _CLOSING_S
        for session in sessions:
            if session._thread.is_alive():
                session._thread.join(max(deadline_s - time.monotonic(), 0))

    def after_fork(self) -> None:
        """Start afresh in a child, which has the parent's results and locks, but not its thread."""
        inherited = self._feed
        self._begin()
        if inherited.ended:
            self._feed.end(inherited.failure)

    def _check(self) -> None:
        if self._feed.failure:
            raise self._feed.failure

    def _withdraw_if_stale(self) -> None:
        """The session's thread does this too, unless `on_result` or the backend holds it up."""
        latest, silent_s = self._latest, time.monotonic() - self._arrived_s
        if latest and latest.reason != "no_signal" and silent_s > self._stall_s:
            self._deliver(no_signal(latest, silent_s))

    def _deliver(self, result: LiveResult) -> None:
        if not (self._latest and self._latest.reason == result.reason == "no_signal"):
            self._latest = result
            self._results.append(result)

    def _work(self) -> None:
        try:
            for result, _, run in follow(self._model, self._feed, None, self._stall_s):
                with self._delivering:
                    if run != self._feed.run:
                        continue
                    self._deliver(result)
                    self._arrived_s = time.monotonic() - result.age_ms / 1000
                if self._on_result:
                    self._on_result(result)
        except BaseException as error:  # the host learns of it from its next call, on its own thread
            self._feed.end(None if self._feed.ended else error)  # a closed session may find its model gone
        finally:
            self.reset()
