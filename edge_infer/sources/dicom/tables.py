"""DICOM's look-up tables and windows.

pydicom's own look-ups keep the index in the entries' type, so it wraps in a long table of 8-bit entries.
"""

import numpy as np
from pydicom import Dataset
from pydicom.pixels.processing import apply_color_lut

from edge_infer.arrays import Picture
from edge_infer.sources.clip import ContentError
from edge_infer.sources.dicom.header import is_big_endian, numbers
from edge_infer.sources.in_memory import to_grey
from edge_infer.sources.levels import to_8_bits

_WORD = 65536


def first_window(header: Dataset) -> tuple[float, float] | None:
    """Its centre and width, if it is sound."""
    centres, widths = numbers(header, "WindowCenter"), numbers(header, "WindowWidth")
    return (centres[0], widths[0]) if centres and widths and widths[0] > 1 else None


def apply_first_table(header: Dataset, sequence: str, values: Picture) -> Picture | None:
    """The values after the sequence's first table, or None if it has none."""
    for table in header.get(sequence) or []:
        if table.get("LUTData") and table.get("LUTDescriptor"):
            count, first, _ = table.LUTDescriptor
            entries = _entries(table.LUTData, count, is_big_endian(header))
            return _look_up(entries.astype(np.float32), first, np.rint(values))
    return None


class Palette:
    """A file's colours, as one grey for each index."""

    def __init__(self, header: Dataset) -> None:
        try:
            count, self._first, _ = header.RedPaletteColorLookupTableDescriptor
            tables = [_palette_entries(header, colour, count) for colour in ("Red", "Green", "Blue")]
        except (AttributeError, LookupError, TypeError, ValueError):
            raise ContentError("is tagged PALETTE COLOR, but its palette is missing or incomplete") from None
        colours = np.dstack(tables)
        self._greys = to_grey(to_8_bits(colours, 0, 255 if colours.max() < 256 else _WORD - 1))[0]

    def grey(self, indices: Picture) -> Picture:
        return _look_up(self._greys, self._first, indices)


def _palette_entries(header: Dataset, colour: str, count: int) -> Picture:
    if data := header.get(f"{colour}PaletteColorLookupTableData"):
        return _entries(data, count, is_big_endian(header))
    words = _words(header[f"Segmented{colour}PaletteColorLookupTableData"].value, is_big_endian(header))
    # The first segment's type is 0 and its length is not, so only segments of bytes start with another word.
    segments = words.view("u1").astype("<u2") if words[0] else words
    table = Dataset()  # of 16-bit entries, in which pydicom's index does not wrap
    table.set_original_encoding(is_implicit_vr=False, is_little_endian=True)
    table.add_new("RedPaletteColorLookupTableDescriptor", "US", [count % _WORD, 0, 16])
    for name in ("Red", "Green", "Blue"):
        table.add_new(f"Segmented{name}PaletteColorLookupTableData", "OW", segments.tobytes() * (name == "Red"))
    return apply_color_lut(np.arange(count % _WORD or _WORD), table)[:, 0]


def _entries(data: bytes | list[int], count: int, big_endian: bool) -> Picture:
    words = _words(data, big_endian)
    count = count % _WORD or _WORD
    # The descriptor's depth does not tell: entries of 8 bits are stored both one and two to a word.
    return words.view("u1")[:count] if len(words) == (count + 1) // 2 < count else words


def _words(data: bytes | list[int], big_endian: bool) -> Picture:
    if isinstance(data, bytes):
        return np.frombuffer(data + bytes(len(data) % 2), ">u2" if big_endian else "<u2").astype("<u2")
    return np.array(data, ndmin=1).astype("<u2")


def _look_up(entries: Picture, first: int, values: Picture) -> Picture:
    # With implicit VR, nothing says whether the first mapped value has a sign. The table lies where the values do.
    if (first := first % _WORD) >= _WORD // 2 and values.max() < first:
        first -= _WORD
    return np.asarray(entries.take(values.astype(np.intp) - first, mode="clip"))
