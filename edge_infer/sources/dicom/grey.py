"""A DICOM scan's grey levels, from its stored values."""

import numpy as np
from pydicom import Dataset

from edge_infer.arrays import Picture
from edge_infer.sources.dicom.colour import colour_to_grey
from edge_infer.sources.dicom.header import word
from edge_infer.sources.dicom.layout import low_bits
from edge_infer.sources.dicom.mask import is_padding, padding_range, shutter_opening
from edge_infer.sources.dicom.pixels import StoredFrame
from edge_infer.sources.dicom.tables import Palette, first_window
from edge_infer.sources.levels import range_of_bits_in_use, to_8_bits


class ScanLevels:
    def __init__(self, header: Dataset) -> None:
        self._header = header
        colours = word(header, "PhotometricInterpretation")
        self._palette = Palette(header) if colours.startswith("PALETTE") else None
        self._negative = colours == "MONOCHROME1" or word(header, "PresentationLUTShape") == "INVERSE"
        self._padding = padding_range(header)
        self._opening = shutter_opening(header)

    def grey(self, stored: StoredFrame) -> Picture:
        values = stored.values
        if values.ndim == 3:
            grey = colour_to_grey(to_8_bits(values, *self._black_and_white(stored)), stored.colours)
        elif self._palette:
            grey = self._palette.grey(values)
        else:
            grey = self._monochrome(stored)
        return grey if self._opening is None else grey * self._opening

    def _monochrome(self, stored: StoredFrame) -> Picture:
        shown = ~is_padding(stored.values, self._padding) if self._padding else None
        if stored.values.dtype.kind == "i" and _is_unsigned(stored):
            stored = stored._replace(values=low_bits(stored.values, stored.bits, signed=False))
        measured = stored if shown is None else stored._replace(values=stored.values * shown)
        grey = to_8_bits(stored.values, *self._black_and_white(measured))
        if self._negative:
            grey = 255 - grey
        return grey if shown is None else grey * shown

    def _black_and_white(self, stored: StoredFrame) -> tuple[float, float]:
        """Ultrasound is stored as it was displayed, so windows and VOI tables are not applied."""
        values, bits, _ = stored
        signed = values.dtype.kind != "u"
        if bits <= 8:
            black = -(2 ** (bits - 1)) if signed else 0
            return black, black + 2**bits - 1
        # Converters claim a sign or 16 bits for data that has 8 or 12. A window for 8 bits gives others away.
        centre, width = first_window(self._header) or (2**bits, 0)
        if signed or bits >= 16 or (centre + width / 2 <= 256 and values.max() < 256):
            return range_of_bits_in_use(float(values.min()), float(values.max()))
        return 0, 2**bits - 1


def _is_unsigned(stored: StoredFrame) -> bool:
    """For a scan that is tagged as signed: whether its background is 0, and its bright half has wrapped below that."""
    values, bits, _ = stored
    lowest = values.min()
    return bool(lowest < -(2 ** (bits - 2)) and np.mean(values == 0) > max(0.1, 20 * np.mean(values == lowest)))
