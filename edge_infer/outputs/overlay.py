"""A video of the scan with its label."""

from fractions import Fraction
from os import PathLike
from pathlib import Path

import av
import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import UsageError
from edge_infer.outputs.picture import HEIGHT, WIDTH, Painter
from edge_infer.views.results import FrameResult
from edge_infer.views.steps import LiveStep, Step

_TICK = Fraction(1, 90_000)
_STILL_S = 1.5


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
        codec.width, codec.height, codec.pix_fmt = WIDTH, HEIGHT, "yuv420p"
        self._stream.time_base = codec.time_base = _TICK
        self._painter = Painter(floor)
        self._last: tuple[FrameResult, Picture] | None = None
        self._clip_start_s = 0.0
        self._pts = -1

    @staticmethod
    def check_name(path: Path) -> None:
        if path.suffix.lower() not in (".mp4", ".mkv", ".mov"):
            raise UsageError(f"{path}: the overlay must end in .mp4, .mkv or .mov")

    def write(self, step: Step | LiveStep) -> None:
        if self._last and step.frame and step.result.frame <= self._last[0].frame:
            self._end_clip()
        canvas = self._painter.draw(step.result, step.frame)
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
            self._last, self._painter = None, Painter(self._floor)

    def _encode(self, canvas: Picture, time_s: float) -> None:
        planes = np.asarray(cv2.cvtColor(canvas, cv2.COLOR_RGB2YUV_I420), np.uint8)
        picture = av.VideoFrame.from_ndarray(planes, format="yuv420p")
        self._pts = max(self._pts + 90, round((self._clip_start_s + time_s) / _TICK))
        picture.pts, picture.time_base = self._pts, _TICK
        self._container.mux(self._stream.encode(picture))
