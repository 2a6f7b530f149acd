"""A grey picture with its time, and the rectangle in which its scan lies."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import InputError, UsageError
from edge_infer.kernels.cuda.pictures import DevicePicture

Grey: TypeAlias = Picture | DevicePicture
Cropped = TypeVar("Cropped", bound=Grey)


class Box(NamedTuple):
    """A rectangle in pixels. `right` and `bottom` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @staticmethod
    def from_crop(crop: Sequence[int]) -> "Box":
        whole = len(crop) == 4 and all(isinstance(value, int | np.integer) for value in crop)
        if not whole or min(crop[:2]) < 0 or min(crop[2:]) < 1:
            raise UsageError(f"the crop is {crop}; expected x, y, width and height in pixels, such as 120,60,400,380")
        x, y, width, height = map(int, crop)
        return Box(x, y, x + width, y + height)

    @property
    def area(self) -> int:
        return max(self.right - self.left, 0) * max(self.bottom - self.top, 0)

    def overlap(self, other: "Box") -> int:
        """The area that lies in both."""
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:])).area

    def crop(self, image: Cropped) -> Cropped:
        return cast(Cropped, image[self.top : self.bottom, self.left : self.right])


@dataclass(frozen=True)
class Frame:
    """One picture of a clip."""

    image: Picture = field(repr=False)  # (H, W) uint8 grey
    index: int
    time_s: float
    region: Box | None = None  # where the file says that the scan is
    other_regions: tuple[Box, ...] = ()  # where it says that further scans are, as on a biplane screen

    def __post_init__(self) -> None:
        if (box := self.region) is not None:
            height, width = self.image.shape[:2]
            if not (
                isinstance(box, Box) and 0 <= box.left < box.right <= width and 0 <= box.top < box.bottom <= height
            ):
                raise UsageError(f"the region is {box}; expected a Box inside the frame's {width} x {height}")


def cropped(frame: Frame, crop: Box | None, source: str | Path) -> Frame:
    if crop is None:
        return frame
    height, width = frame.image.shape
    if crop.right > width or crop.bottom > height:
        reach = f"{crop.right} x {crop.bottom}"
        raise InputError(source, f"has frames of {width} x {height}, and the crop reaches to {reach}")
    return replace(frame, region=crop, other_regions=())
