"""Finds a damaged stretch in the middle of a video file.

FFmpeg searches past one in silence. That leaves a jump in the time stamps, but so does a variable frame rate. What
tells them apart is the container: each of its parts says where the next one starts, and a hole breaks that chain.
"""

import io
import math
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from edge_infer.sources.truncation import LONGEST_TRAILER, MP4_BOXES, asf_properties, is_trailer

_MOST_PADDING = 4096  # zeros at a file's end. An interrupted copy has more, and they start inside a part.
_SEGMENT, _CLUSTER = 0x18538067, 0x1F43B675
_MATROSKA_ELEMENTS = {
    *(0x1A45DFA3, _SEGMENT, 0xEC, 0xBF),  # the header, and the padding and checksum that may stand anywhere
    *(0x114D9B74, 0x1549A966, 0x1654AE6B, _CLUSTER, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367),  # in a segment
    *(0xE7, 0x5854, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF),  # in a cluster
}
_ASF_INDEXES = (bytes.fromhex("90080033"), bytes.fromhex("d329e2d6"))
_ASF_NO_CORRECTION = b"\x82\0\0"  # the two bytes of error correction that writers leave empty
_AVI_HAS_INDEX = 0x10
_LARGEST_AVI_CHUNK = 2**28
_PROGRAM_PART = re.compile(rb"\0{2,40}\x01([\xb9-\xff])")  # a video CD has zeros between its packets
_FLV_TAGS = (8, 9, 18)  # sound, video and script
_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _BreakError(Exception):
    """No part starts at this offset, where the one before says that it should."""


class Chain:
    """A container's parts, checked just ahead of the demuxer. `container` is FFmpeg's name for it."""

    def __init__(self, file: BinaryIO, container: str) -> None:
        self._file = file
        walk = _WALKS.get(container.partition(",")[0])
        self._offsets = walk(file) if walk else iter(())
        self._reached = -1.0
        self._broken = False
        self.has_trailer = False  # bytes after the last part, which are no damage

    def is_sound_past(self, offset: float) -> bool:
        """Whether a sound part follows the one at `offset`. If not, the hole most likely starts inside that one."""
        while self._reached <= offset and not self._broken:
            try:
                self._reached = next(self._offsets, math.inf)
            except _BreakError as error:
                self.has_trailer = self._is_trailer_at(error.args[0])
                self._broken = not self.has_trailer
        return self._reached > offset

    def is_sound_to_end(self) -> bool:
        return self.is_sound_past(sys.maxsize)

    def _is_trailer_at(self, offset: int) -> bool:
        self._file.seek(max(offset - 8, 0))
        end_of_part = self._file.read(min(offset, 8))
        rest = self._file.read(LONGEST_TRAILER)
        interrupted = len(rest) >= _MOST_PADDING and not any(end_of_part)
        return bool(rest) and is_trailer(rest) and not interrupted


# Each walk yields an offset as soon as everything before it is known to be linked.


def _walk_matroska(file: BinaryIO) -> Iterator[int]:
    offset = 0
    end = file_end = file.seek(0, io.SEEK_END)
    while offset < end:
        file.seek(offset)
        head = file.read(12).ljust(12, b"\0")
        id_bytes = 9 - head[0].bit_length()
        element = int.from_bytes(head[:id_bytes], "big")
        if element not in _MATROSKA_ELEMENTS or not head[id_bytes]:
            raise _BreakError(offset)
        size_bytes = 9 - head[id_bytes].bit_length()
        unknown = (1 << 7 * size_bytes) - 1
        size = int.from_bytes(head[id_bytes : id_bytes + size_bytes], "big") & unknown
        yield offset
        offset += id_bytes + size_bytes
        if element == _SEGMENT and size not in (0, unknown):
            end = min(end, offset + size)
        if element not in (_SEGMENT, _CLUSTER):
            offset += size
    if offset > file_end:
        raise _BreakError(file_end)


def _walk_asf(file: BinaryIO) -> Iterator[int]:
    properties = asf_properties(file)
    streamed = int.from_bytes(properties[72:73], "little") & 1
    count = int.from_bytes(properties[40:48], "little")
    packet_bytes = int.from_bytes(properties[80:84], "little")
    file.seek(16)
    offset = file.seek(int.from_bytes(file.read(8), "little") + 50)  # past the header, and the data's own
    end = math.inf if streamed else offset + count * packet_bytes
    while offset < end and (packet := file.read(packet_bytes)) and not packet.startswith(_ASF_INDEXES):
        if not _is_asf_packet(packet):
            raise _BreakError(offset)
        yield offset
        offset += packet_bytes


def _is_asf_packet(packet: bytes) -> bool:
    """Whether each of its payloads names a stream and fits in it. FFmpeg drops the rest of one that does not."""
    fields = io.BytesIO(packet.removeprefix(_ASF_NO_CORRECTION))

    def field(size_code: int = 1) -> int:
        return int.from_bytes(fields.read((0, 1, 2, 4)[size_code & 3]), "little")

    packet_codes, payload_codes = field(), field()
    for shift in (5, 1, 3):  # the packet's length, its number and its padding
        field(packet_codes >> shift)
    fields.seek(6, io.SEEK_CUR)  # its time and duration
    payloads = field() if packet_codes & 1 else 1  # their number, under the code for their lengths
    for _ in range(payloads & 0x3F):
        stream = field() & 0x7F
        field(payload_codes >> 4)  # the frame's number
        field(payload_codes >> 2)  # the offset in that frame
        fields.seek(field(payload_codes), io.SEEK_CUR)  # its size and time
        fields.seek(field(payloads >> 6), io.SEEK_CUR)
        if not stream:
            return False
    # The standard fixes these codes, so random bytes seldom pass.
    return packet_codes < 0x80 and payload_codes & 0xF3 == 0x51 and fields.tell() <= len(packet)


def _walk_avi(file: BinaryIO) -> Iterator[int]:
    if int.from_bytes(file.read(48)[44:], "little") & _AVI_HAS_INDEX:
        return  # the index tells what is missing, and forgives a writer's stray bytes
    offset = file.seek(0)
    while (head := file.read(8)) and not head.startswith(b"idx1"):
        is_list = head[:4] in (b"RIFF", b"LIST")
        size = 4 if is_list else int.from_bytes(head[4:], "little")
        if not re.match(rb"[\w ]{4}", head) or size > _LARGEST_AVI_CHUNK:
            raise _BreakError(offset)
        yield offset
        offset = file.seek(offset + 8 + size + size % 2)


def _walk_mp4(file: BinaryIO) -> Iterator[int]:
    offset = 0
    fragmented = False  # any other MP4 has one table of all its frames
    while (head := file.read(16))[4:8] in MP4_BOXES:
        fragmented |= head[4:8] == b"moof"
        size = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4], "big")
        if not 8 <= size < 2**48 or head[4:8] == b"mfra":  # it runs to the end of the file, or is the closing index
            return
        offset = file.seek(offset + size)
        yield offset
    if fragmented and head and not head[4:8].isalpha():
        raise _BreakError(offset)


def _walk_flv(file: BinaryIO) -> Iterator[int]:
    offset = file.seek(int.from_bytes(file.read(9)[5:], "big") + 4)
    while head := file.read(11):
        if head[0] & 0x1F not in _FLV_TAGS or head[8:] != bytes(3):
            raise _BreakError(offset)
        yield offset
        offset = file.seek(offset + 11 + int.from_bytes(head[1:4], "big") + 4)


def _walk_ogg(file: BinaryIO) -> Iterator[int]:
    offset = 0
    ended = False  # other data may follow a stream's last page
    while (head := file.read(27)) and (head.startswith(b"OggS") or not ended):
        sizes = file.read(head[-1])
        page = head[:22] + bytes(4) + head[26:] + sizes + file.read(sum(sizes))
        # FFmpeg drops a page whose checksum is wrong. It is zlib's, with the bits in the other order.
        checksum = zlib.crc32(page.translate(_BITS_REVERSED), 0xFFFFFFFF) ^ 0xFFFFFFFF
        if not head.startswith(b"OggS") or checksum.to_bytes(4, "big").translate(_BITS_REVERSED) != head[22:26]:
            raise _BreakError(offset)
        ended = bool(head[5] & 4)
        offset += len(page)
        yield offset


def _walk_program_stream(file: BinaryIO) -> Iterator[int]:
    offset = file.seek(max(0, file.read(65_536).find(b"\0\0\1\xba")))
    while head := file.read(64):
        if (found := _PROGRAM_PART.match(head)) is None:
            raise _BreakError(offset)
        code, body = found[1], head[found.end() :].ljust(10, b"\0")
        if code == b"\xb9":  # the closing mark
            return
        yield offset
        size = 2 + int.from_bytes(body[:2], "big")
        if code == b"\xba":  # a pack's header, of MPEG-2 or of MPEG-1, states no size
            size = 10 + (body[9] & 7) if body[0] & 0x40 else 8
        offset = file.seek(offset + found.end() + size)


def _walk_transport_stream(file: BinaryIO) -> Iterator[int]:
    """Its packets have one of three sizes, and each starts with G."""
    start = file.read(2048)
    grids = ((first, size) for first in range(204) for size in (188, 192, 204))
    offset, size = next(((first, size) for first, size in grids if start[first::size].startswith(b"G" * 8)), (0, 0))
    file.seek(offset)
    while marks := file.read(256 * size)[:: size or 1]:
        offset += size * (len(marks) - len(marks.lstrip(b"G")))
        yield offset
        if marks.strip(b"G"):
            raise _BreakError(offset - 4 if size == 192 else offset)  # such a packet has a stamp before its G


_WALKS: dict[str, Callable[[BinaryIO], Iterator[int]]] = {
    "asf": _walk_asf,
    "avi": _walk_avi,
    "flv": _walk_flv,
    "matroska": _walk_matroska,
    "mov": _walk_mp4,
    "mpeg": _walk_program_stream,
    "mpegts": _walk_transport_stream,
    "ogg": _walk_ogg,
}
