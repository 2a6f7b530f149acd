"""What a backend is given, and what it has to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from edge_infer.arrays import Floats, Picture
from edge_infer.errors import BackendError
from edge_infer.kernels.head import Head
from edge_infer.preprocess import Prepared, ScanArea, prepare, prepare_area
from edge_infer.sources.frame import Grey

ENGINES = "engines"  # the folder for TensorRT's engines, in a model folder and in the cache
PROBE_TOLERANCE = 0.05
VOTE_TOLERANCE = 0.1  # of a probability
_UNTRUSTED = "so its results cannot be trusted; use another backend, or export the model again"
GPU_LANES = 3  # a GPU takes one frame at a time, while the other lanes preprocess

# By the head's name for it, a float32 matrix with a row for each picture.
Outputs: TypeAlias = dict[str, Floats]


class Scan(NamedTuple):
    """A grey frame, and the means to find the scan in it."""

    image: Grey
    locate: Callable[[], ScanArea]
    likely: ScanArea | None = None  # the very object that `locate` will most probably return


@dataclass(frozen=True)
class Network:
    """A backbone and a head, with synthetic inputs whose scores are known."""

    backbone: bytes = field(repr=False)  # serialised ONNX
    head: Head
    probes: Picture = field(repr=False)  # (count, size, size)
    probe_scores: list[float]  # the smallest of each probe's `distances`
    folder: Path | None = None
    probe_votes: list[list[float]] | None = None  # each probe's `soft`, if the head votes
    score_scale: float = 0.0  # added to a probe's score before the tolerance is taken of it

    def check_probes(self, infer: Callable[[Picture], Outputs], batch: int = 1) -> None:
        """Raises BackendError unless `infer` reproduces every probe, in every row of a batch."""
        for first in range(0, len(self.probes), batch):
            chosen = np.arange(first, first + batch) % len(self.probes)
            outputs = infer(self.probes[chosen])
            for row, at in enumerate(chosen):
                score, expected = outputs["distances"][row].min(), self.probe_scores[at]
                if not np.isclose(score, expected, rtol=PROBE_TOLERANCE, atol=PROBE_TOLERANCE * self.score_scale):
                    raise BackendError(
                        f"it scores a probe {score:.4g} where the model expects {expected:.4g}, {_UNTRUSTED}"
                    )
                if self.probe_votes and not abs(outputs["soft"][row] - self.probe_votes[at]).max() <= VOTE_TOLERANCE:
                    raise BackendError(f"it votes on a probe in another way than the model expects, {_UNTRUSTED}")


class Backend(ABC):
    """Runs a network. Its methods may be called from any thread, and it frees everything with its last reference."""

    name: ClassVar[str]
    lanes: int  # how many calls of `infer_on_one_lane` are worth making at once
    passed_over: Mapping[str, str] = {}  # the faster backends that `auto` could not use, with the causes

    @abstractmethod
    def __init__(self, network: Network, threads: int) -> None:
        """Raises BackendError if it cannot run this network here."""

    @classmethod  # noqa: B027
    def check_is_faster(cls) -> None:
        """Raises BackendError if `auto` does better to go on to the next backend, on this machine."""

    @abstractmethod
    def infer(self, pixels: Picture) -> Outputs:
        """The head's outputs for uint8 pixels (N, size, size), as soon as the whole device can give them."""

    def infer_on_one_lane(self, pixels: Picture) -> Outputs:
        """As `infer`, on a share of the device. With every lane busy, more frames are done in a second."""
        return self.infer(pixels)

    def infer_scan(self, scan: Scan, size_px: int, one_lane: bool = False) -> tuple[Prepared, Outputs]:
        """Locate and prepare one scan, and run it."""
        area = scan.locate()
        if not one_lane:
            self.expect()
        prepared = prepare_area(scan.image, size_px, area)
        return prepared, (self.infer_on_one_lane if one_lane else self.infer)(prepared.pixels[None])

    def ready_for_scans(self) -> None:
        """Do now what the first `infer_scan` would otherwise have to."""
        prepare(np.zeros((4, 4), np.uint8), 1)  # loads its compiled parts

    def expect(self) -> None:  # noqa: B027
        """A hint that `infer` is about to be called for one picture."""

    def close(self) -> None:  # noqa: B027
        """End any threads of its own."""

    def tune(self, batch: int = 1) -> None:  # noqa: B027
        """Do whatever makes this batch size faster on this machine, and keep the result for later loads."""

    def stages(self) -> dict[str, Callable[[Any], Any]]:
        """The steps of `infer` in order, each taking the last one's result, for `bench` to time."""
        return {"inference": self.infer}
