"""Writes files and folders so that a kill or a full disk leaves the old state or the new, never half."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from edge_infer.errors import UsageError


def write_file(path: Path, content: bytes) -> None:
    with new_file(path) as file:
        file.write(content)


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a draft, which becomes `path` if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path) -> None:
    """Refuse a path that cannot be made, before any work is spent on it."""
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not nearest.is_dir() or not os.access(path if path.exists() else nearest, os.W_OK):
        raise UsageError(f"{path}: cannot be written; check that {nearest} is a folder that you may write to")


def check_file(path: Path, suffix: str) -> None:
    check_writable(path)
    if path.suffix.lower() != suffix or path.is_dir():
        raise UsageError(f"{path}: expected the name of a file that ends in {suffix}")


def check_replaceable(folder: Path, ours: Collection[str], force: bool) -> None:
    """Refuse a destination in use. `force` lifts that only for a folder whose files are all named in `ours`."""
    check_writable(folder)
    if folder.is_file():
        raise UsageError(f"{folder}: is a file, and is never replaced; choose another --out")
    entries = sorted(folder.iterdir()) if folder.exists() else []
    for entry in entries:
        draft = entry.name.removeprefix(".").removesuffix(".partial")
        if draft not in ours and entry.name != ".DS_Store":
            raise UsageError(f"{folder}: also holds {entry.name}, so it is never replaced; choose another --out")
    if entries and not force:
        raise UsageError(f"{folder}: exists; choose another --out, or replace it with --force")


@contextmanager
def new_folder(folder: Path, ours: Collection[str], force: bool) -> Iterator[Path]:
    """Yield an empty draft, which becomes `folder` if the block ends without an error."""
    check_replaceable(folder, ours, force)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        draft, old = Path(scratch, "new"), Path(scratch, "old")
        draft.mkdir()
        yield draft
        check_replaceable(folder, ours, force)
        try:
            if folder.exists():
                folder.rename(old)
            draft.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                shutil.move(old, folder)
