"""A DICOM file's frames with their stored values, one at a time.

pydicom and imagecodecs decode them. What they are told comes from the data itself wherever it can, since headers get
the transfer syntax, the number of frames and the subsampling wrong.
"""

import math
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import get_decoder

from edge_infer.arrays import Picture
from edge_infer.sources.clip import ContentError
from edge_infer.sources.codestreams import read_codestream
from edge_infer.sources.dicom.colour import interleaved
from edge_infer.sources.dicom.fragments import ITEM, JPEG_XL, RLE, compressed_frames, frame_mark, plain_frames
from edge_infer.sources.dicom.header import PIXEL_KEYWORDS, is_big_endian, peek, whole_number
from edge_infer.sources.dicom.layout import SampleLayout, low_bits
from edge_infer.sources.dicom.rows import SAMPLED_BYTES, other_pixel_bytes, shows_subsampling

_UNDEFINED_LENGTH = 0xFFFFFFFF
_ENCAPSULATED_UNCOMPRESSED = "1.2.840.10008.1.2.1.98"
_DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"
_SEQUENCE_END = b"\xfe\xff\xdd\xe0"


class StoredFrame(NamedTuple):
    values: Picture  # (H, W) or (H, W, 3)
    bits: int
    colours: str  # the photometric interpretation, as far as the header and the codestream tell it


class PixelData:
    def __init__(self, header: Dataset, syntax: uid.UID, body: BinaryIO) -> None:
        """`body` is at the pixel data's tag."""
        self._layout = SampleLayout.from_header(header)
        self._syntax = syntax
        self._big_endian = is_big_endian(header)
        self._keyword, self._representation, self._length = _read_element(body, self._big_endian)
        self.start = body.tell()
        self._stated_count = max(whole_number(header, "NumberOfFrames"), 1)
        opening = peek(body, 8)
        self._encapsulated = opening.startswith(ITEM)
        self._bare_codestream = bool(frame_mark(opening)) and 8 * self._length < self._layout.frame_bits * 2 // 3
        self.is_video = self._encapsulated and syntax in uid.MPEGTransferSyntaxes
        disputed = peek(body, min(self._length, SAMPLED_BYTES)) if self._length_disagrees() else b""
        self._subsampled = self._is_subsampled(body, disputed)
        if disputed and not self._subsampled:
            self._check_pixel_size(disputed)
        self._frame_bits = self._layout.frame_bits * 2 // 3 if self._subsampled else self._layout.frame_bits
        self.count = max(self._stated_count, self._held_count(body))

    def frames(self, body: BinaryIO, indices: list[int] | None) -> Iterator[tuple[int, StoredFrame]]:
        body.seek(self.start)
        if self._encapsulated or self._bare_codestream:
            return self._encoded_frames(body, indices)
        return self._native_frames(body, indices)

    def _length_disagrees(self) -> bool:
        """Whether uncompressed pixels take another number of bytes than the header describes."""
        layout = self._layout
        if self._encapsulated or self._bare_codestream or layout.bits_allocated % 8:
            return False
        stated_bytes = self._stated_count * layout.frame_bits // 8
        if layout.samples == 3 and "422" in layout.colours:
            stated_bytes = stated_bytes * 2 // 3
        return not 0 <= self._length - stated_bytes <= 1

    def _check_pixel_size(self, disputed: bytes) -> None:
        layout = self._layout
        frame_bytes = layout.frame_bits // 8
        sizes = f"{self._length:,} bytes of pixels, and its header describes {self._stated_count * frame_bytes:,}"
        if "420" in layout.colours and self._length < self._stated_count * frame_bytes:
            raise ContentError(f"has {sizes}; uncompressed 4:2:0 is not read")
        if shown := other_pixel_bytes(disputed, layout):
            stated = layout.samples * layout.bits_allocated
            pixel = f"{8 * shown} bits a pixel, though SamplesPerPixel and BitsAllocated say {stated}"
            raise ContentError(f"has {sizes}; its picture has {pixel}")

    def _is_subsampled(self, body: BinaryIO, disputed: bytes) -> bool:
        """Whether two pixels share their colour. Tools that decompress a JPEG often leave its 422 in the tag."""
        layout = self._layout
        if layout.samples != 3:
            return False
        if self._encapsulated:
            if "422" not in layout.colours or self._syntax not in (_ENCAPSULATED_UNCOMPRESSED, _DEFLATED_FRAMES):
                return False
            return 8 * len(next(compressed_frames(body), b"")) < layout.frame_bits
        if (shown := shows_subsampling(disputed, layout)) is not None:
            return shown
        full_bytes = self._stated_count * layout.frame_bits // 8
        if 0 <= self._length - full_bytes * 2 // 3 <= 1:
            return layout.colours != "RGB" or self._stated_count == 1
        return "422" in layout.colours and not 0 <= self._length - full_bytes < layout.frame_bits // 24

    def _held_count(self, body: BinaryIO) -> int:
        if not self._encapsulated:
            return 0 if self._length == _UNDEFINED_LENGTH else 8 * self._length // self._frame_bits
        # Counting reads the whole file, so it is done only for what claims to be a still.
        if self.is_video or self._stated_count > 1:
            return 0
        body.seek(self.start)
        return sum(1 for _ in self._split(body))

    def _native_frames(self, body: BinaryIO, indices: list[int] | None) -> Iterator[tuple[int, StoredFrame]]:
        held = 8 * self._length // self._frame_bits
        if not held:
            sizes = f"{self._length:,} bytes of pixels, and its header describes {self._frame_bits // 8:,} a frame"
            raise ContentError(f"has {sizes}")
        # Single bits and swapped bytes can run from one frame into the next, so whole words are read.
        together = 16 // math.gcd(self._frame_bits, 16) if self._big_endian or self._frame_bits % 8 else 1
        for index in indices or range(self.count):
            if index >= held:
                raise self.miscounted(held)
            place = index % together
            body.seek(self.start + (index - place) * self._frame_bits // 8)
            data = body.read(together * self._frame_bits // 8)
            if 8 * len(data) < (place + 1) * self._frame_bits:
                raise self._cut_short(index)
            yield index, self._unpack(data, place)

    def _encoded_frames(self, body: BinaryIO, indices: list[int] | None) -> Iterator[tuple[int, StoredFrame]]:
        wanted = set(indices or ())
        held = 0
        for index, data in enumerate(self._split(body)):
            held += 1
            if indices is None or index in wanted:
                yield index, self._decode(data)
            if indices and index == indices[-1]:
                return
        if held == self._stated_count:
            return
        body.seek(body.tell() - len(_SEQUENCE_END))
        if body.read(len(_SEQUENCE_END)) != _SEQUENCE_END:
            raise self._cut_short(held)
        if held < self._stated_count:
            raise self.miscounted(held)

    def _split(self, body: BinaryIO) -> Iterator[bytes]:
        if self._bare_codestream:
            return iter([body.read(self._length)])
        if self._syntax == _ENCAPSULATED_UNCOMPRESSED:
            return plain_frames(body, math.ceil(self._frame_bits / 8))
        return compressed_frames(body)

    def _decode(self, data: bytes) -> StoredFrame:
        frame_bytes = math.ceil(self._frame_bits / 8)
        if self._syntax == _DEFLATED_FRAMES:
            return self._unpack(zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, frame_bytes))
        if self._syntax == _ENCAPSULATED_UNCOMPRESSED or (not frame_mark(data) and 0 <= len(data) - frame_bytes <= 1):
            return self._unpack(data)
        if RLE.match(data):
            return self._decode_rle(data)
        if data.startswith(JPEG_XL):
            return self._decode_jpeg_xl(data)
        if frame_mark(data):
            return self._decode_codestream(data)
        name = self._syntax.name if self._syntax.is_valid else "missing"
        raise ContentError(f"has frames in a compression that is not read; its transfer syntax is {name}")

    def _decode_rle(self, data: bytes) -> StoredFrame:
        segments = data[0]  # one for each byte of a pixel
        layout = replace(self._layout, bits_allocated=8 * segments // self._layout.samples)
        words = self._through_pydicom(layout, uid.RLELossless, encapsulate([data]))
        return StoredFrame(layout.stored_values(words), min(layout.bits_stored, layout.bits_allocated), layout.colours)

    def _decode_jpeg_xl(self, data: bytes) -> StoredFrame:
        layout = self._layout
        shape = (layout.rows, layout.columns) if layout.samples == 1 else (layout.rows, layout.columns, 3)
        # Given an array, the decoder refuses a picture of any other size.
        words = imagecodecs.jpegxl_decode(data, out=np.empty(shape, "u1" if layout.bits_stored <= 8 else "u2"))
        return StoredFrame(layout.stored_values(words), layout.bits_stored, "RGB")

    def _decode_codestream(self, data: bytes) -> StoredFrame:
        layout = self._layout
        stream = read_codestream(data)
        if (stream.width, stream.height) != (layout.columns, layout.rows):
            sizes = f"{stream.width} x {stream.height}, but its header says {layout.columns} x {layout.rows}"
            raise ContentError(f"has compressed frames of {sizes}")
        if stream.samples not in (1, 3):
            raise ContentError(f"has {stream.samples} samples a pixel; expected 1 or 3")
        values = stream.decode()
        bits = min(layout.bits_stored, 8 * values.itemsize)
        # Lossless encoders are given whole words, spare bits and all.
        has_spare_bits = stream.is_lossless_jpeg or bits <= layout.high_bit < stream.bits
        if bits < stream.bits <= layout.bits_allocated and has_spare_bits:
            values = layout.stored_values(values)
        elif layout.signed and values.dtype.kind == "u":  # only JPEG 2000 can state a sign
            values = low_bits(values, min(bits, stream.bits), signed=True)
        elif bits < stream.bits and values.max() > 1.5 * 2**bits:  # by more than lossy compression rings
            bits = stream.bits
        colours = layout.colours if "PARTIAL" in layout.colours else stream.colours or layout.colours
        return StoredFrame(values, bits, colours)

    def _unpack(self, data: bytes, index: int = 0) -> StoredFrame:
        layout = self._layout
        syntax = uid.ExplicitVRBigEndian if self._big_endian else uid.ExplicitVRLittleEndian
        values = self._through_pydicom(layout, syntax, data, index)
        if self._keyword == "PixelData":
            values = layout.stored_values(values)
        if self._subsampled:
            return StoredFrame(values, layout.bits_stored, layout.colours.replace("RGB", "YBR_FULL"))
        if layout.samples == 3:
            values = interleaved(values, layout.planar)
        return StoredFrame(values, layout.bits_stored, layout.colours)

    def _through_pydicom(self, layout: SampleLayout, syntax: uid.UID, data: bytes, index: int = 0) -> Picture:
        """Whole words, in this machine's byte order."""
        if layout.bits_allocated not in (1, 8, 16, 32, 64):
            raise ContentError(f"has samples packed in {layout.bits_allocated} bits, a retired form that is not read")
        options: dict[str, Any] = {
            "rows": layout.rows,
            "columns": layout.columns,
            "samples_per_pixel": layout.samples,
            "bits_allocated": layout.bits_allocated,
            "bits_stored": layout.bits_allocated,
            "pixel_representation": 0,
            "photometric_interpretation": "YBR_FULL_422" if self._subsampled else "RGB",
            "planar_configuration": 0,
            "number_of_frames": 1,
            "pixel_keyword": self._keyword,
            "pixel_vr": self._representation,
        }
        plugin = "pydicom" if syntax == uid.RLELossless else ""
        decoder = get_decoder(syntax)
        words, _ = decoder.as_array(data, index=index, raw=True, validate=False, decoding_plugin=plugin, **options)
        return words.astype(words.dtype.newbyteorder("="), copy=False)

    def miscounted(self, held: int) -> ContentError:
        return ContentError(f"holds {held} frames, though NumberOfFrames in its header says {self._stated_count}")

    def _cut_short(self, held: int) -> ContentError:
        return ContentError(f"is cut short after {held} frames")


def _read_element(body: BinaryIO, big_endian: bool) -> tuple[str, str, int]:
    """The pixel data's keyword, value representation and length. Its encoding can differ from the other tags'."""
    order = ">" if big_endian else "<"
    if len(start := body.read(8)) < 8:
        raise ContentError("is a DICOM file with no pixels, or is cut short")
    group, element, length = struct.unpack(f"{order}HHI", start)
    keyword = PIXEL_KEYWORDS[group << 16 | element]
    if not re.fullmatch(rb"(O[BWFD]|UN)\0\0", start[4:]):  # as a length, each of these would be odd
        return keyword, "OW", length
    return keyword, start[4:6].decode(), struct.unpack(f"{order}I", body.read(4))[0]
