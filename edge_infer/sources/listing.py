"""Lists the scans in folders, each once, and what was passed over."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from edge_infer.errors import InputError, OtherModalityError
from edge_infer.sources.files import file_kind
from edge_infer.sources.kinds import is_hidden_or_index, kind_by_name
from edge_infer.system.real_paths import RealPaths

_HIDDEN = "is hidden"
_NO_SCAN = "is not a video, image or DICOM file"


class PassedOver(NamedTuple):
    path: Path
    cause: str


@dataclass
class Listing:
    """What a folder holds."""

    scans: list[Path] = field(default_factory=list)
    others: list[PassedOver] = field(default_factory=list)  # hidden files and folders, indexes, notes and repeats

    @property
    def passed_over(self) -> int:
        return len(self.others)


def list_scans(folder: Path) -> Listing:
    """Every video, still and DICOM file below a folder, sorted. What may be one but cannot be read is listed too."""
    listing = Listing()
    real_paths = RealPaths()
    root = real_paths.resolve(folder)
    visited = {root}

    def keep_unreadable(error: OSError) -> None:
        listing.scans.append(Path(error.filename))

    def is_new(path: Path) -> bool:
        real = real_paths.resolve(path)
        if real in visited or (path.is_symlink() and _is_in_sight(real, root)):
            return False
        visited.add(real)
        return True

    for parent, folders, names in os.walk(folder, onerror=keep_unreadable, followlinks=True):
        hidden = sorted(name for name in folders if name.startswith("."))
        listing.others += [PassedOver(Path(parent, name), _HIDDEN) for name in hidden]
        folders[:] = [name for name in sorted(folders) if name not in hidden and is_new(Path(parent, name))]
        for name in sorted(names):
            path = Path(parent, name)
            if cause := _why_no_scan(path):
                listing.others.append(PassedOver(path, cause))
            else:
                listing.scans.append(path)
    return listing


def expand_folders(inputs: list[Path]) -> tuple[list[Path], list[PassedOver]]:
    """The inputs with each folder replaced by its scans, and what was passed over. No scan is found twice."""
    paths, others = [], []
    for path in inputs:
        if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
            listing = list_scans(path)
            paths += listing.scans or [path]  # opening an empty folder reports it as one
            others += listing.others
        else:
            paths.append(path)
    repeats = _repeats(paths, named=set(inputs))
    scans = [path for path in dict.fromkeys(paths) if path not in repeats]
    others += [PassedOver(path, "is scored under another name") for path in sorted(repeats)]
    return scans, list(dict.fromkeys(others))


def _repeats(paths: list[Path], named: set[Path]) -> set[Path]:
    """Of the paths to one file, those that the user named stay, or else the file's own, or else the first link."""
    real_paths = RealPaths()
    links = set(filter(os.path.islink, paths))
    first: dict[Path, Path] = {}
    repeats = set()
    for path in sorted(paths, key=lambda path: (path not in named, path in links)):
        real = real_paths.resolve(path) if path in links else real_paths.file(path)
        if first.setdefault(real, path) != path and path not in named:
            repeats.add(path)
    return repeats


def _is_in_sight(real: Path, root: Path) -> bool:
    """Whether the walk from `root` comes to this folder with no link."""
    return real.is_relative_to(root) and not any(name.startswith(".") for name in real.relative_to(root).parts)


def _why_no_scan(path: Path) -> str | None:
    """None if it may be a scan. Opening it will then report any fault."""
    if is_hidden_or_index(path.name):
        return _HIDDEN if path.name.startswith(".") else "is a DICOM index"
    if kind_by_name(path.name):
        return None
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return "is not a regular file"
        if _is_unwritten(path):  # DICOM often has no suffix, or one of digits
            return _NO_SCAN if path.suffix[1:].isalpha() and path.suffix.lower() != ".zip" else None
        return None if file_kind(path) else _NO_SCAN
    except OtherModalityError as error:
        return error.cause
    except (InputError, OSError):  # as for a link to a share that is away
        return None


def _is_unwritten(path: Path) -> bool:
    """An interrupted copy leaves a file that is empty, or starts with zeros."""
    with path.open("rb") as file:
        return not any(file.read(132))
