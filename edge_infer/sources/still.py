"""Image files, through Pillow."""

from collections.abc import Iterator

import cv2
import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from edge_infer.arrays import Picture
from edge_infer.sources.clip import ASSUMED_FPS, Clip
from edge_infer.sources.frame import Frame
from edge_infer.sources.in_memory import to_grey
from edge_infer.sources.levels import range_in_use, to_8_bits

_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "PPM", "GIF")
_PHOTOMETRIC = 262


class StillClip(Clip):
    """An image as a viewer shows it. Pages of a TIFF and frames of an animation make a clip."""

    def _read_header(self) -> None:
        with Image.open(self.path, formats=_FORMATS) as image:
            # A camera's JPEG can hold a preview as a second picture.
            self._pages = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
            self.frame_count_hint = self._pages
            self.rate_assumed = self._pages > 1 and image.format == "TIFF"

    def _decode(self, indices: list[int] | None) -> Iterator[Frame]:
        time_s = 0.0
        with Image.open(self.path, formats=_FORMATS) as image:
            for index in range(indices[-1] + 1 if indices else self._pages):
                image.seek(index)
                self._check_size(*image.size)
                if indices is None or index in indices:
                    yield Frame(self._grey(image), index, round(time_s, 6))
                time_s += image.info.get("duration", 0) / 1000 or 1 / ASSUMED_FPS

    def _grey(self, image: ImageFile.ImageFile) -> Picture:
        if image.mode in ("RGB", "RGBA") and self._pages == 1 and ";16" in str(image.tile):
            # Pillow keeps only the high byte of 16-bit colour.
            deep = cv2.imdecode(np.fromfile(self.path, np.uint8), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH)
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


def _grey(image: Image.Image) -> Picture:
    if image.mode == "RGBA" and (colours := np.asarray(image))[..., 3].min() == 255:
        return cv2.cvtColor(colours, cv2.COLOR_RGBA2GRAY)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return to_grey(np.asarray(image if image.mode == "L" else image.convert("RGB")))
