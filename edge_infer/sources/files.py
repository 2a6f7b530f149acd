"""Opens a file with the reader for its kind."""

import os
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from edge_infer.errors import InputError, OtherModalityError, UsageError
from edge_infer.sources.clip import Clip
from edge_infer.sources.frame import Box
from edge_infer.sources.kinds import START_BYTES, Kind, kind_of, why_unread
from edge_infer.sources.packed import DAMAGED_ARCHIVE, open_scan


class InputFile(NamedTuple):
    path: Path
    named: bool  # by the user. A file that only turned up in a folder may be of another modality.
    number: int

    def may_skip(self, error: InputError) -> bool:
        return isinstance(error, OtherModalityError) and not self.named


def open_video(path: str | PathLike[str], crop: Sequence[int] | None = None) -> Clip:
    """Open a video, a still, or a DICOM, NIfTI or MetaImage file as an iterable of frames.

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
        from edge_infer.sources.dicom.clip import DicomClip

        return DicomClip(path)
    if kind == "still":
        from edge_infer.sources.still import StillClip

        return StillClip(path)
    if kind in ("nifti", "meta_image"):
        from edge_infer.sources.stack import StackClip

        return StackClip(path, kind)
    from edge_infer.sources.video import VideoClip

    return VideoClip(path)


def file_kind(path: Path) -> Kind | None:
    """Raises InputError if the file cannot be opened, and OtherModalityError for a known format that is not read."""
    try:
        if not path.is_file():
            raise InputError(path, _why_no_file(path))
        with open_scan(path) as file:
            name, start = str(file.name), file.read(START_BYTES)
    except InputError:
        raise
    except Exception as error:  # unpacking raises nearly any type on a damaged archive
        refusal = error.strerror if isinstance(error, OSError) else None
        raise InputError(path, f"cannot be opened ({refusal})" if refusal else DAMAGED_ARCHIVE) from error
    if not start:
        raise InputError(path, "is empty")
    kind = kind_of(name, start)
    if kind is None and (cause := why_unread(start)):
        raise OtherModalityError(path, cause)
    return kind


def _why_no_file(path: Path) -> str:
    if path.is_dir():
        os.scandir(path).close()  # raises the cause, if the folder cannot be listed
        return "is a folder, with no scan to open"
    if path.exists():
        return "is not a regular file"
    return "is a link to something that does not exist" if path.is_symlink() else "does not exist"
