"""Reads a whole set of files, so that every bad one is named now, and not hours into a job."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from edge_infer.errors import InputError, OtherModalityError
from edge_infer.progress import Progress
from edge_infer.system.cores import usable_cores

Item = TypeVar("Item")
Content = TypeVar("Content")


def read_each(
    read: Callable[[Item], Content], items: Sequence[Item], title: str, progress: Progress, parallel: bool = True
) -> list[Content]:
    """Passes over files of other modalities. If others fail, it raises the first InputError and notes the rest."""

    def attempt(item: Item) -> Content | InputError:
        try:
            return read(item)
        except InputError as error:
            return error

    pool = ThreadPoolExecutor(usable_cores())
    try:
        attempts = pool.map(attempt, items) if parallel else map(attempt, items)
        results = list(progress.track(attempts, title, len(items)))
    finally:
        pool.shutdown(cancel_futures=True)
    errors = [result for result in results if isinstance(result, InputError)]
    damaged = [error for error in errors if not isinstance(error, OtherModalityError)]
    for error in damaged[1:]:
        progress.note(str(error))
    if damaged:
        raise damaged[0]
    if errors:
        progress.note(f"Passed over {len(errors)} files of other modalities.")
    return [result for result in results if not isinstance(result, InputError)]


def file_digest(path: Path) -> str:
    try:
        status = path.stat()
        return _digest_once(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except OSError as error:
        raise InputError(path, f"cannot be opened ({error.strerror})") from error


@lru_cache(maxsize=2**18)
def _digest_once(path: Path, *_version: int) -> str:
    """The checks of patients and the job itself go through the same files."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()[:32]
