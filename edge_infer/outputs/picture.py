"""Draws a scan under its label. It shows the scan alone, since names are burned in around it."""

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.outputs.redaction import tissue_alone
from edge_infer.sources import Box, Frame
from edge_infer.views.results import FrameResult

WIDTH, _SCAN_HEIGHT, _BANNER_HEIGHT, _FOOTER_HEIGHT = 640, 480, 72, 24
HEIGHT = _BANNER_HEIGHT + _SCAN_HEIGHT + _FOOTER_HEIGHT
_GREEN, _AMBER, _GREY = (90, 220, 130), (255, 180, 60), (190, 190, 190)


class Painter:
    """For one stream. `floor` is the model's, from which its scores are measured."""

    def __init__(self, floor: float = 0.0) -> None:
        self._floor, self._box = floor, Box(0, 0, 0, 0)

    def draw(self, result: FrameResult, frame: Frame | None) -> Picture:
        """RGB (HEIGHT, WIDTH, 3)."""
        canvas = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        panel = canvas[_BANNER_HEIGHT:-_FOOTER_HEIGHT]
        if frame and (scan := self.scan_alone(frame, WIDTH, _SCAN_HEIGHT)) is not None:
            top, left = (_SCAN_HEIGHT - scan.shape[0]) // 2, (WIDTH - scan.shape[1]) // 2
            panel[top : top + scan.shape[0], left : left + scan.shape[1]] = cv2.cvtColor(scan, cv2.COLOR_GRAY2RGB)
        elif frame:
            _put_text(panel, "no scan found", (240, 240), 0.7, _GREY)
        self._draw_label(canvas, result)
        return canvas

    def scan_alone(self, frame: Frame, width: int, height: int) -> Picture | None:
        """A frame's tissue, scaled to fit. None if it has none."""
        # Not the stream's held area, under which a name could show for a few frames after the layout changes.
        if (tissue := tissue_alone(frame)) is None:
            return None
        found, pixels = tissue
        box = self._box = _steadied(self._box, found)
        margins = (found.top - box.top, box.bottom - found.bottom, found.left - box.left, box.right - found.right)
        scan = cv2.copyMakeBorder(pixels, *margins, cv2.BORDER_CONSTANT)
        scale = min(width / scan.shape[1], height / scan.shape[0])
        size = [max(1, int(side * scale)) for side in scan.shape[::-1]]
        return cv2.resize(scan, size, interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR)

    def _draw_label(self, canvas: Picture, result: FrameResult) -> None:
        colour = _GREEN if result.accepted else _AMBER
        _put_text(canvas, result.word, (16, 48), 1.3, colour)
        if result.reason != "no_signal":
            _put_text(canvas, f"score {result.score:.0f}, threshold {result.threshold:.0f}", (384, 28), 0.5, _GREY)
            # The bar's middle is the threshold.
            length = round(120 * np.clip((result.score - self._floor) / (result.threshold - self._floor), 0, 2))
            cv2.rectangle(canvas, (384, 40), (624, 52), (60, 60, 60), -1)
            cv2.rectangle(canvas, (384, 40), (384 + length, 52), colour, -1)
            cv2.line(canvas, (504, 35), (504, 57), (255, 255, 255), 2)
        frozen = ", frozen" if getattr(result, "frozen", False) else ""
        footer = f"{result.time_s:.2f} s{frozen}    Research software, not a cleared medical device"
        _put_text(canvas, footer, (16, HEIGHT - 8), 0.45, _GREY)


def _steadied(shown: Box, found: Box) -> Box:
    """Grow the shown box to hold the found one, so that the picture does not pulse with the heart."""
    both = Box(*map(min, shown[:2], found[:2]), *map(max, shown[2:], found[2:]))
    fits = shown.right > 0 and both.area < 1.6 * found.area
    return both if fits else found


def _put_text(canvas: Picture, text: str, at: tuple[int, int], scale: float, colour: tuple[int, int, int]) -> None:
    cv2.putText(canvas, text, at, cv2.FONT_HERSHEY_SIMPLEX, scale, colour, 2 if scale > 1 else 1, cv2.LINE_AA)
