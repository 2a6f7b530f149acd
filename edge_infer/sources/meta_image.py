"""MetaImage: a text header, with the pixels after it (.mha) or in files beside it (.mhd).

The libraries for it open whatever path a header names, and inflate a compressed clip whole.
"""

import io
import itertools
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.sources.clip import ContentError
from edge_infer.sources.packed import open_scan
from edge_infer.sources.streams import inflated

_TYPES = {
    **{"CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "INT": "i4", "UINT": "u4", "LONG": "i4"},
    **{"ULONG": "u4", "LONG_LONG": "i8", "ULONG_LONG": "u8", "FLOAT": "f4", "DOUBLE": "f8"},
}
_LONGEST_LINE = 65_536
_NUMBERED_FILES = re.compile(r"(.*%0?\d?d\S*)\s+(\d+)\s+\d+\s*(\d*)")  # a pattern, its first and last number, a step
_ZLIB_OR_GZIP = zlib.MAX_WBITS + 32


class MetaImage:
    def __init__(self, path: Path) -> None:
        self._path = path
        with open_scan(path) as file:
            tags = self._tags = _read_tags(file)
            self._header_bytes = file.tell()
            self._listed = file.read().decode().splitlines() if tags["ElementDataFile"].startswith("LIST") else []
        if tags.get("BinaryData", "True").lower() == "false":
            raise ContentError("is a MetaImage with its pixels written as text, which is not read")
        self.shape: Sequence[int] = [int(length) for length in tags["DimSize"].split()]
        self._channels = int(tags.get("ElementNumberOfChannels", 1))
        if not 1 <= self._channels <= 4:
            raise ContentError(f"has {self._channels} samples a pixel; expected 1 to 4")
        order = ">" if self._says("BinaryDataByteOrderMSB") or self._says("ElementByteOrderMSB") else "<"
        self._dtype = np.dtype(order + _TYPES[tags["ElementType"].removeprefix("MET_").removesuffix("_ARRAY")])

    def time_s(self, index: int) -> float | None:
        """From the stamps that the PLUS toolkit writes."""
        first, stamp = (self._tags.get(f"Seq_Frame{number:04}_Timestamp") for number in (0, index))
        return float(stamp) - float(first) if first and stamp else None

    def slices(self, indices: Sequence[int]) -> Iterator[Picture]:
        width, height = self.shape[:2]
        frame_bytes = width * height * self._channels * self._dtype.itemsize
        count = math.prod(self.shape[2:])
        numbered = _NUMBERED_FILES.fullmatch(self._tags["ElementDataFile"])
        frames_a_file = 1 if numbered else max(1, count // (sum(map(bool, self._listed)) or 1))
        for number, group in itertools.groupby(indices, lambda index: index // frames_a_file):
            local = self._tags["ElementDataFile"].upper() == "LOCAL"
            with open_scan(self._path) if local else self._data_file(number, numbered).open("rb") as file:
                pixels = self._pixels(file, self._header_bytes if local else 0, frames_a_file * frame_bytes)
                start = pixels.tell()
                for index in group:
                    pixels.seek(start + index % frames_a_file * frame_bytes)
                    if len(data := pixels.read(frame_bytes)) < frame_bytes:
                        raise EOFError
                    values = np.frombuffer(data, self._dtype).reshape(height, width, -1)
                    yield np.array(values[..., :3] if self._channels > 2 else values[..., 0])

    def _pixels(self, file: BinaryIO, start: int, size: int) -> BinaryIO:
        skipped = int(self._tags.get("HeaderSize", 0))
        if self._says("CompressedData"):
            file.seek(skipped if skipped > 0 else start)
            return inflated(file, _ZLIB_OR_GZIP)
        if skipped < 0:  # the pixels end the file
            skipped = file.seek(0, io.SEEK_END) - size
        file.seek(skipped if skipped > 0 else start)
        return file

    def _data_file(self, number: int, numbered: re.Match[str] | None) -> Path:
        """Its name is never quoted, since it can be a patient's."""
        if numbered:
            name = numbered[1] % (int(numbered[2]) + number * int(numbered[3] or 1))
        else:
            name = self._listed[number].strip() if self._listed else self._tags["ElementDataFile"]
        folder = self._path.resolve().parent
        path = (folder / name).resolve()
        if not path.is_relative_to(folder):
            raise ContentError("names a data file outside its own folder, which is not opened")
        if not path.is_file():
            raise ContentError("is a MetaImage header whose data file is missing")
        return path

    def _says(self, tag: str) -> bool:
        return self._tags.get(tag, "").lower() in ("true", "1")


def _read_tags(file: BinaryIO) -> dict[str, str]:
    tags: dict[str, str] = {}
    while "ElementDataFile" not in tags:  # which is the last
        line = file.readline(_LONGEST_LINE)
        if not line or b"\0" in line:
            raise ContentError("is not a MetaImage file, or its header is cut short")
        name, _, value = line.decode(errors="surrogateescape").partition("=")
        tags[name.strip()] = value.strip()
    return tags
