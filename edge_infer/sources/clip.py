"""What every source has in common: grey frames with times, read one at a time."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from edge_infer.errors import InputError
from edge_infer.sources.frame import Box, Frame, cropped

Disqualified = Literal["other_modality", "other_body_part", "not_frontal"]  # why a film's header rules it out
MAX_FRAME_PIXELS = 8192 * 8192
ASSUMED_FPS = 30.0


class ContentError(Exception):
    """Why a file cannot be read, raised where its path is not at hand. `Clip` makes an InputError of it."""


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
        except ContentError as error:
            raise InputError(self.path, str(error)) from None
        except Exception as error:  # decoders raise nearly any type on a damaged file
            raise InputError(self.path, self._describe(error)) from error
