"""What a backend has to do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from edge_infer.arrays import Floats, Picture


class Backend(ABC):
    """Runs a backbone and a head, both given as serialised ONNX. Its methods may be called from any thread."""

    name: ClassVar[str]
    lanes: int  # how many calls of `infer_on_one_lane` it can serve at once

    @abstractmethod
    def __init__(self, backbone: bytes, head: bytes, threads: int) -> None:
        """Raises BackendError if it cannot run these graphs here."""

    @abstractmethod
    def infer(self, pixels: Picture) -> Floats:
        """The head's output (N, C) for uint8 pixels (N, size, size), as soon as the whole device can give it."""

    @abstractmethod
    def infer_on_one_lane(self, pixels: Picture) -> Floats:
        """As `infer`, on a share of the device. With every lane busy, more frames are done in a second."""

    @abstractmethod
    def stages(self) -> dict[str, Callable[[Picture], Floats]]:
        """The steps of `infer` in order, each taking the last one's result, for `bench` to time."""
