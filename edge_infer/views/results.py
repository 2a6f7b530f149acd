"""What the view classifier returns. docs/run.md describes each field."""

from dataclasses import dataclass
from typing import Literal

Reason = Literal["unknown_view", "unsure", "blank", "unsettled", "incomplete"]


@dataclass(frozen=True)
class FrameResult:
    """One frame's decision. From `stream`, all but `raw_score` are steadied over the frames before it."""

    source: str | None
    frame: int
    time_s: float
    view: str | None  # None when rejected
    best_view: str
    accepted: bool
    reason: Reason | None  # why it was rejected
    confidence: float  # in `best_view`, among the views that the model knows
    score: float  # a squared distance: larger is more unusual
    raw_score: float
    latency_ms: float
    threshold: float  # of `best_view`
    second_view: str | None = None  # the other candidate, when the reason is "unsure"


@dataclass(frozen=True)
class Segment:
    """A run of frames with one label. `end_frame` is the last of them, and `end_s` is its time."""

    view: str | None
    start_frame: int
    end_frame: int
    start_s: float
    end_s: float


@dataclass(frozen=True)
class ClipResult:
    """The verdict on a clip or a still."""

    source: str
    frames: int
    complete: bool
    view: str | None
    best_view: str
    accepted: bool
    reason: Reason | None
    confidence: float
    score: float
    threshold: float
    segments: list[Segment]
    backend: str
    error: str | None = None  # why it is not complete
    second_view: str | None = None
    drift: bool = False  # whether the model's recent scores, up to this clip's, call for `calibrate`
