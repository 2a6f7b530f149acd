"""Writes files and folders so that a kill or a full disk leaves the old state or the new, never half.

A path has one writer at a time, who holds its lock and works on a hidden draft. So a draft whose lock is free is a
killed writer's, and the next writer in that folder clears it.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from edge_infer.errors import UsageError
from edge_infer.system import lock

_CLEARING_S = 0.2  # a neighbour holds a free lock for a moment, to clear its draft
_DRAFT_SUFFIX = ".partial"
_claimed: set[Path] = set()


@contextmanager
def claim(path: Path) -> Iterator[None]:
    """Keep `path` for a run that will write it. Until the block ends, any other run gets a UsageError."""
    if path.exists() and not (path.is_file() or path.is_dir()):  # a pipe or a device holds nothing to lose
        yield
        return
    check_writable(path)
    path = path.resolve()
    with _locked(path, _CLEARING_S):
        _claimed.add(path)
        try:
            yield
        finally:
            _claimed.remove(path)


@contextmanager
def claim_folder(folder: Path, ours: Collection[str], force: bool) -> Iterator[None]:
    """As `claim`, for a folder that `new_folder` will write."""
    with claim(folder):
        check_replaceable(folder, ours, force)
        yield


def write_file(path: Path, content: bytes, timeout_s: float = _CLEARING_S) -> None:
    with new_file(path, timeout_s) as file:
        file.write(content)


@contextmanager
def new_file(path: Path, timeout_s: float = _CLEARING_S) -> Iterator[BinaryIO]:
    """Yield a draft, which becomes `path` if the block ends without an error."""
    path = path.resolve()
    with _locked_unless_claimed(path, timeout_s):
        draft = draft_of(path)
        try:
            with draft.open("wb") as file:
                yield file
            publish(draft, path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def new_folder(folder: Path, ours: Collection[str], force: bool) -> Iterator[Path]:
    """Yield an empty draft, which becomes `folder` if the block ends without an error."""
    check_writable(folder)
    path = folder.resolve()
    with _locked_unless_claimed(path, _CLEARING_S):
        check_replaceable(folder, ours, force)
        scratch = draft_of(path)
        try:
            (scratch / "new").mkdir(parents=True)
            yield scratch / "new"
            check_replaceable(folder, ours, force)
            if path.exists():
                path.rename(scratch / "old")
            (scratch / "new").rename(path)
        finally:
            _clear(scratch, path)


def draft_of(path: Path) -> Path:
    """Where the holder of `path` may prepare it. What is left there is cleared."""
    path = path.resolve()
    return path.with_name(f".{path.name}{_DRAFT_SUFFIX}")


def publish(draft: Path, path: Path) -> None:
    """Put a finished file in the place of `path`, or of what that links to."""
    with draft.open("ab") as file:
        os.fsync(file.fileno())
    with suppress(OSError):  # there may be no earlier file, and some shares have no modes
        shutil.copymode(path, draft)
    draft.replace(path.resolve())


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
        name = entry.name.removeprefix(".").removesuffix(_DRAFT_SUFFIX).removesuffix(lock.SUFFIX)
        if name not in ours and entry.name != ".DS_Store":
            raise UsageError(f"{folder}: also holds {entry.name}, so it is never replaced; choose another --out")
    if entries and not force:
        raise UsageError(f"{folder}: exists; choose another --out, or replace it with --force")


def _locked_unless_claimed(path: Path, timeout_s: float) -> AbstractContextManager[None]:
    return nullcontext() if path in _claimed else _locked(path, timeout_s)


@contextmanager
def _locked(path: Path, timeout_s: float) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with lock.hold(path, timeout_s):
        _clear(draft_of(path), path)
        _clear_unlocked_drafts(path)
        for neighbour in {*lock.locked_paths(path.parent), *lock.locked_paths(path)} - {path}:
            with suppress(UsageError, OSError), lock.hold(neighbour, 0):  # a living writer's, or another user's
                _clear(draft_of(neighbour), neighbour)
        yield


def _clear_unlocked_drafts(folder: Path) -> None:
    """Release 0.1.0 took no lock, and ended the name of a folder's draft in eight random letters."""
    for scratch in folder.parent.glob(".*.????????/new"):
        if scratch.parent.stem == f".{folder.name}":
            _clear(scratch.parent, folder)


def _clear(draft: Path, path: Path) -> None:
    if not draft.is_dir():
        draft.unlink(missing_ok=True)
        return
    if (draft / "old").exists() and (draft / "new").exists() and not path.exists():  # stopped between two renames
        (draft / "old").rename(path)
    shutil.rmtree(draft)
