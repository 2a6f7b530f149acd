"""Tells what a file holds, from its name and its first bytes."""

from pathlib import PurePath
from typing import Literal

Kind = Literal["dicom", "still", "video", "nifti", "meta_image"]
START_BYTES = 352

_SUFFIXES: dict[Kind, str] = {
    "dicom": ".dcm .dicom .ima",
    "still": ".bmp .j2k .jfif .jp2 .jpeg .jpg .pgm .png .ppm .tif .tiff .webp",
    "video": ".3gp .asf .avi .dv .flv .gif .h264 .hevc .m2ts .m4v .mjpeg .mjpg .mkv .mov .mp4 .mpeg .mpg "
    ".mts .mxf .ogv .ts .webm .wmv .y4m",
    "nifti": ".nii",
    "meta_image": ".mha .mhd",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_BARE_PIXELS = (".raw", ".zraw")  # beside a MetaImage header. They can start with anything.
_UNPACK = "archive; unpack it and give its folder"
_CONVERT = "which is not read; save it as DICOM, PNG or MP4"
# By offset and signature.
_UNREAD = {
    (257, b"ustar"): f"is a TAR {_UNPACK}",
    (0, b"7z\xbc\xaf"): f"is a 7-Zip {_UNPACK}",
    (0, b"Rar!"): f"is a RAR {_UNPACK}",
    (0, b"%PDF"): f"is a PDF, {_CONVERT}",
    (0, b"NRRD"): f"is NRRD, {_CONVERT}",
    (0, b"\x89HDF"): f"is HDF5, {_CONVERT}",
    (344, b"ni1\0"): "is the header of a NIfTI pair; save the pair as one .nii file",
}


def kind_by_name(name: str) -> Kind | None:
    return _KINDS.get(PurePath(name.lower().removesuffix(".gz")).suffix)


def kind_of(name: str, start: bytes) -> Kind | None:
    named = kind_by_name(name)
    if start[128:132] == b"DICM":
        return "dicom"
    if start.startswith(b"\x89PNG") or (named == "dicom" and start.startswith(b"\xff\xd8\xff")):
        return "still"
    if named or name.lower().endswith(_BARE_PIXELS):
        return named
    # With no preamble, DICOM starts with a tag of group 2 or 8.
    return "dicom" if start[:2] in (b"\x02\x00", b"\x08\x00") else None


def why_unread(start: bytes) -> str | None:
    """What to tell the user about a well-known format that has no reader here."""
    return next((cause for (offset, mark), cause in _UNREAD.items() if start.startswith(mark, offset)), None)


def is_hidden_or_index(name: str) -> bool:
    return name.startswith(".") or name.upper() == "DICOMDIR"
