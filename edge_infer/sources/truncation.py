"""Tells whether a video file is shorter than its container says.

FFmpeg ends such a file as if all were well. Frame counts and durations cannot show it: in whole files
they are often wrong too.
"""

import os
import re
from typing import BinaryIO

_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_PACKET_START = re.compile(rb"\x00\x00\x01[\xe0-\xef]")  # of video, in an MPEG program stream
LONGEST_TRAILER = 12_288
_FILL = b"\0\xff\r\n "
_TAG_OR_TEXT = re.compile(rb"TAG|ID3|APETAGEX|[ -~\r\n]{8,}\Z")
MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"mfra", b"free", b"skip", b"wide", b"uuid", b"sidx", b"styp")


def missing_bytes(file: BinaryIO, container: str) -> int:
    """How many bytes the end of the file lacks; 0 if none, or if the container (by FFmpeg's name) does not say."""
    readers = {"avi": _avi_size, "mov": _mp4_size, "matroska": _matroska_size, "asf": _asf_size}
    if (reader := readers.get(container.partition(",")[0])) is None:
        return 0
    file.seek(0)
    return max(0, reader(file) - file.seek(0, os.SEEK_END))


def ends_early(file: BinaryIO, container: str) -> bool:
    """For formats that state no size: whether the file stops inside a packet, or before its closing mark."""
    tail = _tail(file, 70_000)
    if container == "gif":
        return not tail.rstrip(b"\0\r\n ").endswith(b";")
    if container == "mpegts":  # a packet starts with G, and may have a stamp before it or a checksum after it
        places = range(len(tail), 0, -1)[:LONGEST_TRAILER]
        steps = ((188, 188), (192, 188), (204, 204))
        ends = (end for end in places for step, lead in steps if tail[end - lead - 2 * step : end : step] == b"GGG")
        return not any(is_trailer(tail[end:]) for end in ends)
    if container == "mpeg":
        starts = [found.start() for found in _PACKET_START.finditer(tail)]
        return bool(starts) and starts[-1] + 6 + int.from_bytes(tail[starts[-1] + 4 :][:2], "big") > len(tail)
    return False


def is_trailer(rest: bytes) -> bool:
    """Whether a file's last bytes are fill, a tag or text, as tools append them. Others could be a spoilt packet."""
    content = rest.strip(_FILL)
    return len(rest) < LONGEST_TRAILER and (not content or bool(_TAG_OR_TEXT.match(content)))


def ends_in_zeros(file: BinaryIO) -> bool:
    """A copy that was given its full size and then interrupted does. Padding is shorter."""
    return not any(_tail(file, 4096))


def asf_properties(file: BinaryIO) -> bytes:
    """What follows the identifier of the file properties object."""
    return file.read(65_536).partition(_ASF_FILE_PROPERTIES)[2]


def _tail(file: BinaryIO, count: int) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - count))
    return file.read()


def _avi_size(file: BinaryIO) -> int:
    end = 0
    while (head := file.read(8)).startswith(b"RIFF") and head[4:] != b"\xff" * 4:  # all ones: written to a pipe
        end = file.seek(end + end % 2 + 8 + int.from_bytes(head[4:], "little"))
    return end


def _mp4_size(file: BinaryIO) -> int:
    end = 0
    while (head := file.read(16))[4:8] in MP4_BOXES:
        size = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4], "big")
        if not 8 <= size < 2**48:  # 0: it runs to the end of the file
            break
        end = file.seek(end + size)
    return end


def _matroska_size(file: BinaryIO) -> int:
    head = file.read(1024)
    start = head.find(bytes.fromhex("18538067")) + 4  # the segment, then its size in 1 to 8 bytes
    length = 9 - int.from_bytes(head[start : start + 1], "big").bit_length()
    unknown = (1 << 7 * length) - 1
    size = int.from_bytes(head[start : start + length], "big") & unknown
    return 0 if start < 4 or size == unknown else start + length + size


def _asf_size(file: BinaryIO) -> int:
    properties = asf_properties(file)
    streamed = int.from_bytes(properties[72:73], "little") & 1
    return 0 if streamed else int.from_bytes(properties[24:32], "little")
