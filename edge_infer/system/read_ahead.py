"""Overlaps the making of items with the work on them."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from edge_infer.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(work: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Generator[Result, None, None]:
    """Like `map`, with `work` on other threads while this one makes the next items.

    At most two items for each worker exist at once. If `items` raises InputError, the results of the items
    before it are still yielded.
    """
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="edge-infer")
    failure = None
    try:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                while pending and (len(pending) >= 2 * workers or pending[0].done()):
                    yield pending.popleft().result()
        except InputError as error:
            failure = error
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
    if failure:
        raise failure
