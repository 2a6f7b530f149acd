"""What the view classifier returns. docs/run.md describes each field."""

from dataclasses import dataclass
from typing import Any, Literal

Reason = Literal[
    "unknown_view", "unsure", "blank", "several_scans", "unsettled", "not_wanted", "incomplete", "no_signal"
]
NOT_ONE_SCAN = ("blank", "several_scans")  # the score of such a frame means nothing
_WORDS: dict[Reason | None, str] = {"unsure": "unsure", "not_wanted": "not wanted", "no_signal": "no signal"}


class _Decision:
    view: str | None
    reason: Reason | None

    @property
    def word(self) -> str:
        """What to show: the view, "unknown", "unsure", "not wanted" or "no signal"."""
        return self.view or _WORDS.get(self.reason, "unknown")


@dataclass(frozen=True)
class FrameResult(_Decision):
    """One frame's decision. From `stream`, all but `raw_score` are smoothed over the frames before it."""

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
class LiveResult(FrameResult):
    """A live frame's decision. With the reason "no_signal" there is no new frame, and the last view is withdrawn."""

    age_ms: float = 0.0  # from the frame's arrival to its decision, plus any time that it was held up on its way
    dropped: int = 0  # frames that were passed over since the last result
    frozen: bool = False  # the scan has not moved for a second


@dataclass(frozen=True)
class Segment:
    """A run of frames with one label. `end_frame` is the last of them, and `end_s` is its time."""

    view: str | None
    start_frame: int
    end_frame: int
    start_s: float
    end_s: float


@dataclass(frozen=True)
class ClipResult(_Decision):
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

    @staticmethod
    def from_json(segments: list[dict[str, Any]], **fields: Any) -> "ClipResult":
        return ClipResult(segments=[Segment(**part) for part in segments], **fields)
