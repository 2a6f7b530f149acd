"""MPEG-2, H.264 or HEVC video that is a DICOM file's pixel data."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from edge_infer.sources.clip import ContentError
from edge_infer.sources.dicom.fragments import ITEM
from edge_infer.sources.frame import Frame
from edge_infer.sources.packed import open_scan
from edge_infer.sources.streams import joined
from edge_infer.sources.video import VideoClip


class DicomVideo(VideoClip):
    def __init__(self, path: Path, start: int) -> None:
        """`start` is the offset of the pixel data's first item."""
        self._fragments: list[range] = []
        with open_scan(path) as file:
            file.seek(start)
            while (item := file.read(8)).startswith(ITEM):
                length = int.from_bytes(item[4:], "little")
                self._fragments.append(range(file.tell(), file.tell() + length))
                file.seek(length, io.SEEK_CUR)
            self._cut_short = self._fragments[-1].stop > file.seek(0, io.SEEK_END)
        super().__init__(path)

    @contextmanager
    def _open_file(self) -> Iterator[BinaryIO]:
        with open_scan(self.path) as file:
            yield joined(file, self._fragments[1:])  # the first is the offset table

    def _decode(self, indices: list[int] | None) -> Iterator[Frame]:
        yield from super()._decode(indices)
        if self._cut_short and indices is None:
            raise ContentError("is cut short")

    def _describe(self, error: Exception) -> str:
        return "is a DICOM file whose video is cut short, or is not the MPEG that its transfer syntax names"
