"""For a host that pushes frames from its own thread, and must never wait for the model."""

import threading
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import UsageError
from edge_infer.kernels.cuda.memory import CudaArray
from edge_infer.sources import Frame
from edge_infer.sources.feed import Feed
from edge_infer.sources.in_memory import Color, grey_on_host
from edge_infer.views.live import check_stall, follow
from edge_infer.views.results import LiveResult
from edge_infer.views.steps import StepSource

_KEPT_RESULTS = 1024


class Session:
    """One live stream, decided on a thread of its own. `ViewClassifier.session` makes one."""

    def __init__(self, model: StepSource, on_result: Callable[[LiveResult], object] | None, stall_s: float) -> None:
        check_stall(stall_s)
        self.latest: LiveResult | None = None  # None before the first result, and after `reset` or `close`
        self._feed, self._results = Feed(), deque[LiveResult](maxlen=_KEPT_RESULTS)
        self._pushed, self._started_s = 0, time.monotonic()
        self._delivering = threading.Lock()
        self._thread = threading.Thread(target=self._work, args=(model, on_result, stall_s), name="edge-infer")
        self._thread.daemon = True  # a host that forgets to close must still be able to exit
        self._thread.start()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
        return index

    def poll(self) -> list[LiveResult]:
        """The results since the last call, oldest first, and at most the last 1,024."""
        self._check()
        return [self._results.popleft() for _ in range(len(self._results))]

    def reset(self) -> int:
        """Forget the patient. `latest` and `poll` give no earlier frame's result once this returns.

        It does not wait for `on_result`, which may be getting one. So it returns the new patient's first frame number.
        """
        with self._delivering:
            self._feed.interrupt(forget=True)
            self._results.clear()
            self.latest = None
        return self._pushed

    def close(self) -> None:
        """Wait for the frame in hand and for `on_result`, and free the thread."""
        self._feed.end()
        self.reset()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _check(self) -> None:
        if self._feed.failure:
            raise self._feed.failure

    def _work(self, model: StepSource, on_result: Callable[[LiveResult], object] | None, stall_s: float) -> None:
        try:
            for result, _, run in follow(model, self._feed, None, stall_s):
                with self._delivering:
                    if run != self._feed.run:
                        continue
                    self.latest = result
                    self._results.append(result)
                if on_result:
                    on_result(result)
        except Exception as error:  # the host learns of it from its next call, on its own thread
            self._feed.end(error)
        finally:
            self.latest = None
