"""Files that take long to make and can always be made again, such as engines.

A file's name is its key, then the hash of its content, so a damaged one is never mistaken for a sound one.
"""

import hashlib
import os
from pathlib import Path

from edge_infer.system import atomic


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "edge-infer")


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def stored(folder: Path, key: str, suffix: str) -> list[Path]:
    """The files with this key, sound or not. A key may hold `*`."""
    return sorted(folder.glob(f"{key}.{'?' * 16}{suffix}"))


def fetch(folder: Path, key: str, suffix: str) -> bytes | None:
    for path in stored(folder, key, suffix):
        try:
            content = path.read_bytes()
        except OSError:  # another process has replaced it
            continue
        if path.name == f"{key}.{short_hash(content)}{suffix}":
            return content
    return None


def store(folder: Path, key: str, suffix: str, content: bytes) -> Path:
    """Write a file, in place of any other with its key."""
    path = folder / f"{key}.{short_hash(content)}{suffix}"
    atomic.write_file(path, content, timeout_s=60)  # processes that start together make the same file, and take turns
    for other in stored(folder, key, suffix):
        if other != path:
            other.unlink(missing_ok=True)
    return path
