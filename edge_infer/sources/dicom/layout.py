"""How a DICOM file's samples are stored, with what its header leaves out filled in."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from edge_infer.arrays import Picture
from edge_infer.sources.clip import ContentError
from edge_infer.sources.dicom.header import whole_number, word

_RETIRED_COLOURS = ("ARGB", "CMYK", "HSV")


@dataclass(frozen=True)
class SampleLayout:
    rows: int
    columns: int
    samples: int
    colours: str  # the photometric interpretation
    planar: bool
    bits_allocated: int
    bits_stored: int
    high_bit: int
    signed: bool

    @staticmethod
    def from_header(header: Dataset) -> "SampleLayout":
        colours = word(header, "PhotometricInterpretation")
        if colours in _RETIRED_COLOURS:
            raise ContentError(f"has the retired photometric interpretation {colours}, which is not read")
        samples = whole_number(header, "SamplesPerPixel") or (3 if colours.startswith(("RGB", "YBR")) else 1)
        if samples not in (1, 3):
            raise ContentError(f"has {samples} samples a pixel; expected 1 or 3")
        stored = whole_number(header, "BitsStored")
        allocated = whole_number(header, "BitsAllocated") or (16 if stored > 8 else 8)
        return SampleLayout(
            rows=header.Rows,
            columns=header.Columns,
            samples=samples,
            colours=colours,
            planar=bool(whole_number(header, "PlanarConfiguration")),
            bits_allocated=allocated,
            bits_stored=min(stored or allocated, allocated),
            high_bit=whole_number(header, "HighBit"),
            signed=samples == 1 and bool(whole_number(header, "PixelRepresentation")),
        )

    @property
    def frame_bits(self) -> int:
        return self.rows * self.columns * self.samples * self.bits_allocated

    def stored_values(self, words: Picture) -> Picture:
        """The bits of each word that hold its sample. The others can hold an overlay, or anything."""
        values = low_bits(words, self.bits_stored, self.signed)
        spare_below = self.high_bit + 1 - self.bits_stored
        if spare_below <= 0 or self.high_bit >= 8 * words.itemsize:
            return values
        # Some writers give the word's last bit as HighBit, and keep their samples at its low end.
        if np.array_equal(values.view(words.dtype), words) and (words % 2**spare_below).any():
            return values
        return low_bits(words >> spare_below, self.bits_stored, self.signed)


def low_bits(words: Picture, bits: int, signed: bool) -> Picture:
    """The number in the lowest `bits` of each word."""
    words = words.view(f"{'i' if signed else 'u'}{words.itemsize}")
    spare = 8 * words.itemsize - bits
    return np.asarray((words << spare) >> spare) if spare > 0 else words
