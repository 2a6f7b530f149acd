"""A lock on a path, held through a hidden file beside it. The system frees it when its process dies."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from edge_infer.errors import UsageError

SUFFIX = ".edge-infer-lock"


@contextmanager
def hold(path: Path, timeout_s: float) -> Iterator[None]:
    """Raises UsageError if another holder, in any process or in this one, keeps the lock for `timeout_s`."""
    from filelock import FileLock, Timeout  # 25 ms, which a run that writes no file need not spend

    lock_file = path.with_name(f".{path.name}{SUFFIX}")
    lock = FileLock(lock_file, timeout_s, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise UsageError(f"{path}: another run is writing it; wait for that to end, or write somewhere else") from None
    try:
        yield
    finally:
        if lock.is_locked:  # not in a forked child
            # Removed while it is held, or it could be the next holder's. On Windows, `release` removes it.
            with suppress(OSError):
                lock_file.unlink()
            lock.release()


def locked_paths(folder: Path) -> list[Path]:
    """Those in a folder that have a lock file, whether its holder lives or not."""
    return [file.with_name(file.name[1:].removesuffix(SUFFIX)) for file in folder.glob(f".?*{SUFFIX}")]
