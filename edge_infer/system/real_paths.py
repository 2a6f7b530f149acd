"""Where paths lead, once their links are followed."""

import os
from functools import cache
from pathlib import Path


class RealPaths:
    """Follows the links among folders, once for each, since that is slow on a share."""

    def __init__(self) -> None:
        self._resolve = cache(os.path.realpath)  # Path.resolve raises on a loop of links

    def resolve(self, path: Path) -> Path:
        return Path(self._resolve(path))

    def file(self, path: Path) -> Path:
        """Only its folder is resolved."""
        return self.resolve(path.parent) / path.name
