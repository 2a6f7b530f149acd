"""Notices when scores no longer look like those that set the threshold.

An examination is mostly views that a model does not know, so rejections alone prove little. The first test therefore
reads only accepted scores, which crowd towards the threshold when the scanner or its settings have changed.
"""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from edge_infer.model_folder import ModelFolder, ViewHead
from edge_infer.views.results import ClipResult, FrameResult

_REMEMBERED = 50
_HIGH_SHARE = 1 / 3  # of the accepted calibration scores count as high
_CHANCE = 0.001  # that so many are high with no drift
_FEWEST_REJECTED, _REJECTED_SHARE = 10, 0.9


@dataclass(frozen=True)
class Drift:
    kind: Literal["high_scores", "mostly_rejected"]
    count: int  # high, or rejected
    among: int  # accepted, or seen

    def __str__(self) -> str:
        if self.kind == "high_scores":
            return (
                f"Scores have drifted: {self.count} of the last {self.among} accepted scans score as high as only a "
                "third did at calibration. Adapt the model to this scanner with `edge-infer calibrate`."
            )
        return (
            f"{self.count} of the last {self.among} scans were rejected. If they show views that the model knows, its "
            "scores have drifted: adapt it to this scanner with `edge-infer calibrate`."
        )


class DriftMonitor:
    """Keeps the scores of the last 50 scans, from any thread. Give it one result for a scan, not each frame."""

    def __init__(self, model: ModelFolder[ViewHead]) -> None:
        accepted = model.score_quantiles[model.score_quantiles <= model.manifest.scorer.threshold]
        self._high = float(np.quantile(accepted, 1 - _HIGH_SHARE)) if len(accepted) else math.inf
        # None for an unknown view. Each use of it is atomic, and a lock could be left held by a fork.
        self._scores: deque[float | None] = deque(maxlen=_REMEMBERED)

    def add(self, result: FrameResult | ClipResult) -> None:
        if result.reason in (None, "unsure", "not_wanted", "unknown_view"):
            self._scores.append(None if result.reason == "unknown_view" else result.score)

    def review(self, result: ClipResult) -> tuple[ClipResult, Drift | None]:
        """Add a clip. Returns it with `drift` set, and the drift."""
        self.add(result)
        drift = self.check()
        return replace(result, drift=drift is not None), drift

    def clear(self) -> None:
        self._scores.clear()

    def check(self) -> Drift | None:
        scores = self._scores.copy()
        highs = [score > self._high for score in scores if score is not None]
        seen, among, high = len(scores), len(highs), sum(highs)
        ways = (math.comb(among, k) * _HIGH_SHARE**k * (1 - _HIGH_SHARE) ** (among - k) for k in range(high, among + 1))
        if sum(ways) < _CHANCE:
            return Drift("high_scores", high, among)
        if seen - among >= max(_FEWEST_REJECTED, _REJECTED_SHARE * seen):
            return Drift("mostly_rejected", seen - among, seen)
        return None
