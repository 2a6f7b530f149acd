"""A video of the scan with its label. It shows the scan alone, since names are burned in around it."""

from fractions import Fraction
from os import PathLike
from pathlib import Path

import av
import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import UsageError
from edge_infer.scan_area import Box, find_scan_area
from edge_infer.views.classifier import Step
from edge_infer.views.results import FrameResult

_WIDTH, _SCAN_HEIGHT, _BANNER_HEIGHT, _FOOTER_HEIGHT = 640, 480, 72, 24
_HEIGHT = _BANNER_HEIGHT + _SCAN_HEIGHT + _FOOTER_HEIGHT
_TICK = Fraction(1, 90_000)
_STILL_S = 1.5
_GREEN, _AMBER, _GREY = (90, 220, 130), (255, 180, 60), (190, 190, 190)


class OverlayWriter:
    """Encodes steps from `ViewClassifier.classify` as H.264. Clips follow each other, and stills are held."""

    def __init__(self, path: str | PathLike[str], *, floor: float = 0.0) -> None:
        path = Path(path)
        self.check_name(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._floor = floor
        self._container = av.open(f"file:{path}", "w")
        # The file is not touched until the first frame, so a run with none leaves an earlier overlay.
        # No B-frames: with uneven frame times, they make some players misjudge the length.
        self._stream = self._container.add_stream("libx264", 30, {"preset": "superfast", "crf": "21", "bf": "0"})
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = _WIDTH, _HEIGHT, "yuv420p"
        self._stream.time_base = codec.time_base = _TICK
        self._box = Box(0, 0, 0, 0)
        self._last: tuple[FrameResult, Picture] | None = None
        self._clip_start_s = 0.0
        self._pts = -1

    @staticmethod
    def check_name(path: Path) -> None:
        if path.suffix.lower() not in (".mp4", ".mkv", ".mov"):
            raise UsageError(f"{path}: the overlay must end in .mp4, .mkv or .mov")

    def write(self, step: Step) -> None:
        if step.result.frame == 0:
            self._end_clip()
        canvas = np.zeros((_HEIGHT, _WIDTH, 3), np.uint8)
        self._draw_scan(canvas[_BANNER_HEIGHT:-_FOOTER_HEIGHT], step)
        self._draw_label(canvas, step.result)
        self._encode(canvas, step.result.time_s)
        self._last = step.result, canvas

    def close(self) -> None:
        with self._container:
            if self._pts >= 0:
                self._end_clip()
                self._container.mux(self._stream.encode(None))

    def _end_clip(self) -> None:
        if self._last:
            result, canvas = self._last
            if result.frame == 0:
                self._encode(canvas, _STILL_S)
            self._clip_start_s = float(self._pts * _TICK) + 1 / 30
            self._last, self._box = None, Box(0, 0, 0, 0)

    def _encode(self, canvas: Picture, time_s: float) -> None:
        planes = np.asarray(cv2.cvtColor(canvas, cv2.COLOR_RGB2YUV_I420), np.uint8)
        picture = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        self._pts = max(self._pts + 90, round((self._clip_start_s + time_s) / _TICK))
        picture.pts, picture.time_base = self._pts, _TICK
        self._container.mux(self._stream.encode(picture))

    def _draw_scan(self, panel: Picture, step: Step) -> None:
        # Not the stream's held area, under which a name could show for a few frames after the layout changes.
        area = find_scan_area(step.frame.image, step.frame.region)
        box = self._box = _steadied(self._box, area.box)
        scan = box.crop(step.frame.image)
        inside = np.zeros(scan.shape, np.uint8)
        if area.outline is not None:
            cv2.fillConvexPoly(inside, (area.outline - (box.left, box.top)).astype(np.int32), 255)
        scan = scan & inside
        if not _is_speckled(scan):
            _put_text(panel, "no scan found", (240, 240), 0.7, _GREY)
            return
        scale = min(_WIDTH / scan.shape[1], _SCAN_HEIGHT / scan.shape[0])
        height, width = (max(1, int(side * scale)) for side in scan.shape)
        top, left = (_SCAN_HEIGHT - height) // 2, (_WIDTH - width) // 2
        shown = cv2.resize(scan, (width, height))
        panel[top : top + height, left : left + width] = cv2.cvtColor(shown, cv2.COLOR_GRAY2RGB)

    def _draw_label(self, canvas: Picture, result: FrameResult) -> None:
        colour = _GREEN if result.accepted else _AMBER
        _put_text(canvas, result.view or ("unsure" if result.reason == "unsure" else "unknown"), (16, 48), 1.3, colour)
        _put_text(canvas, f"score {result.score:.0f}, threshold {result.threshold:.0f}", (384, 28), 0.5, _GREY)
        # The bar's middle is the threshold.
        length = round(120 * np.clip((result.score - self._floor) / (result.threshold - self._floor), 0, 2))
        cv2.rectangle(canvas, (384, 40), (624, 52), (60, 60, 60), -1)
        cv2.rectangle(canvas, (384, 40), (384 + length, 52), colour, -1)
        cv2.line(canvas, (504, 35), (504, 57), (255, 255, 255), 2)
        footer = f"{result.time_s:.2f} s    Research software, not a cleared medical device"
        _put_text(canvas, footer, (16, _HEIGHT - 8), 0.45, _GREY)


def _is_speckled(scan: Picture) -> bool:
    """Whether most of what is lit is rough, as tissue is. A patient form or a painted backdrop is smooth."""
    grid = cv2.resize(scan, (64, 64), interpolation=cv2.INTER_NEAREST)
    roughness = np.abs(cv2.Laplacian(grid, cv2.CV_16S))[grid > 12]
    return bool(roughness.size and np.mean(roughness > 3) > 0.6)


def _steadied(shown: Box, found: Box) -> Box:
    """Grow the shown box to hold the found one, so that the picture does not pulse with the heart."""
    both = Box(*map(min, shown[:2], found[:2]), *map(max, shown[2:], found[2:]))
    fits = shown.right > 0 and _area(both) < 1.6 * _area(found)
    return both if fits else found


def _area(box: Box) -> int:
    return (box.right - box.left) * (box.bottom - box.top)


def _put_text(canvas: Picture, text: str, at: tuple[int, int], scale: float, colour: tuple[int, int, int]) -> None:
    cv2.putText(canvas, text, at, cv2.FONT_HERSHEY_SIMPLEX, scale, colour, 2 if scale > 1 else 1, cv2.LINE_AA)
