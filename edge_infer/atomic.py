"""Writes files and folders so that a kill or a full disk leaves the old state or the new, never half."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge_infer.errors import UsageError


def write_file(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.partial")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_replaceable(folder: Path, marker: str, force: bool) -> None:
    """Refuse a destination in use. `force` lifts that only for a folder of our own, known by `marker`."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not (folder / marker).is_file():
        raise UsageError(f"{folder}: exists and has no {marker}, so it is never replaced; choose another --out")
    if not force:
        raise UsageError(f"{folder}: exists; choose another --out, or replace it with --force")


@contextmanager
def new_folder(folder: Path, marker: str, force: bool) -> Iterator[Path]:
    """Yield an empty draft, which becomes `folder` if the block ends without an error."""
    check_replaceable(folder, marker, force)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        draft, old = Path(scratch, "new"), Path(scratch, "old")
        draft.mkdir()
        yield draft
        check_replaceable(folder, marker, force)
        try:
            if folder.exists():
                folder.rename(old)
            draft.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                shutil.move(old, folder)
