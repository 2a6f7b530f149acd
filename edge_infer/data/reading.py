"""Reads a whole set of files, so that every bad one is named now, and not hours into a job."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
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
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError as error:
        raise InputError(path, f"cannot be opened ({error.strerror})") from error
    return digest.hexdigest()[:32]
