"""Reads a live source on one thread, and decides on its newest frame on the caller's."""

import threading
from collections.abc import Generator
from typing import TYPE_CHECKING

from edge_infer.live.feed import Feed
from edge_infer.live.follow import STALL_S, LiveStep, check_stall, follow
from edge_infer.live.sources import LiveSource

if TYPE_CHECKING:
    from edge_infer.views.classifier import ViewClassifier

_LEAVING_S = 6.0  # longer than a source's timeouts. A device's driver can block for ever, and is then left behind.


def watch(
    model: "ViewClassifier", source: LiveSource, stall_s: float = STALL_S, duration_s: float | None = None
) -> Generator[LiveStep, None, None]:
    check_stall(stall_s)
    feed, stop = Feed(), threading.Event()

    def read() -> None:
        try:
            source.fill(feed, stop)
            feed.end()
        except Exception as error:  # raised again on the caller's thread, after the frames before it
            feed.end(error)

    def end_in_time() -> None:
        stop.wait(duration_s)
        feed.end()

    threads = [threading.Thread(target=work, name="edge-infer", daemon=True) for work in (read, end_in_time)]
    for thread in threads:
        thread.start()
    try:
        yield from follow(model, feed, source.name, stall_s)
    finally:
        stop.set()
        for thread in threads:
            thread.join(_LEAVING_S)
