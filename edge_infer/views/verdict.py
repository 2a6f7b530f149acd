"""Sums a clip's frames up into segments and one verdict."""

from array import array
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from edge_infer.views.results import ClipResult, FrameResult, Reason, Segment


@dataclass
class _Tally:
    """The frames that share a label, a reason and a nearest view."""

    first: FrameResult
    scores: "array[float]" = field(default_factory=lambda: array("d"))
    confidence: float = 0.0


class Verdict:
    """A clip is a view if more than half of its frames are. It keeps 8 bytes for each frame."""

    def __init__(self) -> None:
        self.frames = 0
        self._segments: list[Segment] = []
        self._tallies: dict[tuple[Reason | None, str], _Tally] = {}
        self._labels = Counter[str | None]()

    def add(self, result: FrameResult) -> None:
        self.frames += 1
        if self._segments and self._segments[-1].view == result.view:
            self._segments[-1] = replace(self._segments[-1], end_frame=result.frame, end_s=result.time_s)
        else:
            self._segments.append(Segment(result.view, result.frame, result.frame, result.time_s, result.time_s))
        self._labels[result.view] += 1
        tally = self._tallies.setdefault((result.reason, result.best_view), _Tally(result))
        tally.scores.append(result.score)
        tally.confidence += result.confidence

    def result(self, source: str, backend: str, error: str | None) -> ClipResult:
        """The verdict so far. `error` says why the clip ended early, and then it is never accepted."""
        view = max(self._labels, key=lambda label: (self._labels[label], label is None))
        tally = max((t for t in self._tallies.values() if t.first.view == view), key=lambda t: len(t.scores))
        reason = tally.first.reason
        if error:
            reason = "incomplete"
        elif view is not None and 2 * len(tally.scores) <= self.frames:
            reason = "unsettled"
        return ClipResult(
            source=source,
            frames=self.frames,
            complete=error is None,
            view=None if reason else view,
            best_view=tally.first.best_view,
            accepted=reason is None,
            reason=reason,
            confidence=tally.confidence / len(tally.scores),
            score=float(np.median(tally.scores)),
            threshold=tally.first.threshold,
            segments=list(self._segments),
            backend=backend,
            error=error,
            second_view=tally.first.second_view if reason == "unsure" else None,
        )
