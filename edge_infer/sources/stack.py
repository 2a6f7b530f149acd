"""NIfTI and MetaImage files, in which research data sets keep a clip as a stack of frames."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.sources.clip import ASSUMED_FPS, Clip, ContentError
from edge_infer.sources.frame import Frame
from edge_infer.sources.in_memory import to_grey
from edge_infer.sources.kinds import Kind
from edge_infer.sources.levels import range_in_use, range_of_bits_in_use, to_8_bits
from edge_infer.sources.meta_image import MetaImage


class Stack(Protocol):
    shape: Sequence[int]  # width, height, and then any further axes

    def time_s(self, index: int) -> float | None: ...

    def slices(self, indices: Sequence[int]) -> Iterator[Picture]:
        """Each (H, W) or (H, W, 3), in the order of the file's rows and columns."""


class StackClip(Clip):
    def __init__(self, path: Path, kind: Kind) -> None:
        self._kind = kind
        super().__init__(path)

    def _read_header(self) -> None:
        self._stack: Stack = _open_nifti(self.path) if self._kind == "nifti" else MetaImage(self.path)
        shape = self._stack.shape
        lengths = [length for length in shape[2:] if length > 1]
        if len(shape) < 2 or min(shape) < 1 or len(lengths) > 1:
            raise ContentError(
                f"has the shape {' x '.join(map(str, shape))}; expected one 2-D picture, or a row of them"
            )
        self._check_size(*shape[:2])
        self._count = self.frame_count_hint = lengths[0] if lengths else 1
        self.rate_assumed = self._count > 1 and self._stack.time_s(0) is None

    def _decode(self, indices: list[int] | None) -> Iterator[Frame]:
        wanted = range(self._count) if indices is None else [index for index in indices if index < self._count]
        levels = None
        for index, values in zip(wanted, self._stack.slices(wanted), strict=True):
            levels = levels or ((0, 255) if values.dtype == np.uint8 else self._black_and_white(values))
            time_s = self._stack.time_s(index) or index / ASSUMED_FPS
            yield Frame(to_grey(to_8_bits(values, *levels)), index, round(time_s, 6))

    def _black_and_white(self, first: Picture) -> tuple[float, float]:
        """One range for the whole clip, since the file does not say how many of its bits are used."""
        lowest = highest = 0.0
        try:
            for values in self._stack.slices(range(self._count)):
                finite = values[np.isfinite(values)]
                lowest = min(lowest, float(finite.min(initial=0)))
                highest = max(highest, float(finite.max(initial=0)))
        except EOFError:
            pass  # reading the frames comes to the same end, and says so
        return (lowest, 1) if highest <= 1 and lowest >= -1 else range_of_bits_in_use(lowest, highest)

    def _describe(self, error: Exception) -> str:
        if isinstance(error, EOFError):
            return "is cut short: it holds fewer pixels than its header describes"
        # A parser's message can quote the header, which can hold a patient's name.
        return f"is not a sound {'NIfTI' if self._kind == 'nifti' else 'MetaImage'} file ({type(error).__name__})"


class StackFilm(StackClip):
    """An X-ray, which has no true black."""

    def _black_and_white(self, first: Picture) -> tuple[float, float]:
        return range_in_use(first)


def _open_nifti(path: Path) -> Stack:
    try:
        from edge_infer.sources.nifti import Nifti
    except ImportError:
        fix = "in the edge-infer checkout, run: pip install '.[nifti]'"
        raise ContentError(f"is NIfTI, which needs nibabel; {fix}") from None
    return Nifti(path)
