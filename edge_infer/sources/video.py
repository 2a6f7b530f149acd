"""Video files, through PyAV."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from edge_infer.arrays import Picture
from edge_infer.errors import InputError
from edge_infer.sources.clip import ASSUMED_FPS, MAX_FRAME_PIXELS, Clip
from edge_infer.sources.frame import Frame
from edge_infer.sources.holes import Chain
from edge_infer.sources.kinds import kind_by_name
from edge_infer.sources.packed import is_plain, open_scan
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
            if stream.codec_context is None:
                raise InputError(source, "has video in a codec that FFmpeg cannot decode")
            stream.codec_context.thread_count = 1  # the other cores belong to the backbone
            stream.codec_context.options = dict(PIXEL_LIMIT)
            return stream
    raise InputError(source, "has no video stream")


class GreyConverter:
    """One for a whole stream: each frame's own would set up the scaler again."""

    def __init__(self) -> None:
        self._scaler = VideoReformatter()
        self._mirrored: dict[int, bool] = {}  # by rotation, since reading a frame's side data is slow

    def convert(self, picture: av.VideoFrame) -> Picture:
        """Upright, and at full range."""
        grey = self._scaler.reformat(picture, format="gray", dst_color_range="JPEG", threads=1)
        if picture.rotation not in self._mirrored:
            self._mirrored[picture.rotation] = _is_mirrored(picture)
        # PyAV gives only the angle of the display matrix, in which a mirror counts as a flip from top to bottom.
        rows = grey.to_ndarray()[:: -1 if self._mirrored[picture.rotation] else 1]
        return np.rot90(rows, round(picture.rotation / 90))


def _is_mirrored(picture: av.VideoFrame) -> bool:
    if (matrix := picture.side_data.get("DISPLAYMATRIX")) is None:
        return False
    return bool(np.linalg.det(np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2]) < 0)


class VideoClip(Clip):
    """The first video stream of a file, upright and at full range."""

    def _open_file(self) -> AbstractContextManager[BinaryIO]:
        return open_scan(self.path)

    @contextmanager
    def _open(self) -> Iterator[InputContainer]:
        with self._open_file() as file:
            # The prefix keeps a colon in the name from being read as a protocol.
            source = f"file:{self.path}" if is_plain(file) else file
            with av.open(source, "r", options=_OPEN_OPTIONS, **ANY_TAGS) as container:
                yield container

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
        with self._open() as container, self._open_file() as file:
            stream = ready_decoder(container, self.path)
            interval_s = 1 / float(ASSUMED_FPS if self.rate_assumed else stream.guessed_rate or ASSUMED_FPS)
            start_s, time_s = None, -interval_s
            for index, picture in enumerate(self._pictures(container, stream, file)):
                stamp_s = None if self.rate_assumed else picture.time
                if stamp_s is not None and (start_s is None or stamp_s - start_s <= time_s):
                    start_s = stamp_s - time_s - interval_s  # the first frame, or a clock that stepped back
                time_s = time_s + interval_s if stamp_s is None or start_s is None else stamp_s - start_s
                if wanted is None or index in wanted:
                    yield Frame(converter.convert(picture), index, round(time_s, 6) + 0.0)
                if indices and index == indices[-1]:
                    return

    def _pictures(self, container: InputContainer, stream: av.VideoStream, file: BinaryIO) -> Iterator[av.VideoFrame]:
        """Decode the stream, and raise where FFmpeg would pass over damage or end early in silence."""
        name = container.format.name
        chain = Chain(file, name)
        slots: deque[int] = deque()
        count = packets = 0
        key_pts = None
        for packet in container.demux(stream):
            if name == "avi" and packet.size and packet.dts is not None:
                slots.append(packet.dts)
            packets += packet.size > 0
            if packet.is_keyframe and key_pts is None:
                key_pts = packet.pts
            spoilt = packet.is_corrupt or not chain.is_sound_past(packet.pos or 0)  # a short read marks the packet
            try:
                pictures = stream.decode(None if spoilt else packet)  # flushing releases the good frames still held
            except av.InvalidDataError:
                if packet.is_keyframe and not count:
                    raise
                if count or (key_pts is not None and (packet.pts or 0) > key_pts):
                    raise self._damaged(count) from None
                continue  # a recording that began between two key frames
            for picture in pictures:
                if picture.is_corrupt:
                    raise self._damaged(count)
                if slots:  # AVI times its packets, so the stamps of reordered frames come out of order
                    picture.pts = slots.popleft()
                count += 1
                yield picture
            if spoilt:
                raise self._damaged(count)
        sound = chain.is_sound_to_end()
        if missing := missing_bytes(file, name):
            raise InputError(self.path, f"is cut short by {missing:,} bytes, after {count} frames")
        if ends_early(file, name):
            raise InputError(self.path, f"is cut short after {count} frames")
        if not sound:
            raise self._damaged(count)
        # FFmpeg searches past a stretch that it cannot parse, such as the zeros of an interrupted copy.
        unread = name == "avi" and packets < sum(entry.size > 0 for entry in stream.index_entries)
        too_few = count < 0.95 * (self.frame_count_hint or 0)
        if unread or (too_few and ends_in_zeros(file) and not chain.has_trailer):
            raise InputError(self.path, f"is damaged: only {count} of its frames can be read")

    def _damaged(self, count: int) -> InputError:
        return InputError(self.path, f"is cut short or damaged after {count} frames")

    def _describe(self, error: Exception) -> str:
        cause = error.strerror if isinstance(error, av.FFmpegError) else error
        fault = "is damaged, or is not a video" if kind_by_name(self.path.name) else "is not a video"
        return f"{fault}, image or DICOM file ({cause})"
