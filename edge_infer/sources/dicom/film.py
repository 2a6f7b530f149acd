"""A DICOM radiograph's grey levels, by one rule.

The modality transform comes first. Then the first VOI table applies, or else the first window if it is sound. A
negative is inverted once. Padding and what a shutter hides are left out, and the range still in use becomes 8 bits.
"""

from pathlib import Path

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.errors import OtherModalityError
from edge_infer.sources.clip import Disqualified
from edge_infer.sources.dicom.clip import UNSTATED_MODALITIES, DicomClip
from edge_infer.sources.dicom.grey import ScanLevels
from edge_infer.sources.dicom.header import numbers, word
from edge_infer.sources.dicom.mask import is_padding
from edge_infer.sources.dicom.pixels import StoredFrame
from edge_infer.sources.dicom.tables import apply_first_table, first_window
from edge_infer.sources.levels import range_in_use, to_8_bits

_RADIOGRAPHS = {"CR", "DX", "DR", "RG"}
_LATERAL = {"LL", "RL", "LAT", "LATERAL", "LEFT LATERAL", "RIGHT LATERAL"}
# Sites name the chest in many ways and languages, so only the standard's names for other parts count.
_OTHER_PARTS = {
    *("SKULL", "HEAD", "JAW", "NECK", "CSPINE", "TSPINE", "LSPINE", "SSPINE", "SPINE", "COCCYX", "BREAST"),
    *("ABDOMEN", "ABDOMENPELVIS", "PELVIS", "HIP", "FEMUR", "KNEE", "LEG", "ANKLE", "FOOT", "TOE", "EXTREMITY"),
    *("SHOULDER", "CLAVICLE", "HUMERUS", "ARM", "ELBOW", "FOREARM", "WRIST", "HAND", "FINGER"),
}


class FilmLevels(ScanLevels):
    def grey(self, stored: StoredFrame) -> Picture:
        grey = super().grey(stored)
        if self._opening is None:
            return grey
        rows, columns = np.flatnonzero(self._opening.any(axis=1)), np.flatnonzero(self._opening.any(axis=0))
        return grey[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]

    def _monochrome(self, stored: StoredFrame) -> Picture:
        values = self._apply_voi(self._apply_modality(stored.values))
        if self._negative:
            values = -values
        # NaN is left out of the range, and shows as black.
        if self._padding:
            values[is_padding(stored.values, self._padding)] = np.nan
        if self._opening is not None:
            values[~self._opening] = np.nan
        if not np.isfinite(values).any():
            return np.zeros(values.shape, np.uint8)
        return to_8_bits(values, *range_in_use(values))

    def _apply_modality(self, pixels: Picture) -> Picture:
        header = self._header
        if (values := apply_first_table(header, "ModalityLUTSequence", pixels)) is not None:
            return values
        slopes, intercepts = numbers(header, "RescaleSlope"), numbers(header, "RescaleIntercept")
        return pixels.astype(np.float32) * (sum(slopes[:1]) or 1) + sum(intercepts[:1])

    def _apply_voi(self, values: Picture) -> Picture:
        if (shown := apply_first_table(self._header, "VOILUTSequence", values)) is not None:
            return shown
        if window := first_window(self._header):
            centre, width = window
            if word(self._header, "VOILUTFunction") == "SIGMOID":
                return np.asarray(np.tanh(2 * (values - centre) / width))
            if centre - width / 2 < values.max() and centre + width / 2 > values.min():  # or it would show nothing
                return values.clip(centre - width / 2, centre + width / 2 - 1)
        return values


class DicomFilm(DicomClip):
    _levels = FilmLevels

    def __init__(self, path: Path, any_modality: bool) -> None:
        self._any_modality = any_modality
        self.disqualified: Disqualified | None = None
        super().__init__(path)

    def _check_modality(self, modality: str) -> None:
        if modality not in _RADIOGRAPHS | UNSTATED_MODALITIES:
            if not self._any_modality or "Rows" not in self._header:
                raise OtherModalityError(self.path, f"is DICOM of modality {modality[:16]!r}, not an X-ray")
            self.disqualified = "other_modality"
        elif word(self._header, "BodyPartExamined").replace("-", "") in _OTHER_PARTS:
            self.disqualified = "other_body_part"
        else:
            codes = (word(item, "CodeMeaning") for item in self._header.get("ViewCodeSequence") or [])
            if {word(self._header, "ViewPosition"), *codes} & _LATERAL:
                self.disqualified = "not_frontal"
