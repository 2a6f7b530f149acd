"""Tells what kind of file a path holds, opens it, and lists the scans in a folder."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple

from edge_infer.errors import InputError, OtherModalityError, UsageError
from edge_infer.sources.clip import Clip
from edge_infer.sources.frame import Box

Kind = Literal["dicom", "still", "video"]

_SUFFIXES: dict[Kind, str] = {
    "dicom": ".dcm .dicom .ima",
    "still": ".bmp .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp",
    "video": ".3gp .asf .avi .dv .flv .gif .h264 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg "
    ".mts .mxf .ogv .ts .webm .wmv .y4m",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def open_video(path: str | PathLike[str], crop: Sequence[int] | None = None) -> Clip:
    """Open a video, a DICOM file or a still as an iterable of frames.

    With `crop`, as (x, y, width, height) in pixels, the scan is looked for only there.
    Raises InputError, naming the file and the cause, if it cannot be read.
    """
    box = None if crop is None else Box.from_crop(crop)
    if re.match(r"[a-zA-Z]\w+://", str(path)):  # never quoted, since it can hold a password
        raise UsageError("open_video takes a file; give a stream's URL to Camera")
    clip = _open(Path(path))
    clip.crop = box
    return clip


def _open(path: Path) -> Clip:
    kind = file_kind(path)
    # Each decoder takes up to 0.2 s to import, and most runs need one.
    if kind == "dicom":
        from edge_infer.sources.dicom import DicomClip

        return DicomClip(path)
    if kind == "still":
        from edge_infer.sources.still import StillClip

        return StillClip(path)
    from edge_infer.sources.video import VideoClip

    return VideoClip(path)


def file_kind(path: Path) -> Kind | None:
    try:
        if not path.is_file():
            other = "is a folder, with no scan to open" if path.is_dir() else "is not a regular file"
            raise InputError(path, other if path.exists() else "does not exist")
        with path.open("rb") as file:
            start = file.read(132)
    except OSError as error:
        raise InputError(path, f"cannot be opened ({error.strerror})") from error
    if not start:
        raise InputError(path, "is empty")
    if start[128:] == b"DICM":
        return "dicom"
    if start.startswith(b"\x89PNG"):
        return "still"
    # With no preamble, DICOM starts with a tag of group 2 or 8.
    return _KINDS.get(path.suffix.lower(), "dicom" if start[:2] in (b"\x02\x00", b"\x08\x00") else None)


class InputFile(NamedTuple):
    path: Path
    named: bool  # by the user. A file that only turned up in a folder may be of another modality.
    number: int

    def may_skip(self, error: InputError) -> bool:
        return isinstance(error, OtherModalityError) and not self.named


@dataclass
class Listing:
    """What a folder holds."""

    scans: list[Path] = field(default_factory=list)
    passed_over: int = 0  # hidden files and folders, indexes and notes


def list_scans(folder: Path) -> Listing:
    """Every video, still and DICOM file below a folder, sorted. What cannot be read is listed too."""
    listing = Listing()
    visited = set()

    def keep_unreadable(error: OSError) -> None:
        listing.scans.append(Path(error.filename))

    for parent, folders, names in os.walk(folder, onerror=keep_unreadable, followlinks=True):
        visited.add(Path(parent).resolve())
        listing.passed_over += sum(name[0] == "." for name in folders)
        folders[:] = [
            name for name in sorted(folders) if name[0] != "." and Path(parent, name).resolve() not in visited
        ]
        for name in sorted(names):
            if _is_scan(path := Path(parent, name)):
                listing.scans.append(path)
            else:
                listing.passed_over += 1
    return listing


def expand_folders(inputs: list[Path]) -> tuple[list[Path], int]:
    """The inputs with each folder replaced by its scans, and how many files were passed over."""
    files, passed_over = [], 0
    for path in inputs:
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            listing = list_scans(path)
            files += listing.scans or [path]  # opening an empty folder reports it as one
            passed_over += listing.passed_over
        else:
            files.append(path)
    return files, passed_over


def _is_scan(path: Path) -> bool:
    if path.name.startswith(".") or path.name.upper() == "DICOMDIR":
        return False
    try:
        return path.suffix.lower() in _KINDS or file_kind(path) is not None
    except InputError as error:
        return isinstance(error.__cause__, OSError)  # it may be a scan, so opening it must report the cause
