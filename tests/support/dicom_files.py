"""DICOM files written byte by byte, so that they can bend the standard as real ones do."""

import io
import zlib

import numpy as np
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset, write_file_meta_info


def tags(**values):
    data = Dataset()
    data.update(values)
    return data


def with_pixels(data, content, syntax=None, pieces=1, table=True):
    """Other pixel data: bytes as they are, or a list of frames to be encapsulated."""
    encapsulated = isinstance(content, list)
    data.PixelData = encapsulate(content, pieces, has_bot=table) if encapsulated else content
    data["PixelData"].is_undefined_length = encapsulated
    if encapsulated:
        data["PixelData"].VR = "OB"
    if syntax:
        data.file_meta.TransferSyntaxUID = uid.UID(syntax)
    return data


def without_tags(data, *keywords):
    for keyword in keywords:
        delattr(data, keyword)
    return data


def write(data, path, implicit=False, little_endian=True, deflated=False):
    """The body is encoded as asked, whatever the transfer syntax says."""
    head, body = DicomBytesIO(), DicomBytesIO()
    meta = FileMetaDataset(tags(TransferSyntaxUID=data.file_meta.TransferSyntaxUID))
    write_file_meta_info(head, meta, enforce_standard=False)
    body.is_implicit_VR, body.is_little_endian = implicit, little_endian
    write_dataset(body, data)
    content = zlib.compress(body.getvalue())[2:-4] if deflated else body.getvalue()
    path.write_bytes(bytes(128) + b"DICM" + head.getvalue() + content)
    return path


def jpeg(frame, mode=None, **options):
    picture = Image.fromarray(frame)
    if mode:
        picture = Image.frombytes(mode, picture.size, frame.tobytes())
    picture.save(buffer := io.BytesIO(), "JPEG", quality=98, **options)
    return buffer.getvalue()


def images(clip):
    return np.stack([frame.image for frame in clip])
