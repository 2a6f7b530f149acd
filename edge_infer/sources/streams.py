"""Bytes that lie deflated or in pieces inside a file, seen as a file of their own."""

import bisect
import io
import itertools
import zlib
from typing import Any, BinaryIO

_CHUNK_BYTES = 65_536


def inflated(file: BinaryIO, wbits: int) -> BinaryIO:
    """What is deflated from the file's position on. `wbits` is zlib's. Going back means starting again."""
    return io.BufferedReader(_Inflated(file, wbits), _CHUNK_BYTES)


def joined(file: BinaryIO, pieces: list[range]) -> BinaryIO:
    """The bytes at these offsets, one piece after another."""
    return io.BufferedReader(_Joined(file, pieces), _CHUNK_BYTES)


class _DerivedStream(io.RawIOBase):
    def __init__(self, file: BinaryIO, size: int | None = None) -> None:
        self._file = file
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = (0, self._position, self._size)[whence]
        if origin is None:
            raise io.UnsupportedOperation("the size is unknown")
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._read(len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _read(self, most: int) -> bytes:
        raise NotImplementedError


class _Inflated(_DerivedStream):
    def __init__(self, file: BinaryIO, wbits: int) -> None:
        super().__init__(file)
        self._start = file.tell()
        self._wbits = wbits
        self._rewind()

    def _rewind(self) -> None:
        self._file.seek(self._start)
        self._inflater = zlib.decompressobj(self._wbits)
        self._given = 0

    def _read(self, most: int) -> bytes:
        if self._position < self._given:
            self._rewind()
        while self._given < self._position:
            if not self._inflate(min(self._position - self._given, _CHUNK_BYTES)):
                return b""
        return self._inflate(most)

    def _inflate(self, most: int) -> bytes:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(_CHUNK_BYTES)
            data = self._inflater.decompress(packed, most)
            if data or not packed:
                self._given += len(data)
                return data
        return b""


class _Joined(_DerivedStream):
    def __init__(self, file: BinaryIO, pieces: list[range]) -> None:
        self._pieces = pieces
        self._ends = list(itertools.accumulate(map(len, pieces)))
        super().__init__(file, sum(map(len, pieces)))

    def _read(self, most: int) -> bytes:
        number = bisect.bisect_right(self._ends, self._position)
        if number == len(self._pieces):
            return b""
        left = self._ends[number] - self._position
        self._file.seek(self._pieces[number].stop - left)
        return self._file.read(min(most, left))
