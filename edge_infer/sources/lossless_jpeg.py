"""DICOM's lossless JPEG, through the libjpeg-turbo in imagecodecs.

Of pydicom's own decoders for it, one is GPL, and GDCM aborts the whole process on some damaged frames.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pydicom
from imagecodecs import jpeg8_decode
from pydicom.encaps import generate_frames

from edge_infer.arrays import Picture


def lossless_frames(path: Path, count: int, indices: list[int] | None) -> Iterator[Picture]:
    """Frames (H, W), or (H, W, 3) in RGB, with their stored values."""
    with path.open("rb") as file:
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        file.read(12)  # the pixel data's tag and length
        for index, encoded in enumerate(generate_frames(file, number_of_frames=count)):
            if indices is None or index in indices:
                yield _decode(encoded, header)


def _decode(encoded: bytes, header: pydicom.Dataset) -> Picture:
    if b"\xff\xd9" not in encoded[-16:]:
        raise ValueError("the frame has no end marker")  # libjpeg would fill the rest with grey
    colour = header.SamplesPerPixel == 3
    # Given an array, the decoder refuses a picture of any other size. One colour space in and out converts nothing.
    shape = (header.Rows, header.Columns, 3) if colour else (header.Rows, header.Columns)
    pixels = np.empty(shape, f"u{header.BitsAllocated // 8}")
    space = "RGB" if colour else "GRAYSCALE"
    jpeg8_decode(encoded, colorspace=space, outcolorspace=space, out=pixels)
    if colour and header.PhotometricInterpretation != "RGB":
        return pixels[..., 0]  # Y of YBR
    spare_bits = header.BitsAllocated - header.BitsStored
    shifted = (pixels << spare_bits).view(f"{'i' if header.PixelRepresentation else 'u'}{pixels.itemsize}")
    return np.asarray(shifted >> spare_bits)
