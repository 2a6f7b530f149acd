"""A quick way through plain 8-bit grey PNGs, which is how archives of films are kept.

Decoding one takes several times as long as scoring it, and most of that goes on undoing the row filters, where the
libraries branch on every pixel. This gives the same pixels, and leaves any other or damaged file to them.
"""

import itertools
import struct
import zlib
from pathlib import Path

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.sources.clip import MAX_FRAME_PIXELS

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_PLAIN_GREY = bytes([8, 0, 0, 0, 0])  # depth, colour type, compression, filter method, interlace
# Others can hold transparency, an orientation or more frames.
_HARMLESS = {b"IDAT", b"IEND", b"pHYs", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"bKGD", b"tIME", b"sBIT"}
_SMALLEST_PIXELS = 512 * 512
# Loading the compiled code costs about what a hundred files save, so a short run does without it.
_WORTH_IT_AFTER = 64
_seen = itertools.count()


def read_grey_png(path: Path) -> Picture | None:
    """The picture (H, W), or None if Pillow should read it."""
    try:
        with path.open("rb") as file:
            header = file.read(33)
            if not header.startswith(_START) or header[24:29] != _PLAIN_GREY:
                return None
            width, height = struct.unpack(">II", header[16:24])
            if not _SMALLEST_PIXELS <= width * height <= MAX_FRAME_PIXELS or next(_seen) < _WORTH_IT_AFTER:
                return None
            packed = _image_data(memoryview(file.read(2 * width * height)))
        if packed is None or zlib.crc32(header[12:29]) != int.from_bytes(header[29:], "big"):
            return None
        from imagecodecs import deflate_decode

        from edge_infer.kernels.png_filters import unfilter

        rows = np.empty((height, width + 1), np.uint8)
        whole = len(deflate_decode(packed, out=rows.ravel().data)) == rows.size  # it checks the stream's checksum
        return rows[:, 1:] if whole and unfilter(rows) else None
    except (OSError, RuntimeError, struct.error):
        return None


def _image_data(chunks: memoryview) -> bytes | None:
    parts, kind = [], b""
    while kind != b"IEND":
        size, kind = struct.unpack_from(">I4s", chunks)
        body, chunks = chunks[8 : 8 + size], chunks[12 + size :]
        if kind == b"IDAT":
            parts.append(body)
        elif kind not in _HARMLESS and not (kind == b"tEXt" and bytes(body[:4]) not in (b"Raw ", b"exif", b"XML:")):
            return None
    return b"".join(parts)
