"""An even sample of a stream of any length, in bounded memory."""

from typing import Generic, TypeVar

Item = TypeVar("Item")


class ThinnedList(Generic[Item]):
    """Whenever it holds more than `most` items, it drops every second one, and takes half as many from then on."""

    def __init__(self, most: int) -> None:
        self.items: list[Item] = []
        self._most, self._seen, self._every = most, 0, 1

    def append(self, item: Item) -> None:
        if self._seen % self._every == 0:
            self.items.append(item)
        self._seen += 1
        if len(self.items) > self._most:
            del self.items[1::2]
            self._every *= 2
