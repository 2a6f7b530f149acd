"""Opens a scan's bytes, which may lie in a gzip file or a ZIP archive. Nothing is unpacked to the disk."""

import gzip
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast

from edge_infer.errors import InputError, OtherModalityError
from edge_infer.sources.kinds import START_BYTES, is_hidden_or_index, kind_of

DAMAGED_ARCHIVE = "holds compressed data that is damaged or cut short"
_ENCRYPTED = 1  # a ZIP member's flag


@contextmanager
def open_scan(path: Path) -> Iterator[BinaryIO]:
    """The file, or the one scan that is packed in it. Its `name` is the scan's, and is never to be shown."""
    with ExitStack() as stack:
        file: BinaryIO = stack.enter_context(path.open("rb"))
        try:
            # Office documents are ZIP archives too, and hold pictures.
            if _starts_with(file, b"PK\3\4") and path.suffix.lower() in (".zip", ""):
                archive = stack.enter_context(zipfile.ZipFile(file))
                file = cast(BinaryIO, stack.enter_context(archive.open(_only_scan(archive, path))))
            if _starts_with(file, b"\x1f\x8b\x08"):
                file = cast(BinaryIO, stack.enter_context(gzip.GzipFile(fileobj=file)))
            yield file
        except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error) as error:  # whose text can name a patient's folder
            raise InputError(path, DAMAGED_ARCHIVE) from error


def is_plain(file: BinaryIO) -> bool:
    """Whether its bytes are those of a file on the disk."""
    return isinstance(getattr(file, "raw", None), io.FileIO)


def _starts_with(file: BinaryIO, mark: bytes) -> bool:
    start = file.read(len(mark))
    file.seek(0)
    return start == mark


def _only_scan(archive: zipfile.ZipFile, path: Path) -> zipfile.ZipInfo:
    scan = None
    for member in archive.infolist():
        if member.is_dir() or is_hidden_or_index(PurePosixPath(member.filename).name):
            continue
        if member.flag_bits & _ENCRYPTED:
            raise InputError(path, "is a ZIP archive with a password; unpack it and give its folder")
        try:
            with archive.open(member) as file:
                kind = kind_of(member.filename, file.read(START_BYTES))
        except NotImplementedError:
            raise InputError(path, "is a ZIP archive with a rare compression; unpack it and give its folder") from None
        if kind and scan:
            raise InputError(path, "is a ZIP archive of several scans; unpack it and give its folder")
        if kind:
            scan = member
    if scan is None:
        raise OtherModalityError(path, "is a ZIP archive with no scan in it")
    return scan
