"""A clip's part of the page that `run --report` writes: its timeline, and the best frame of each segment."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge_infer.outputs import page
from edge_infer.outputs.chart import Series, chart
from edge_infer.outputs.picture import Painter
from edge_infer.sources import Frame
from edge_infer.system.thinning import ThinnedList
from edge_infer.views.results import FrameResult
from edge_infer.views.steps import LiveStep, Step

_MOST_POINTS = 600
_MOST_PICTURES = 12
_PICTURE_PX = 200
_VIEW_COLOURS = ("#0072b2", "#009e73", "#7b52ab", "#56b4e9")
_UNKNOWN_COLOUR, _DOUBT_COLOUR = "#d55e00", "#e6c200"


@dataclass
class _PicturedSegment:
    start_s: float
    end_s: float
    best: FrameResult
    frame: Frame | None


class ClipSection:
    """Takes a clip's frames one by one, in memory that does not grow with its length."""

    def __init__(self, views: Sequence[str]) -> None:
        self._views = views
        self._points = ThinnedList[FrameResult](_MOST_POINTS)
        self._current: _PicturedSegment | None = None
        self._longest: list[tuple[float, float, str]] = []  # a heap of the segments' lengths, starts and figures
        self._segments = 0

    def add(self, step: Step | LiveStep) -> None:
        result, frame = step.result, step.frame
        self._points.append(result)
        if (current := self._current) and current.best.word == result.word:
            current.end_s = result.time_s
            if result.raw_score < current.best.raw_score:
                current.best, current.frame = result, frame
        else:
            self._end_segment()
            self._current = _PicturedSegment(result.time_s, result.time_s, result, frame)

    def html(self) -> str:
        self._end_segment()
        figures = "".join(figure for _, _, figure in sorted(self._longest, key=lambda entry: entry[1]))
        timeline = self._timeline() if len(self._points.items) > 1 else ""
        html = f"{timeline}<div>{figures}</div>"
        if self._segments > _MOST_PICTURES:
            html += page.paragraph(f"These are the longest {_MOST_PICTURES} of {self._segments} segments.")
        return html

    def _end_segment(self) -> None:
        if not (part := self._current):
            return
        self._current = None
        self._segments += 1
        length_s = part.end_s - part.start_s
        if len(self._longest) == _MOST_PICTURES:
            if length_s <= self._longest[0][0]:
                return
            heapq.heappop(self._longest)
        scan = Painter().scan_alone(part.frame, _PICTURE_PX, _PICTURE_PX) if part.frame else None
        caption = f"{part.best.word}, {part.start_s:.2f} to {part.end_s:.2f} s"
        picture = page.paragraph("No scan to show.") if scan is None else page.image(scan, f"Frame {part.best.frame}")
        heapq.heappush(self._longest, (length_s, part.start_s, page.figure(picture, caption)))

    def _timeline(self) -> str:
        times, scores, limits = np.array([(r.time_s, r.score, r.threshold) for r in self._points.items]).T
        scores = np.where(scores < math.inf, scores, scores[scores < math.inf].max(initial=2 * limits.max()))
        words = np.array([result.word for result in self._points.items])
        series = [Series("threshold", times, limits, "dashed", "#888888")]
        for word in dict.fromkeys(words.tolist()):
            colour = _UNKNOWN_COLOUR if word == "unknown" else _DOUBT_COLOUR
            if word in self._views:
                colour = _VIEW_COLOURS[self._views.index(word) % len(_VIEW_COLOURS)]
            series.append(Series(word, times[words == word], scores[words == word], "points", colour))
        return chart(series, "seconds", "score", width=900, height=220)
