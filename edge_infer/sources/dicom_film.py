"""A DICOM radiograph's grey levels, by one rule.

The modality transform comes first. Then the first VOI table applies, or else the first window if it is sound. A
negative is inverted once, and the range that is left in use becomes 8 bits.
"""

from pathlib import Path

import numpy as np
from pydicom import Dataset

from edge_infer.arrays import Picture
from edge_infer.errors import OtherModalityError
from edge_infer.sources.clip import Disqualified
from edge_infer.sources.dicom import UNSTATED_MODALITIES, DicomClip
from edge_infer.sources.levels import range_in_use, to_8_bits

_RADIOGRAPHS = {"CR", "DX", "DR", "RG"}
_LATERAL = {"LL", "RL", "LAT", "LATERAL", "LEFT LATERAL", "RIGHT LATERAL"}
# Sites name the chest in many ways and languages, so only the standard's names for other parts count.
_OTHER_PARTS = {
    *("SKULL", "HEAD", "JAW", "NECK", "CSPINE", "TSPINE", "LSPINE", "SSPINE", "SPINE", "COCCYX", "BREAST"),
    *("ABDOMEN", "ABDOMENPELVIS", "PELVIS", "HIP", "FEMUR", "KNEE", "LEG", "ANKLE", "FOOT", "TOE", "EXTREMITY"),
    *("SHOULDER", "CLAVICLE", "HUMERUS", "ARM", "ELBOW", "FOREARM", "WRIST", "HAND", "FINGER"),
}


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
        elif str(self._header.get("BodyPartExamined") or "").upper().replace("-", "") in _OTHER_PARTS:
            self.disqualified = "other_body_part"
        else:
            codes = (str(item.get("CodeMeaning")).upper() for item in self._header.get("ViewCodeSequence") or [])
            if {str(self._header.get("ViewPosition")).upper(), *codes} & _LATERAL:
                self.disqualified = "not_frontal"

    def _grey(self, pixels: Picture) -> Picture:
        header = self._header
        if not header.PhotometricInterpretation.startswith("MONOCHROME"):
            return super()._grey(pixels)
        values = self._apply_voi(self._apply_modality(pixels))
        if header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE":
            values = -values
        if isinstance(padding := header.get("PixelPaddingValue"), int):
            values[pixels == np.array(padding).astype(pixels.dtype)] = np.nan  # which shows as black
        return (
            to_8_bits(values, *range_in_use(values)) if np.isfinite(values).any() else np.zeros(values.shape, np.uint8)
        )

    def _apply_modality(self, pixels: Picture) -> Picture:
        header = self._header
        if table := _first_table(header, "ModalityLUTSequence"):
            return _look_up(table, pixels, header)
        slope, intercept = float(header.get("RescaleSlope") or 1), float(header.get("RescaleIntercept") or 0)
        return pixels.astype(np.float32) * slope + intercept

    def _apply_voi(self, values: Picture) -> Picture:
        if table := _first_table(self._header, "VOILUTSequence"):
            return _look_up(table, values, self._header)
        if window := self._window():
            centre, width = window
            if str(self._header.get("VOILUTFunction")).upper() == "SIGMOID":
                return np.asarray(np.tanh(2 * (values - centre) / width))
            if centre - width / 2 < values.max() and centre + width / 2 > values.min():  # or it would show nothing
                return values.clip(centre - width / 2, centre + width / 2 - 1)
        return values

    def _window(self) -> tuple[float, float] | None:
        try:
            centre, width = (
                np.ravel(np.array(self._header[f"Window{n}"].value, float))[0] for n in ("Center", "Width")
            )
        except (KeyError, TypeError, ValueError, IndexError):
            return None
        return (float(centre), float(width)) if np.isfinite(centre + width) and width > 1 else None


def _first_table(header: Dataset, keyword: str) -> Dataset | None:
    return next((item for item in header.get(keyword) or [] if item.get("LUTData") and item.get("LUTDescriptor")), None)


def _look_up(table: Dataset, values: Picture, header: Dataset) -> Picture:
    """pydicom's own lookup keeps the index in the entries' type, so it wraps in a long table of 8-bit entries."""
    count, first, _ = table.LUTDescriptor
    entries = table.LUTData
    if isinstance(entries, bytes):
        order = ">" if header.original_encoding[1] is False else "<"
        entries = np.frombuffer(entries, "u1" if len(entries) < 2 * (count or 65536) else f"{order}u2")
    entries = np.asarray(entries, np.float32)
    return np.asarray(entries[(np.rint(values).astype(np.int32) - first).clip(0, len(entries) - 1)])
