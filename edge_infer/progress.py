"""How long jobs tell their caller what they are doing. The library itself never prints."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


class Progress:
    """Ignores everything. The command line passes a subclass that draws bars."""

    def note(self, message: str) -> None:
        """Something that the user should read."""

    def track(self, items: Iterable[Item], title: str, total: int | None) -> Iterator[Item]:
        """Yield `items`, of which there are about `total`."""
        yield from items


SILENT = Progress()
