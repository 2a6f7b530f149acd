"""DICOM stills and cines, through pydicom."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import iter_pixels

from edge_infer.arrays import Picture
from edge_infer.errors import InputError, OtherModalityError
from edge_infer.sources.clip import ASSUMED_FPS, Clip
from edge_infer.sources.dicom_regions import scan_regions
from edge_infer.sources.frame import Frame
from edge_infer.sources.in_memory import to_grey
from edge_infer.sources.levels import to_8_bits

# Converters and frame grabbers write OT, SC or nothing, whatever the picture shows.
UNSTATED_MODALITIES = {"OT", "SC", ""}
# Where GDCM is installed pydicom would choose it, and it can abort the process on a damaged file.
_PLUGINS = {
    **dict.fromkeys((uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, *uid.JPEG2000TransferSyntaxes), "pillow"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
}


class DicomClip(Clip):
    """An ultrasound object, decoded a frame at a time."""

    def _read_header(self) -> None:
        with self.path.open("rb") as file:
            header = self._header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            pixel_element = file.read(12)
        self._check_modality(str(header.get("Modality") or "").upper())
        if "DirectoryRecordSequence" in header:
            raise OtherModalityError(self.path, "is a DICOM index with no pixels; give its folder instead")
        if "Rows" not in header or "Columns" not in header:
            raise InputError(self.path, "is a DICOM file with no pixels, or is cut short")
        self._check_size(header.Columns, header.Rows)
        self._count = self.frame_count_hint = max(
            int(header.get("NumberOfFrames") or 1), _plain_frame_count(header, pixel_element)
        )
        self._steps_ms = _steps_ms(header)
        self.rate_assumed = self._count > 1 and not self._steps_ms
        self.patient_key = str(header.get("PatientID") or "").strip() or None

    def _check_modality(self, modality: str) -> None:
        if modality not in {"US", *UNSTATED_MODALITIES}:
            raise OtherModalityError(self.path, f"is DICOM of modality {modality[:16]!r}, not ultrasound")

    def _decode(self, indices: list[int] | None) -> Iterator[Frame]:
        region, other_regions = scan_regions(self._header)
        steps_s = np.array(self._steps_ms or [1000 / ASSUMED_FPS]) / 1000
        times_s = np.concatenate([[0], steps_s.cumsum()])
        count = 0
        for index, pixels in zip(indices or itertools.count(), self._pixels(indices), strict=False):
            listed = min(index, len(steps_s))  # past the listed steps, the last one repeats
            time_s = float(times_s[listed] + (index - listed) * steps_s[-1])
            count += 1
            yield Frame(self._grey(pixels), index, round(time_s, 6), region, other_regions)
        if count < (len(indices) if indices else self._count):
            raise InputError(self.path, f"is cut short: it holds {count} of {self._count} frames")

    def _pixels(self, indices: list[int] | None) -> Iterator[Picture]:
        header = self._header
        implicit, _ = header.original_encoding
        syntax = header.file_meta.get("TransferSyntaxUID") or (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
        if syntax in uid.MPEGTransferSyntaxes:
            raise InputError(self.path, "holds MPEG video inside DICOM; export the clip as MP4 or AVI")
        if syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1):
            from edge_infer.sources.lossless_jpeg import lossless_frames

            return lossless_frames(self.path, self._count, indices)
        options: dict[str, Any] = {"transfer_syntax_uid": syntax, "number_of_frames": self._count}
        if syntax.is_compressed and syntax != uid.RLELossless:
            options["planar_configuration"] = 0  # a JPEG has its own layout, whatever the tag says
        # A deflated file cannot be read in pieces.
        source = pydicom.dcmread(self.path) if syntax.is_deflated else self.path
        return iter_pixels(source, indices=indices, decoding_plugin=_PLUGINS.get(syntax, ""), **options)

    def _grey(self, pixels: Picture) -> Picture:
        header = self._header
        if header.PhotometricInterpretation == "PALETTE COLOR":
            colours = apply_color_lut(pixels, header)[..., :3]
            if "RedPaletteColorLookupTableData" in header and header.original_encoding[1] is False:
                colours = colours.byteswap()  # pydicom reads a big-endian table as little-endian
            return to_grey(to_8_bits(colours, 0, 255 if colours.max() < 256 else 65535))
        # Ultrasound is stored as it was displayed, so windows and VOI tables are not applied.
        black = -(2 ** (header.BitsStored - 1)) if header.PixelRepresentation else 0
        # Converters claim 16 bits for data that has 8 or 12.
        bits = max(8, int(pixels.max()).bit_length()) if header.BitsStored == 16 and not black else header.BitsStored
        grey = to_grey(to_8_bits(pixels, black, black + 2**bits - 1))
        return 255 - grey if header.PhotometricInterpretation == "MONOCHROME1" else grey

    def _describe(self, error: Exception) -> str:
        # pydicom's messages can quote the file's bytes, and those can be a patient's name.
        if isinstance(error, NotImplementedError):
            return "uses a DICOM compression that cannot be decoded"
        return f"is a DICOM file that is damaged, cut short or has no pixels ({type(error).__name__})"


def _plain_frame_count(header: pydicom.Dataset, pixel_element: bytes) -> int:
    """How many frames uncompressed pixel data has room for, since NumberOfFrames can be missing."""
    length = int.from_bytes(pixel_element[4:8] if header.original_encoding[0] else pixel_element[8:], "little")
    if not pixel_element.startswith(b"\xe0\x7f\x10\x00") or length == 0xFFFFFFFF:
        return 0
    return int(8 * length // (header.Rows * header.Columns * header.SamplesPerPixel * header.BitsAllocated))


def _steps_ms(header: pydicom.Dataset) -> list[float]:
    """The time from each frame to the next: one for every frame, one for all, or none if unknown."""
    if any(steps := _numbers(header, "FrameTimeVector")[1:]):
        return [max(step, 0.01) for step in steps]  # time must advance
    if any(interval := _numbers(header, "FrameTime")[:1]):
        return interval
    rates = _numbers(header, "CineRate") + _numbers(header, "RecommendedDisplayFrameRate")
    return [1000 / rate for rate in rates if rate][:1]


def _numbers(header: pydicom.Dataset, keyword: str) -> list[float]:
    """A timing tag's values, or none if it is absent or malformed."""
    try:
        values = np.array(header[keyword].value, float).ravel()
    except (KeyError, TypeError, ValueError):
        return []
    return values.tolist() if np.isfinite(values).all() and (values >= 0).all() else []
