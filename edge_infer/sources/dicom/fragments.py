"""Splits encapsulated pixel data into frames.

A frame is known by how it starts. The offset table and the number of frames, which pydicom goes by, are often missing
or wrong.
"""

import itertools
import re
from collections.abc import Iterator
from typing import BinaryIO

from pydicom.encaps import generate_fragments

from edge_infer.sources.codestreams import J2K, JP2, JPEG

ITEM = b"\xfe\xff\x00\xe0"
RLE = re.compile(rb"[\x01-\x0f]\0\0\0\x40\0\0\0")  # the number of segments, and the first one's offset
JPEG_XL = (b"\xff\x0a", b"\0\0\0\x0cJXL ")
_MARKS = (JPEG, J2K, JP2, *JPEG_XL)


def frame_mark(fragment: bytes) -> bytes:
    """The signature that a compressed frame starts with. Empty if this is no such start."""
    if found := RLE.match(fragment):
        return found[0]
    return next((mark for mark in _MARKS if fragment.startswith(mark)), b"")


def compressed_frames(body: BinaryIO) -> Iterator[bytes]:
    """From the first item on. Each fragment of an unknown compression counts as a frame."""
    fragments = generate_fragments(body)
    if frame_mark(first := next(fragments, b"")):  # then the offset table was left out
        fragments = itertools.chain([first], fragments)
    mark = None
    parts: list[bytes] = []
    for fragment in filter(None, fragments):
        if mark is None:
            mark = frame_mark(fragment)
        elif fragment.startswith(mark):
            yield b"".join(parts)
            parts = []
        parts.append(fragment)
    if parts:
        yield b"".join(parts)


def plain_frames(body: BinaryIO, frame_bytes: int) -> Iterator[bytes]:
    """The same for frames that are not compressed, which are known by their size."""
    frame = b""
    for fragment in itertools.islice(generate_fragments(body), 1, None):
        frame += fragment
        if len(frame) >= frame_bytes:
            yield frame
            frame = b""
