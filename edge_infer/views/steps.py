"""Results together with what lies behind them, for overlays, reports and evaluation."""

import os
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from edge_infer.arrays import Picture
from edge_infer.backends.base import Outputs
from edge_infer.errors import UsageError
from edge_infer.preprocess import ScanArea
from edge_infer.sources import Frame
from edge_infer.views.results import FrameResult, LiveResult
from edge_infer.views.smoothing import Reading

Item = TypeVar("Item")


@dataclass(frozen=True)
class Step:
    """A frame's result, with the picture and the part of it that the result came from."""

    result: FrameResult
    frame: Frame
    area: ScanArea
    raw: Reading  # what the frame says by itself
    pixels: Picture  # the backbone's input
    blank: bool
    outputs: Outputs  # the backend's


class LiveStep(NamedTuple):
    result: LiveResult
    frame: Frame | None  # None when there is no signal
    run: int


class StepSource(Protocol):
    """What a live stream needs of a `ViewClassifier`."""

    classes: tuple[str, ...]

    def steps(self, frames: Iterable[Frame]) -> Generator[Step, None, None]: ...


def in_one_process(items: Generator[Item, None, None]) -> Generator[Item, None, None]:
    """For items that other threads make. A forked child has none of those threads, and would wait for ever."""
    process = os.getpid()
    with closing(items):
        for item in items:
            yield item
            if os.getpid() != process:
                raise UsageError("this stream began before the process forked; start another in the child")
