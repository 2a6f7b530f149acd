import io
import tracemalloc

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import Dataset, uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate

from edge_infer import InputError, open_video
from edge_infer.errors import OtherModalityError
from edge_infer.sources import Box
from tests.support.scans import PATIENT_NAME, cut, dicom, save, scans

GREY = np.stack(scans(count=4))
RGB = np.stack([GREY] * 3, axis=-1)


def compressed(syntax):
    data = dicom(GREY)
    data.compress(syntax)
    return data


def with_pillow(syntax, photometric, planar, **options):
    data, packed = dicom(RGB, "RGB"), []
    for frame in RGB:
        Image.fromarray(frame).save(buffer := io.BytesIO(), **options)
        packed.append(buffer.getvalue())
    data.PixelData, data.file_meta.TransferSyntaxUID = encapsulate(packed), syntax
    data.PhotometricInterpretation, data.PlanarConfiguration = photometric, planar
    return data


def palette():
    data = dicom(255 - GREY, "PALETTE COLOR")
    for colour in ("Red", "Green", "Blue"):
        data.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        data.add_new(f"{colour}PaletteColorLookupTableData", "OW", (np.arange(256, dtype="<u2")[::-1] * 257).tobytes())
    return data


def deflated():
    data = dicom(GREY)
    data.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    return data


VARIANTS = {
    "plain": lambda: dicom(GREY),
    "rgb": lambda: dicom(RGB, "RGB"),
    "planar": lambda: dicom(RGB, "RGB", PlanarConfiguration=1, PixelData=RGB.transpose(0, 3, 1, 2).tobytes()),
    "negative": lambda: dicom(255 - GREY, "MONOCHROME1"),
    "12 bits": lambda: dicom(GREY.astype(np.uint16) * 16, bits=12, WindowCenter=100, WindowWidth=0),
    "signed": lambda: dicom(GREY.astype(np.int16) * 4 - 512, bits=10),
    "8 bits in 16": lambda: dicom(GREY.astype(np.uint16), bits=16),
    "no frame count": lambda: dicom(GREY, NumberOfFrames=None),
    "palette": palette,
    "deflated": deflated,
    "rle": lambda: compressed(uid.RLELossless),
    "jpeg-ls": lambda: compressed(uid.JPEGLSLossless),
    "jpeg 2000": lambda: with_pillow(uid.JPEG2000Lossless, "RGB", 0, format="JPEG2000", no_jp2=True),
    "jpeg": lambda: with_pillow(uid.JPEGBaseline8Bit, "YBR_FULL_422", 0, format="JPEG", quality=98),
    "jpeg tagged planar": lambda: with_pillow(uid.JPEGBaseline8Bit, "YBR_FULL_422", 1, format="JPEG", quality=98),
}


@pytest.mark.filterwarnings("ignore:.*Number of Frames")
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_encoding_gives_the_same_frames(tmp_path, variant):
    clip = open_video(save(VARIANTS[variant](), tmp_path / "IM0001"))
    frames = np.stack([frame.image for frame in clip])
    assert np.abs(frames.astype(int) - GREY).mean() < 1
    np.testing.assert_array_equal([frame.image for frame in clip.frames([0, 2])], frames[[0, 2]])


def test_big_endian_palette(tmp_path):
    data = palette()
    data.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    for colour in ("Red", "Green", "Blue"):
        data[f"{colour}PaletteColorLookupTableData"].value = (np.arange(256)[::-1] * 256).astype(">u2").tobytes()
    frames = np.stack([frame.image for frame in open_video(save(data, tmp_path / "a.dcm"))])
    assert np.abs(frames.astype(int) - GREY).max() <= 1


@pytest.mark.parametrize("variant", ["plain", "rgb", "12 bits", "signed"])
def test_lossless_jpeg_at_every_depth(tmp_path, variant):
    data = VARIANTS[variant]()
    expected = [frame.image for frame in open_video(save(data, tmp_path / "plain.dcm"))]
    words = data.pixel_array.view(f"u{data.BitsAllocated // 8}") & (2**data.BitsStored - 1)
    packed = [imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=data.BitsAllocated) for frame in words]
    data.PixelData, data.file_meta.TransferSyntaxUID = encapsulate(packed), uid.JPEGLosslessSV1
    np.testing.assert_array_equal([frame.image for frame in open_video(save(data, tmp_path / "a.dcm"))], expected)
    with pytest.raises(InputError, match="cut short"):
        list(open_video(cut(tmp_path / "a.dcm", 0.95)))


def test_lossless_jpeg_from_another_encoder():
    images = []
    for name in ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb_rle.dcm"):
        images += [frame.image for frame in open_video(get_testdata_file(name, download=False))]
    np.testing.assert_array_equal(*images)


@pytest.mark.parametrize("implicit", [True, False])
def test_no_preamble(tmp_path, implicit):
    data = dicom(GREY)
    del data.file_meta
    pydicom.dcmwrite(tmp_path / "bare", data, implicit_vr=implicit, little_endian=True)
    np.testing.assert_array_equal([frame.image for frame in open_video(tmp_path / "bare")], GREY)


@pytest.mark.parametrize(
    ("tags", "times_s"),
    [
        ({"FrameTime": 20}, [0, 0.02, 0.04, 0.06]),
        ({"FrameTimeVector": [0, 10, 50, 20]}, [0, 0.01, 0.06, 0.08]),
        ({"CineRate": 10, "FrameTime": 0}, [0, 0.1, 0.2, 0.3]),
        ({"FrameTimeVector": [0, 10, 0, 20]}, [0, 0.01, 0.01001, 0.03001]),
        ({}, [0, 1 / 30, 2 / 30, 0.1]),
    ],
)
def test_frame_times(tmp_path, tags, times_s):
    clip = open_video(save(dicom(GREY, **tags), tmp_path / "a.dcm"))
    assert [frame.time_s for frame in clip] == pytest.approx(times_s, abs=1e-6)
    assert clip.rate_assumed == (not tags)


@pytest.mark.parametrize(
    ("layout", "corners", "expected"),
    [
        (1, (10, 20, 99, 109), Box(10, 20, 100, 110)),
        (1, (10, 20, 150, 130), Box(10, 20, 140, 120)),
        (1, (40, 20, 270, 230), None),  # tagged before the picture was halved
        (1, (500, 500, 600, 600), None),
        (3, (10, 20, 99, 109), None),  # spectral
    ],
)
def test_region_tags(tmp_path, layout, corners, expected):
    region = Dataset()
    region.RegionSpatialFormat, region.RegionDataType = layout, 1
    for name, value in zip(("MinX0", "MinY0", "MaxX1", "MaxY1"), corners, strict=True):
        setattr(region, f"RegionLocation{name}", value)
    path = save(dicom(GREY, SequenceOfUltrasoundRegions=[region]), tmp_path / "a.dcm")
    assert next(iter(open_video(path))).region == expected


@pytest.mark.parametrize("variant", ["plain", "rle", "jpeg", "jpeg-ls"])
def test_truncated_cine_keeps_its_good_frames(tmp_path, variant):
    frames = []
    with pytest.raises(InputError, match="cut short") as caught:
        frames.extend(open_video(cut(save(VARIANTS[variant](), tmp_path / "a.dcm"), 0.65)))
    assert len(frames) == 2
    assert PATIENT_NAME not in str(caught.value)


def test_malformed_timing_tag_is_passed_over(tmp_path):
    path = save(dicom(GREY, FrameTime="33.3", CineRate=10), tmp_path / "a.dcm")
    path.write_bytes(path.read_bytes().replace(b"33.3", b"33,3"))
    assert list(open_video(path))[1].time_s == 0.1


def test_header_that_contradicts_its_jpeg(tmp_path):
    data = compressed(uid.JPEGLSLossless)
    data.Rows = 200
    with pytest.raises(InputError, match="frames of 140 x 120, but its header says 140 x 200"):
        list(open_video(save(data, tmp_path / "a.dcm")))


def test_refusals_from_the_header(tmp_path):
    with pytest.raises(OtherModalityError, match="'CT'"):
        open_video(save(dicom(GREY, Modality="CT"), tmp_path / "a.dcm"))
    with pytest.raises(InputError, match="60000 x 60000"):
        open_video(save(dicom(GREY, Rows=60000, Columns=60000), tmp_path / "b.dcm"))


def test_long_cine_is_never_held_whole(tmp_path):
    path = save(dicom(np.tile(GREY, (500, 1, 1))), tmp_path / "long.dcm")
    tracemalloc.start()
    count = sum(1 for _ in open_video(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2000
    assert peak < path.stat().st_size / 20


@pytest.mark.parametrize(("patient", "key"), [("17", "17"), (" ", "1.2.3")])
def test_a_study_stands_in_for_a_patient_id_that_was_emptied(tmp_path, patient, key):
    path = save(dicom(scans()[0], PatientID=patient, StudyInstanceUID="1.2.3"), tmp_path / "a.dcm")
    assert open_video(path).patient_key == key
