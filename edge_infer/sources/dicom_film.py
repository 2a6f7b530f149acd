"""A DICOM radiograph's grey levels, by one rule.

The modality transform comes first. Then the first VOI table applies, or else the first window if it is sound, or
else the range in use. MONOCHROME1 is inverted last.
"""

from pathlib import Path

import numpy as np
from pydicom.pixels.processing import apply_modality_lut, apply_voi

from edge_infer.arrays import Picture
from edge_infer.errors import OtherModalityError
from edge_infer.sources.dicom import UNSTATED_MODALITIES, DicomClip
from edge_infer.sources.films import Disqualified
from edge_infer.sources.levels import to_8_bits

_RADIOGRAPHS = {"CR", "DX", "DR", "RG"}
_LATERAL = {"LL", "RL", "LAT", "LATERAL"}


class DicomFilm(DicomClip):
    def __init__(self, path: Path, any_modality: bool) -> None:
        self._any_modality = any_modality
        self.disqualified: Disqualified | None = None
        super().__init__(path)

    def _check_modality(self, modality: str) -> None:
        if modality not in _RADIOGRAPHS | UNSTATED_MODALITIES:
            if not self._any_modality or "Rows" not in self._header:
                raise OtherModalityError(self.path, f"is DICOM of modality {modality[:16]!r}, not an X-ray")
            self.disqualified = "other_modality"
        elif str(self._header.get("ViewPosition") or "").upper() in _LATERAL:
            self.disqualified = "not_frontal"

    def _grey(self, pixels: Picture) -> Picture:
        header = self._header
        if not header.PhotometricInterpretation.startswith("MONOCHROME"):
            return super()._grey(pixels)
        # Working on each level once, and not on each of some ten million pixels.
        lowest, highest = int(pixels.min()), int(pixels.max())
        tabled = pixels.dtype.kind in "iu" and pixels.itemsize <= 2
        levels = self._display(np.arange(lowest, highest + 1).astype(pixels.dtype) if tabled else pixels)
        grey: Picture = levels[pixels.astype(np.int32) - lowest] if tabled else levels
        return 255 - grey if header.PhotometricInterpretation == "MONOCHROME1" else grey

    def _display(self, stored: Picture) -> Picture:
        header = self._header
        values = apply_modality_lut(stored, header)
        if header.get("VOILUTSequence"):
            values = apply_voi(np.rint(values).astype(np.int64), header)
        elif window := self._window():
            centre, width = window
            if str(header.get("VOILUTFunction")).upper() == "SIGMOID":
                return to_8_bits(np.tanh(2 * (values - centre) / width), -1, 1)
            if centre - width / 2 < values.max() and centre + width / 2 > values.min():  # or it would show nothing
                return to_8_bits(values, centre - width / 2, centre + width / 2 - 1)
        return to_8_bits(values, float(values.min()), float(max(values.max(), values.min() + 1)))

    def _window(self) -> tuple[float, float] | None:
        try:
            centre, width = (
                np.ravel(np.array(self._header[f"Window{n}"].value, float))[0] for n in ("Center", "Width")
            )
        except (KeyError, TypeError, ValueError, IndexError):
            return None
        return (float(centre), float(width)) if np.isfinite(centre + width) and width > 1 else None
