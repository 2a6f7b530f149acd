"""Time that can be relied on, from time stamps that cannot."""

import math
from dataclasses import replace

from edge_infer.sources import Frame
from edge_infer.sources.clip import ASSUMED_FPS

_SHORTEST_STEP_S = 1 / 250  # no screen refreshes faster, so a shorter step is a stuck clock or a wrong unit
_RESTART_S = 2.0  # longer than anything is remembered of a stream
_LARGEST_STAMP_S = 1e11  # beyond this, a float is too coarse to add a frame's time to


class FrameClock:
    """Follows one stream's stamps where they are sound, and moves forwards whatever they do."""

    def __init__(self) -> None:
        self._stamp_s = math.nan  # the last that was a number
        self._offset_s = 0.0
        self._now_s = 0.0

    def tick(self, stamp_s: float) -> float:
        """The time of the next frame."""
        if not abs(stamp_s) < _LARGEST_STAMP_S:
            self._now_s += 1 / ASSUMED_FPS
            return self._now_s
        step_s = stamp_s - self._stamp_s
        self._stamp_s = stamp_s
        if step_s >= _SHORTEST_STEP_S and stamp_s + self._offset_s > self._now_s:
            self._now_s = stamp_s + self._offset_s
        elif math.isnan(step_s) and not self._now_s:  # the first frame
            self._now_s = stamp_s
        else:
            self._now_s += _RESTART_S if step_s < 0 else 1 / ASSUMED_FPS
            self._offset_s = self._now_s - stamp_s
        return self._now_s

    def retime(self, frame: Frame) -> Frame:
        """The next frame, with its time from `tick`."""
        time_s = self.tick(frame.time_s)
        return frame if time_s == frame.time_s else replace(frame, time_s=time_s)
