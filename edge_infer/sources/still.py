"""Image files, through Pillow, or imagecodecs for the deep kinds of JPEG."""

from collections.abc import Iterator
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from edge_infer.arrays import Picture
from edge_infer.sources.clip import ASSUMED_FPS, Clip
from edge_infer.sources.codestreams import J2K, JP2, JPEG, read_codestream
from edge_infer.sources.frame import Frame
from edge_infer.sources.in_memory import to_grey
from edge_infer.sources.levels import range_in_use, to_8_bits
from edge_infer.sources.packed import open_scan

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "PPM", "GIF")
_NEW_SUBFILE_TYPE, _SUBFILE_TYPE, _PHOTOMETRIC = 254, 255, 262
_REDUCED_OR_MASK, _REDUCED = 0b101, 2  # in the new and in the old subfile type


class StillClip(Clip):
    """An image as a viewer shows it. Pages of a TIFF and frames of an animation make a clip."""

    def _read_header(self) -> None:
        self._pages: list[int] = []  # none for a picture that Pillow cannot decode
        with open_scan(self.path) as file:
            if not _needs_imagecodecs(file):
                with Image.open(file, formats=_FORMATS) as image:
                    self._pages = _full_size_pages(image)
                    self.rate_assumed = len(self._pages) > 1 and image.format == "TIFF"
        self.frame_count_hint = len(self._pages) or 1

    def _decode(self, indices: list[int] | None) -> Iterator[Frame]:
        with open_scan(self.path) as file:
            if self._pages:
                yield from self._decode_pages(file, indices)
            elif indices is None or 0 in indices:
                yield Frame(self._decode_codestream(file.read()), 0, 0.0)

    def _decode_pages(self, file: BinaryIO, indices: list[int] | None) -> Iterator[Frame]:
        time_s = 0.0
        with Image.open(file, formats=_FORMATS) as image:
            for index in range(indices[-1] + 1 if indices else len(self._pages)):
                image.seek(self._pages[index])
                self._check_size(*image.size)
                if indices is None or index in indices:
                    yield Frame(self._grey(image, file), index, round(time_s, 6))
                time_s += image.info.get("duration", 0) / 1000 or 1 / ASSUMED_FPS

    def _decode_codestream(self, data: bytes) -> Picture:
        stream = read_codestream(data)
        self._check_size(stream.width, stream.height)
        pixels = stream.decode()
        if pixels.ndim == 3:
            is_grey_first = stream.colours == "YBR_FULL" or stream.samples == 2
            pixels = pixels[..., 0] if is_grey_first else cv2.cvtColor(pixels[..., :3], cv2.COLOR_RGB2GRAY)
        return pixels if pixels.dtype == np.uint8 else self._from_deep(pixels)

    def _grey(self, image: ImageFile.ImageFile, file: BinaryIO) -> Picture:
        if image.mode in ("RGB", "RGBA") and self._pages == [0] and ";16" in str(image.tile):
            # Pillow keeps only the high byte of 16-bit colour.
            file.seek(0)
            deep = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH)
            return self._from_deep(np.asarray(deep))
        upright = ImageOps.exif_transpose(image)
        if not image.mode.startswith(("I", "F")):
            return _grey(upright)
        grey = self._from_deep(np.asarray(upright))
        # Pillow applies TIFF's WhiteIsZero only up to 8 bits.
        return 255 - grey if image.format == "TIFF" and image.getexif().get(_PHOTOMETRIC) == 0 else grey

    def _from_deep(self, pixels: Picture) -> Picture:
        # The file does not say how many of its bits are used: 12 of 16 is common.
        return to_8_bits(pixels, 0, float(np.nanmax(pixels)) or 1)

    def _describe(self, error: Exception) -> str:
        if isinstance(error, UnidentifiedImageError):
            return "is damaged, or is not an image"
        return super()._describe(error)


class StillFilm(StillClip):
    """An X-ray, which has no true black."""

    def _from_deep(self, pixels: Picture) -> Picture:
        return to_8_bits(pixels, *range_in_use(pixels))


def _needs_imagecodecs(file: BinaryIO) -> bool:
    """Whether it is JPEG 2000, JPEG-LS or a JPEG of more than 8 bits."""
    start = file.read(len(JP2))
    file.seek(0)
    if not start.startswith(JPEG):
        return start.startswith((J2K, JP2))
    try:
        Image.open(file, formats=["JPEG"])
    except UnidentifiedImageError:
        return True
    return False


def _full_size_pages(image: ImageFile.ImageFile) -> list[int]:
    """A camera's JPEG and a scanner's TIFF can hold a preview as another picture."""
    pages = list(range(1 if image.format == "MPO" else getattr(image, "n_frames", 1)))
    if image.format != "TIFF" or len(pages) == 1:
        return pages
    return [page for page in pages if not _is_preview(image, page)] or pages


def _is_preview(tiff: ImageFile.ImageFile, page: int) -> bool:
    tiff.seek(page)
    tags = tiff.getexif()
    return bool(tags.get(_NEW_SUBFILE_TYPE, 0) & _REDUCED_OR_MASK) or tags.get(_SUBFILE_TYPE) == _REDUCED


def _grey(image: Image.Image) -> Picture:
    if image.mode == "RGBA" and (colours := np.asarray(image))[..., 3].min() == 255:
        return cv2.cvtColor(colours, cv2.COLOR_RGBA2GRAY)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return to_grey(np.asarray(image if image.mode == "L" else image.convert("RGB")))
