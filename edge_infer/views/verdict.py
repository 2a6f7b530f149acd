"""Sums a clip's frames up into segments and one verdict."""

from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from edge_infer.views.results import ClipResult, FrameResult, Reason, Segment


@dataclass
class _Tally:
    """The frames that share a label."""

    scores: "array[float]" = field(default_factory=lambda: array("d"))
    best_views: Counter[str] = field(default_factory=Counter)
    reasons: Counter[Reason | None] = field(default_factory=Counter)
    confidence: float = 0.0


class Verdict:
    """A clip is a view if more than half of its frames are. It keeps 8 bytes for each frame."""

    def __init__(self) -> None:
        self.frames = 0
        self._segments: list[Segment] = []
        self._tallies: dict[str | None, _Tally] = defaultdict(_Tally)

    def add(self, result: FrameResult) -> None:
        self.frames += 1
        if self._segments and self._segments[-1].view == result.view:
            self._segments[-1] = replace(self._segments[-1], end_frame=result.frame, end_s=result.time_s)
        else:
            self._segments.append(Segment(result.view, result.frame, result.frame, result.time_s, result.time_s))
        tally = self._tallies[result.view]
        tally.scores.append(result.score)
        tally.best_views[result.best_view] += 1
        tally.reasons[result.reason] += 1
        tally.confidence += result.confidence

    def result(self, source: str, threshold: float, backend: str, error: str | None) -> ClipResult:
        """The verdict so far. `error` says why the clip ended early, and then it is never accepted."""
        view, tally = max(self._tallies.items(), key=lambda item: (len(item[1].scores), item[0] is None))
        reason = tally.reasons.most_common(1)[0][0]
        if error:
            reason = "incomplete"
        elif view is not None and 2 * len(tally.scores) <= self.frames:
            reason = "unsettled"
        return ClipResult(
            source=source,
            frames=self.frames,
            complete=error is None,
            view=None if reason else view,
            best_view=tally.best_views.most_common(1)[0][0],
            accepted=reason is None,
            reason=reason,
            confidence=tally.confidence / len(tally.scores),
            score=float(np.median(tally.scores)),
            threshold=threshold,
            segments=list(self._segments),
            backend=backend,
            error=error,
        )
