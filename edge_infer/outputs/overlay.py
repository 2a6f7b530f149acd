"""A video of the scan with its label."""

import re
from contextlib import ExitStack, suppress
from fractions import Fraction
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import UsageError
from edge_infer.outputs.picture import HEIGHT, WIDTH, Painter
from edge_infer.system import atomic
from edge_infer.views.results import FrameResult
from edge_infer.views.steps import LiveStep, Step

_TICK = Fraction(1, 90_000)
_STILL_S = 1.5
_FORMATS = {".mp4": "mp4", ".mkv": "matroska", ".mov": "mov"}


class Contents(NamedTuple):
    """What can be told of a video, which names no file."""

    frames: int = 0
    files: int = 0  # that its run found
    inputs_digest: str = ""


def read_contents(path: Path) -> Contents:
    """A file that is no video counts as an empty one."""
    frames, tags = 0, {}
    kind = _FORMATS[path.suffix.lower()]
    with suppress(av.FFmpegError), av.open(f"file:{path}", "r", kind) as container:
        tags = {name.lower(): text for name, text in container.metadata.items()}  # Matroska's are in capitals
        for packet in container.demux():
            if packet.size:
                frames += 1
    if note := re.fullmatch(r"files=(\d+) inputs=(\w+)", tags.get("comment", "")):
        return Contents(frames, int(note[1]), note[2])
    return Contents(frames)


class OverlayWriter:
    """Encodes steps from `ViewClassifier.classify` as H.264. Clips follow each other, and stills are held.

    An earlier video stays until `close`, and for good if there was no frame. Another writer is refused until then.
    """

    def __init__(self, path: str | PathLike[str], *, floor: float = 0.0) -> None:
        self._path = path = Path(path)
        self.check_name(path)
        self._stack = ExitStack()
        self._stack.enter_context(atomic.claim(path))
        self._draft = atomic.draft_of(path)
        self._stack.callback(self._draft.unlink, missing_ok=True)
        self.replaces_earlier = True  # a run that stops short sets it false
        kind = _FORMATS[path.suffix.lower()]
        # Matroska plays up to wherever a kill cuts it, so with nothing to lose it needs no draft. Nor does a pipe.
        in_place = not path.is_file() and (kind == "matroska" or path.exists())
        self._container = av.open(f"file:{path if in_place else self._draft}", "w", kind)
        self._floor = floor
        # No B-frames: with uneven frame times, they make some players misjudge the length.
        self._stream = self._container.add_stream("libx264", 30, {"preset": "superfast", "crf": "21", "bf": "0"})
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = WIDTH, HEIGHT, "yuv420p"
        self._stream.time_base = codec.time_base = _TICK
        self._painter = Painter(floor)
        self._last: tuple[FrameResult, Picture] | None = None
        self._clip_start_s = 0.0
        self._pts = -1
        self._frames = 0
        self._contents = Contents()

    @staticmethod
    def check_name(path: Path) -> None:
        if path.suffix.lower() not in _FORMATS:
            raise UsageError(f"{path}: the overlay must end in .mp4, .mkv or .mov")

    def note_inputs(self, files: int, digest: str) -> None:
        """For `read_contents`. It must come before the first step."""
        self._container.metadata["comment"] = f"files={files} inputs={digest}"
        self._contents = Contents(0, files, digest)

    def contents(self) -> Contents:
        """After the last step."""
        self._end_clip()
        return self._contents._replace(frames=self._frames)

    def write(self, step: Step | LiveStep) -> None:
        if self._last and step.frame and step.result.frame <= self._last[0].frame:
            self._end_clip()
        canvas = self._painter.draw(step.result, step.frame)
        self._encode(canvas, step.result.time_s)
        self._last = step.result, canvas

    def close(self) -> None:
        with self._stack:
            with self._container:
                if self._pts >= 0:
                    self._end_clip()
                    self._container.mux(self._stream.encode(None))
            if self._draft.exists() and (self.replaces_earlier or not self._path.exists()):
                atomic.publish(self._draft, self._path)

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
        self._frames += 1
