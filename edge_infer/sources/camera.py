"""What fills a feed: a capture device, a stream, or a file that is played at its own pace."""

import errno
import logging
import math
import re
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from edge_infer.errors import InputError, UsageError
from edge_infer.sources import Clip, Frame
from edge_infer.sources.feed import Feed
from edge_infer.sources.frame import Box, cropped
from edge_infer.sources.lateness import Lateness

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

_SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "udp", "tcp", "http", "https")
_STREAM_OPTIONS = {
    # No playlist and no file, so that a server can send us nowhere else.
    "format_whitelist": "rtsp,rtp,sdp,mpegts,mpeg,mpjpeg,mjpeg,jpeg_pipe,h264,hevc,flv,live_flv,matroska,mov,nut,avi,"
    "yuv4mpegpipe",
    "protocol_whitelist": ",".join((*_SCHEMES, "tls")),
    # FFmpeg would otherwise hold back seconds of frames while it studies the stream.
    "fflags": "nobuffer",
    "analyzeduration": "100000",
    "fpsprobesize": "0",
    "overrun_nonfatal": "1",
}
# These do not say how long a frame is, so FFmpeg gives it out only when this many more have begun.
_FRAMES_HELD = {"mpegts": 2, "mpeg": 2, "h264": 1, "hevc": 1, "mjpeg": 1, "jpeg_pipe": 1}
# These have no time stamps, so FFmpeg makes some up.
_UNSTAMPED = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc", "yuv4mpegpipe")
_OPEN_TIMEOUT_S, _READ_TIMEOUT_S = 5.0, 2.0
_RETRY_S = 0.25
_log = logging.getLogger(__name__)


class LiveSource(ABC):
    name: str  # safe to show

    @abstractmethod
    def fill(self, feed: Feed, stop: threading.Event) -> None:
        """Put frames into `feed` until `stop` is set or there are no more."""


class Realtime(LiveSource):
    """A file whose frames come at their own times, whether or not the model has kept up."""

    def __init__(self, clip: Clip) -> None:
        self.name, self._clip = str(clip.path), clip

    def fill(self, feed: Feed, stop: threading.Event) -> None:
        started_s = None
        with closing(self._clip.frames()) as frames:
            for frame in frames:
                started_s = started_s or time.monotonic()
                due_s = started_s + frame.time_s
                if stop.wait(due_s - time.monotonic()):
                    return
                feed.put(frame, late_s=max(time.monotonic() - due_s, 0.0))


class Camera(LiveSource):
    """A V4L2 device, by number or path, or a stream's URL. Once it has given a frame, it is reopened whenever lost."""

    def __init__(
        self,
        source: int | str,
        *,
        size: tuple[int, int] | None = None,
        fps: float | None = None,
        pixel_format: str | None = None,
        crop: Sequence[int] | None = None,
    ) -> None:
        """`size` (width, height), `fps` and `pixel_format`, such as uyvy422, nv12 or mjpeg, are asked of a device."""
        self._address = f"/dev/video{source}" if str(source).isdecimal() else str(source)
        scheme, separator, rest = self._address.partition("://")
        self._is_device = not separator
        self._crop = None if crop is None else Box.from_crop(crop)
        # A path or a query is often a key. With an @ in either, there is no telling where a password ends.
        authority, after = re.split("(?=[/?#]|$)", rest, maxsplit=1)
        host = "(hidden)" if "@" in after else authority.rpartition("@")[2]
        self.name = f"{scheme}://{host}" if separator else self._address
        self._options = {
            "video_size": size and f"{size[0]}x{size[1]}",
            "framerate": fps and f"{fps:g}",
            "input_format": pixel_format,
        }
        if (size and min(size) < 1) or (fps is not None and not 0 < fps < math.inf):
            raise UsageError(f"{self.name}: the size and the rate must be positive")
        if separator and scheme.lower() not in _SCHEMES:
            raise UsageError(f"a stream's URL must start with one of {', '.join(_SCHEMES)}")
        if separator and any(self._options.values()):
            raise UsageError(f"{self.name}: a stream has its own size, rate and format; set them at its source")
        if self._is_device and "@" in self._address:
            raise UsageError("a stream's URL must start with its scheme, such as rtsp://")
        if self._is_device and Path(self._address).is_file():
            raise UsageError(f"{self.name}: is a file; play it as if it were live with --video and --realtime")
        if self._is_device and sys.platform != "linux":
            raise UsageError("capture devices need Linux; elsewhere, give a stream's URL, or push frames from Python")

    def fill(self, feed: Feed, stop: threading.Event) -> None:
        import av

        from edge_infer.sources.video import GreyConverter, ready_decoder

        count, started_s, lost = 0, 0.0, False
        lateness = Lateness(time.monotonic())
        while not stop.is_set():
            cause = "the stream ended"
            try:
                with self._open() as container:
                    stream, converter = ready_decoder(container, self.name), GreyConverter()
                    for picture, due_s in _pictures(container, stream, lateness, stop):
                        arrived_s, grey = time.monotonic(), converter.convert(picture)
                        started_s = started_s or arrived_s
                        if picture.interlaced_frame:  # two moments in one picture, so one field is doubled
                            grey = grey[::2].repeat(2, axis=0)[: len(grey)]
                        frame = Frame(grey, count, round(arrived_s - started_s, 6))
                        feed.put(cropped(frame, self._crop, self.name), arrived_s, arrived_s - due_s)
                        if lost:
                            _log.info("%s: is back.", self.name)
                        count, lost = count + 1, False
            except (av.FFmpegError, OSError) as error:  # whose full text would quote the URL
                cause = "no frame came in time" if isinstance(error, av.ExitError) else str(error.strerror)
            except InputError as error:  # such as a grabber's small "no signal" screen, which a crop does not fit
                cause = error.cause
            if stop.is_set():
                return
            if not count:
                raise InputError(self.name, f"gives no picture ({cause})")
            if not lost:
                feed.interrupt()
                _log.info("%s: was lost (%s). Reconnecting.", self.name, cause)
            lost = True
            stop.wait(_RETRY_S)

    def _open(self) -> "InputContainer":
        import av

        from edge_infer.sources.video import ANY_TAGS, PIXEL_LIMIT

        asked = {name: value for name, value in self._options.items() if value}
        kind, options = ("v4l2", asked) if self._is_device else (None, _STREAM_OPTIONS)
        timeout = (_OPEN_TIMEOUT_S, _READ_TIMEOUT_S)
        container: InputContainer = av.open(
            self._address, "r", kind, options | PIXEL_LIMIT, timeout=timeout, **ANY_TAGS
        )
        return container


def _pictures(
    container: "InputContainer", stream: "VideoStream", lateness: Lateness, stop: threading.Event
) -> Iterator[tuple["VideoFrame", float]]:
    """Each picture, and when it was due here, by time.monotonic, however long it was then held up.

    A live stream gets over its damage, so a spoilt picture is only skipped.
    """
    import av

    stream.codec_context.copy_opaque = True  # a decoder holds pictures back too, and reorders them
    kind, busy_s = container.format.name, 0.0
    held = _FRAMES_HELD.get(kind, 0)
    read_at_s = deque([time.monotonic()], maxlen=held + 1)
    for number, packet in enumerate(container.demux(stream)):
        if stop.is_set():
            return
        if not packet.size:  # it would flush the decoder, whose last pictures are of no use once the stream has ended
            continue
        read_at_s.append(time.monotonic())
        stamp_s = math.nan
        if number and packet.dts is not None and kind not in _UNSTAMPED:  # a new connection may have a new clock
            stamp_s = float(packet.dts * packet.time_base)
        packet.opaque = due_s = read_at_s[0] - lateness.update(read_at_s[0], stamp_s, busy_s)
        with suppress(av.InvalidDataError):
            for picture in packet.decode():
                if not (picture.is_corrupt or packet.is_corrupt):
                    yield picture, cast(float, picture.opaque or due_s)
        if lateness.needs_new_connection:
            raise TimeoutError(errno.ETIMEDOUT, "its frames fall ever further behind their time stamps")
        busy_s = time.monotonic() - read_at_s[-1]
