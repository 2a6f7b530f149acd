"""When each frame of a DICOM cine was taken."""

import itertools

import numpy as np
from pydicom import Dataset
from pydicom.valuerep import DT

from edge_infer.sources.clip import ASSUMED_FPS
from edge_infer.sources.dicom.header import numbers

_SHORTEST_STEP_MS = 0.01  # time must advance
# Where an enhanced object keeps each frame's time, and the milliseconds in its unit. None is for a date and time.
_FRAME_CLOCKS = (
    ("TemporalPositionSequence", "TemporalPositionTimeOffset", 1000),
    ("FrameContentSequence", "FrameReferenceDateTime", None),
    ("FrameContentSequence", "FrameAcquisitionDateTime", None),
    ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime", 1),
)


class FrameTimes:
    def __init__(self, header: Dataset) -> None:
        steps_ms = _steps_ms(header)
        self.stated = bool(steps_ms)
        self._steps_s = np.array(steps_ms or [1000 / ASSUMED_FPS]) / 1000
        self._times_s = np.concatenate([[0], self._steps_s.cumsum()])

    def time_s(self, index: int) -> float:
        listed = min(index, len(self._steps_s))  # past the listed steps, the last one repeats
        return round(float(self._times_s[listed] + (index - listed) * self._steps_s[-1]), 6)


def _steps_ms(header: Dataset) -> list[float]:
    """The time from each frame to the next: one for every frame, one for all, or none if unknown."""
    if _advance(steps := numbers(header, "FrameTimeVector")[1:]):
        return [max(step, _SHORTEST_STEP_MS) for step in steps]
    if _advance(interval := numbers(header, "FrameTime")[:1]):
        return interval
    for clock in _FRAME_CLOCKS:
        if _advance(steps := _enhanced_steps_ms(header, *clock)):
            return [max(step, _SHORTEST_STEP_MS) for step in steps]
    rates = numbers(header, "CineRate") + numbers(header, "RecommendedDisplayFrameRate")
    return [1000 / rate for rate in rates if rate > 0][:1]


def _advance(steps: list[float]) -> bool:
    return any(steps) and all(step >= 0 for step in steps)


def _enhanced_steps_ms(header: Dataset, sequence: str, keyword: str, unit_ms: int | None) -> list[float]:
    try:
        values = [frame[sequence][0][keyword].value for frame in header.PerFrameFunctionalGroupsSequence]
        if unit_ms is None:
            return [1000 * (DT(after) - DT(before)).total_seconds() for before, after in itertools.pairwise(values)]
        return [unit_ms * (float(after) - float(before)) for before, after in itertools.pairwise(values)]
    except (AttributeError, LookupError, TypeError, ValueError):
        return []
