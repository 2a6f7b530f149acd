"""A DICOM file's tags. They are read as they are encoded, which can differ from what the transfer syntax says."""

import io
import zlib
from typing import BinaryIO

import numpy as np
from pydicom import Dataset, uid
from pydicom.filereader import read_dataset, read_preamble

from edge_infer.sources.streams import inflated

PIXEL_KEYWORDS = {0x7FE00008: "FloatPixelData", 0x7FE00009: "DoubleFloatPixelData", 0x7FE00010: "PixelData"}
_META_GROUP = 2
_FIRST_GROUP = (b"\x08\0", b"\0\x08")  # of a body that is not deflated, in either byte order


def open_body(file: BinaryIO) -> tuple[BinaryIO, uid.UID]:
    """The data set's bytes from their start, inflated if need be, and the transfer syntax that the file states."""
    read_preamble(file, force=True)
    meta = read_dataset(file, _is_implicit(peek(file, 6)), True, stop_when=lambda tag, *_: tag.group > _META_GROUP)
    syntax = uid.UID(str(meta.get("TransferSyntaxUID") or ""))
    if syntax == uid.DeflatedExplicitVRLittleEndian and peek(file, 2) not in _FIRST_GROUP:
        has_zlib_header = peek(file, 1) == b"\x78"  # which the standard leaves out
        return inflated(file, zlib.MAX_WBITS if has_zlib_header else -zlib.MAX_WBITS), syntax
    return file, syntax


def read_tags(body: BinaryIO) -> Dataset:
    """Those before the pixels, at whose tag `body` is left."""
    start = peek(body, 6)
    little_endian = start[:1] >= start[1:2]  # the first group's number is small
    return read_dataset(body, _is_implicit(start), little_endian, stop_when=lambda tag, *_: tag in PIXEL_KEYWORDS)


def peek(file: BinaryIO, count: int) -> bytes:
    start = file.read(count)
    file.seek(-len(start), io.SEEK_CUR)
    return start


def is_big_endian(header: Dataset) -> bool:
    return header.original_encoding[1] is False


def numbers(tags: Dataset, keyword: str) -> list[float]:
    """A tag's values, or none if it is absent or malformed."""
    try:
        values = np.array(tags[keyword].value, float).ravel()
    except (KeyError, TypeError, ValueError):
        return []
    return values.tolist() if np.isfinite(values).all() else []


def whole_number(tags: Dataset, keyword: str) -> int:
    """0 if the tag is absent or malformed."""
    return int(next(iter(numbers(tags, keyword)), 0))


def word(tags: Dataset, keyword: str) -> str:
    return str(tags.get(keyword) or "").strip().upper()


def _is_implicit(element: bytes) -> bool:
    value_representation = element[4:6]
    return not (value_representation.isalpha() and value_representation.isupper())
