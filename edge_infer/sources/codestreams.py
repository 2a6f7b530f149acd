"""One picture in JPEG, JPEG-LS or JPEG 2000, through imagecodecs.

Of pydicom's own decoders for these, Pillow lacks the deep and lossless kinds, libjpeg is GPL, and GDCM aborts the
whole process on some damaged frames.
"""

import re
import struct
from typing import NamedTuple

import imagecodecs
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.sources.clip import ContentError

JPEG = b"\xff\xd8\xff"
J2K = b"\xff\x4f\xff\x51"
JP2 = b"\0\0\0\x0cjP  "
_END = b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff([^\0\xff])(..)", re.DOTALL)
_LOSSLESS, _JPEG_LS, _SCAN, _JFIF, _ADOBE = 0xC3, 0xF7, 0xDA, 0xE0, 0xEE
_FRAME_HEADERS = (0xC0, 0xC1, 0xC2, _LOSSLESS, 0xC9, 0xCA, _JPEG_LS)
_HIERARCHICAL = 0xDE


class Codestream(NamedTuple):
    """A compressed picture, and what its own header says."""

    data: bytes
    process: int | None  # the marker of a JPEG's frame header. None for JPEG 2000.
    width: int
    height: int
    samples: int
    bits: int
    colours: str | None  # of the decoded samples: RGB, YBR_FULL, or None if it does not say

    @property
    def is_lossless_jpeg(self) -> bool:
        return self.process == _LOSSLESS

    def decode(self) -> Picture:
        """(H, W) or (H, W, samples). A JPEG's colours are not converted."""
        if self.process is None:
            return np.asarray(imagecodecs.jpeg2k_decode(self.data))
        if self.process == _JPEG_LS:
            # With no end mark, CharLS takes many seconds to refuse a picture that breaks off.
            return np.asarray(imagecodecs.jpegls_decode(self.data.removesuffix(_END) + _END))
        if self.data.endswith(_END):
            return self._decode_jpeg(self.data)
        # libjpeg fills a picture that breaks off with grey. It is whole only if what follows makes no difference.
        pixels = self._decode_jpeg(self.data + _END)
        if not np.array_equal(pixels, self._decode_jpeg(self.data + b"\x55" * 64 + _END)):
            raise EOFError
        return pixels

    def _decode_jpeg(self, data: bytes) -> Picture:
        space = "RGB" if self.samples == 3 else "GRAYSCALE"  # one colour space in and out converts nothing
        return np.asarray(imagecodecs.jpeg8_decode(data, colorspace=space, outcolorspace=space))


def read_codestream(data: bytes) -> Codestream:
    """Only the header is read, so that the size can be checked first."""
    return _read_jpeg(data) if data.startswith(JPEG) else _read_jpeg_2000(data)


def _read_jpeg(data: bytes) -> Codestream:
    segments: dict[int, bytes] = {}
    position = 2
    while _SCAN not in segments:
        if (found := _SEGMENT.search(data, position)) is None:
            raise EOFError
        position = found.start(2) + int.from_bytes(found[2], "big")
        segments.setdefault(found[1][0], data[found.end() : position])
    process = next((marker for marker in _FRAME_HEADERS if marker in segments), None)
    if process is None or _HIERARCHICAL in segments:
        raise ContentError("uses a hierarchical or other retired kind of JPEG, which is not read")
    bits, height, width, samples = struct.unpack_from(">BHHB", segments[process])
    # Lossless encoders write colour markers whatever the samples are.
    colours = None if process in (_LOSSLESS, _JPEG_LS) else _jpeg_colours(segments, segments[process][6::3])
    return Codestream(_without_padding(data, position), process, width, height, samples, bits, colours)


def _jpeg_colours(segments: dict[int, bytes], component_names: bytes) -> str | None:
    if component_names.upper() == b"RGB":
        return "RGB"
    adobe = segments.get(_ADOBE, b"")
    if segments.get(_JFIF, b"").startswith(b"JFIF") or (adobe.startswith(b"Adobe") and adobe[11:12] == b"\1"):
        return "YBR_FULL"
    return None


def _read_jpeg_2000(data: bytes) -> Codestream:
    start = data.index(J2K)
    right, bottom, left, top, samples, depth = struct.unpack_from(">4I16xHB", data, start + 8)
    coding_style = data.index(b"\xff\x52", start + 42)
    colours = "RGB" if data[coding_style + 8] else None  # the decoder undoes the codestream's own transform
    bits = (depth & 0x7F) + 1
    return Codestream(_without_padding(data, start), None, right - left, bottom - top, samples, bits, colours)


def _without_padding(data: bytes, start: int) -> bytes:
    end = data.rfind(_END, start)
    return data if end < 0 else data[: end + len(_END)]
