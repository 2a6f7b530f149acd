"""Video files, through PyAV."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from edge_infer.arrays import Picture
from edge_infer.errors import InputError
from edge_infer.sources.clip import ASSUMED_FPS, MAX_FRAME_PIXELS, Clip
from edge_infer.sources.frame import Frame
from edge_infer.sources.truncation import ends_early, ends_in_zeros, missing_bytes

PIXEL_LIMIT = {"max_pixels": str(MAX_FRAME_PIXELS)}
_OPEN_OPTIONS = {
    # Playlists and scripts are left out, so a local file can never lead to another file or to a URL.
    "format_whitelist": "asf,avi,dv,flv,gif,h264,hevc,jpeg_pipe,m4v,matroska,mjpeg,mov,mpeg,mpegts,"
    "mpegvideo,mxf,nut,ogg,yuv4mpegpipe",
    "protocol_whitelist": "file",
    **PIXEL_LIMIT,
}
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it gets this option, which 19 refuses.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
_UNTIMED_FORMATS = {"h264", "hevc", "jpeg_pipe", "mjpeg"}


def ready_decoder(container: InputContainer, source: str | Path) -> av.VideoStream:
    """The first video stream."""
    for stream in container.streams.video:
        if not stream.disposition & av.stream.Disposition.attached_pic:
            stream.codec_context.thread_count = 1  # the other cores belong to the backbone
            stream.codec_context.options = dict(PIXEL_LIMIT)
            return stream
    raise InputError(source, "has no video stream")


class GreyConverter:
    """One for a whole stream: each frame's own would set up the scaler again."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()

    def convert(self, picture: av.VideoFrame) -> Picture:
        """Upright, and at full range."""
        grey = self._scaler.reformat(picture, format="gray", dst_color_range="JPEG", threads=1)
        return np.rot90(grey.to_ndarray(), round(picture.rotation / 90))


class VideoClip(Clip):
    """The first video stream of a file, upright and at full range."""

    def _open(self) -> InputContainer:
        # The prefix keeps a colon in the name from being read as a protocol.
        container: InputContainer = av.open(f"file:{self.path}", "r", options=_OPEN_OPTIONS, **ANY_TAGS)
        return container

    def _read_header(self) -> None:
        with self._open() as container:
            stream = ready_decoder(container, self.path)
            self._check_size(stream.codec_context.width, stream.codec_context.height)
            self.rate_assumed = container.format.name in _UNTIMED_FORMATS
            estimate = round((container.duration or 0) / av.time_base * (stream.guessed_rate or 0))
            self.frame_count_hint = stream.frames or estimate or None

    def _decode(self, indices: list[int] | None) -> Iterator[Frame]:
        wanted = None if indices is None else set(indices)
        converter = GreyConverter()
        with self._open() as container:
            stream = ready_decoder(container, self.path)
            interval_s = 1 / float(ASSUMED_FPS if self.rate_assumed else stream.guessed_rate or ASSUMED_FPS)
            start_s, time_s = None, -interval_s
            for index, picture in enumerate(self._pictures(container, stream)):
                stamp_s = None if self.rate_assumed else picture.time
                if stamp_s is not None and (start_s is None or stamp_s - start_s <= time_s):
                    start_s = stamp_s - time_s - interval_s  # the first frame, or a clock that stepped back
                time_s = time_s + interval_s if stamp_s is None or start_s is None else stamp_s - start_s
                if wanted is None or index in wanted:
                    yield Frame(converter.convert(picture), index, round(time_s, 6) + 0.0)
                if indices and index == indices[-1]:
                    return

    def _pictures(self, container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        """Decode the stream, and raise where FFmpeg would pass over damage or end early in silence."""
        slots: deque[int] = deque()
        count = packets = 0
        for packet in container.demux(stream):
            if container.format.name == "avi" and packet.size and packet.dts is not None:
                slots.append(packet.dts)
            packets += packet.size > 0
            try:
                # A short read marks the packet. Flushing in its place releases the good frames still held.
                pictures = stream.decode(None if packet.is_corrupt else packet)
            except av.InvalidDataError:
                if count:
                    raise self._damaged(count) from None
                if packet.is_keyframe:
                    raise
                continue  # a recording that began between two key frames
            for picture in pictures:
                if picture.is_corrupt:
                    raise self._damaged(count)
                if slots:  # AVI times its packets, so the stamps of reordered frames come out of order
                    picture.pts = slots.popleft()
                count += 1
                yield picture
            if packet.is_corrupt:
                raise self._damaged(count)
        if missing := missing_bytes(self.path, container.format.name):
            raise InputError(self.path, f"is cut short by {missing:,} bytes, after {count} frames")
        if ends_early(self.path, container.format.name):
            raise InputError(self.path, f"is cut short after {count} frames")
        # FFmpeg searches past a stretch that it cannot parse, such as the zeros of an interrupted copy.
        unread = container.format.name == "avi" and packets < sum(entry.size > 0 for entry in stream.index_entries)
        if unread or (count < 0.95 * (self.frame_count_hint or 0) and ends_in_zeros(self.path)):
            raise InputError(self.path, f"is damaged: only {count} of its frames can be read")

    def _damaged(self, count: int) -> InputError:
        return InputError(self.path, f"is cut short or damaged after {count} frames")

    def _describe(self, error: Exception) -> str:
        cause = error.strerror if isinstance(error, av.FFmpegError) else error
        return f"is damaged, or is not a video, image or DICOM file ({cause})"
