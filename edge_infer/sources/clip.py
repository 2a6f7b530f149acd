"""What every source has in common: grey frames with times, read one at a time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from edge_infer.arrays import Picture
from edge_infer.errors import InputError, UsageError
from edge_infer.scan_area import Box

MAX_FRAME_PIXELS = 8192 * 8192
ASSUMED_FPS = 30.0


@dataclass(frozen=True)
class Frame:
    """One picture of a clip."""

    image: Picture = field(repr=False)  # (H, W) uint8 grey
    index: int
    time_s: float
    region: Box | None = None  # where the file says that the scan is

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
    return replace(frame, region=crop)


class Clip(ABC):
    """A video, cine or still. It holds no file open, and each iteration starts from the first frame.

    A damaged file yields its good frames and then raises InputError.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.frame_count_hint: int | None = None  # from the header, so only good for a progress bar
        self.rate_assumed = False  # the file has no timing, so frames are spaced at ASSUMED_FPS
        self.patient_key: str | None = None  # equal for files of one patient; never to be shown or stored
        self.crop: Box | None = None  # where the user says that the scan is. It wins over the file's own tags.
        with self._reading():
            self._read_header()

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()

    def frames(self, indices: Collection[int] | None = None) -> Generator[Frame, None, None]:
        """Yield every frame in order, or only those at `indices`."""
        empty = True
        with self._reading():
            for frame in self._decode(None if indices is None else sorted(set(indices))):
                empty = False
                yield cropped(frame, self.crop, self.path)
        if empty:
            raise InputError(self.path, "holds no frame that can be decoded")

    @abstractmethod
    def _read_header(self) -> None: ...

    @abstractmethod
    def _decode(self, indices: list[int] | None) -> Iterator[Frame]: ...

    def _describe(self, error: Exception) -> str:
        """The cause to show for a decoder's error."""
        return f"cannot be decoded ({error})"

    def _check_size(self, width: int, height: int) -> None:
        if width * height > MAX_FRAME_PIXELS:
            raise InputError(self.path, f"has frames of {width} x {height}; the limit is {MAX_FRAME_PIXELS:,} pixels")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # decoders raise nearly any type on a damaged file
            raise InputError(self.path, self._describe(error)) from error
