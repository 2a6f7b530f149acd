"""A DICOM file gives its picture, or says truly why it cannot, however its header and its body disagree."""

import zlib

import imagecodecs
import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import generate_frames, itemize_fragment
from pydicom.pixels import convert_color_space

from edge_infer import InputError, open_video
from edge_infer.sources import Box
from edge_infer.sources.dicom.colour import colour_to_grey
from edge_infer.sources.in_memory import to_grey
from tests.support.dicom_files import images, jpeg, tags, with_pixels, without_tags, write
from tests.support.scans import PATIENT_NAME, count_frames_traced, cut, dicom, scans, write_video

GREY = np.stack(scans(count=4))
GREY[:, 50:60, 60:70] = 255
RGB = np.stack([GREY] * 3, axis=-1)
RGB[:, 70:90, 60:80] = (200, 40, 30)  # colour flow
YBR = convert_color_space(RGB, "RGB", "YBR_FULL")
LUMA = YBR[..., 0]
DEEP = np.rint(GREY / 255 * 4095).astype(np.uint16)
VIDEO_RANGE = np.concatenate([np.rint(16 + YBR[..., :1] / 255 * 219).astype(np.uint8), YBR[..., 1:]], axis=-1)
ENCAPSULATED_UNCOMPRESSED, DEFLATED_FRAMES, JPEG_XL = (f"1.2.840.10008.1.2.{end}" for end in ("1.98", "8.1", "4.110"))
ADOBE = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\1"


def subsampled(ybr):
    return ybr.reshape(-1, 6)[:, [0, 3, 1, 2]].tobytes()


def planes(frames):
    return frames.transpose(0, 3, 1, 2).tobytes()


def colour(photometric, content, syntax=None, **more):
    return with_pixels(dicom(RGB, "RGB", PhotometricInterpretation=photometric), content, syntax, **more)


def grey(content, syntax=None, source=GREY, bits=8, **more):
    return with_pixels(dicom(source, bits=bits, **more), content, syntax)


def jpegs(frames=RGB, marker=None, **options):
    """With `marker` in place of the 18 bytes of JFIF."""
    packed = [jpeg(frame, **options) for frame in frames]
    return packed if marker is None else [frame[:2] + marker + frame[20:] for frame in packed]


def baseline(photometric="YBR_FULL_422", frames=None, **more):
    return colour(photometric, frames or jpegs(), uid.JPEGBaseline8Bit, **more)


def changed(data, **values):
    data.update(values)
    return data


def each(encode, frames, **options):
    return [bytes(encode(frame, **options)) for frame in frames]


def lossless(frames, bits):
    return each(imagecodecs.jpeg8_encode, frames, lossless=True, bitspersample=bits)


def j2k(frames, **options):
    return each(imagecodecs.jpeg2k_encode, frames, **{"codecformat": "j2k", "reversible": True} | options)


def open_ended(stream):
    """The last tile runs to the end mark, which padding follows."""
    tile = stream.rindex(b"\xff\x90\0\x0a")
    return stream[: tile + 6] + bytes(4) + stream[tile + 10 :] + bytes(3)


def rle_in_pieces():
    data = dicom(GREY)
    data.compress(uid.RLELossless)
    return with_pixels(data, list(generate_frames(data.PixelData, number_of_frames=4)), pieces=3, table=False)


def jpeg_ls_in_planes():
    data = dicom(RGB, "RGB", PlanarConfiguration=1, PixelData=planes(RGB))
    data.compress(uid.JPEGLSLossless)
    return data


def refragmented(change):
    data = baseline(table=False)
    data.PixelData = change(data.PixelData)
    return data


def palette(indices, table, count, first=0, bits=16, segmented=False):
    data = dicom(indices, "PALETTE COLOR", bits=8 * indices.itemsize)
    for name in ("Red", "Green", "Blue"):
        data.add_new(f"{name}PaletteColorLookupTableDescriptor", "US", [count, first, bits])
        data.add_new(f"{'Segmented' if segmented else ''}{name}PaletteColorLookupTableData", "OW", table.tobytes())
    return data


COLOUR_FILES = {
    "422": lambda: colour("YBR_FULL_422", subsampled(YBR)),
    "422 with no count": lambda: without_tags(colour("YBR_FULL_422", subsampled(YBR)), "NumberOfFrames"),
    "422 tagged full": lambda: colour("YBR_FULL", subsampled(YBR)),
    "422 of video range": lambda: colour("YBR_PARTIAL_422", subsampled(VIDEO_RANGE)),
    "full tagged 422": lambda: colour("YBR_FULL_422", YBR.tobytes()),
    "full tagged 422, no count": lambda: without_tags(colour("YBR_FULL_422", YBR.tobytes()), "NumberOfFrames"),
    "full tagged 422, count too low": lambda: changed(colour("YBR_FULL_422", YBR.tobytes()), NumberOfFrames=3),
    "planes tagged 422": lambda: changed(colour("YBR_FULL_422", planes(YBR)), PlanarConfiguration=1),
    "planes, count too low": lambda: changed(colour("RGB", planes(RGB)), NumberOfFrames=2),
    "rgb tagged 422": lambda: colour("YBR_FULL_422", RGB.tobytes()),
    "rgb tagged ybr": lambda: colour("YBR_FULL", RGB.tobytes()),
    "ybr tagged rgb": lambda: colour("RGB", YBR.tobytes()),
    "ybr in planes": lambda: changed(colour("YBR_FULL", planes(YBR)), PlanarConfiguration=1),
    "planes tagged interleaved": lambda: colour("RGB", planes(RGB)),
    "interleaved tagged planes": lambda: changed(colour("RGB", RGB.tobytes()), PlanarConfiguration=1),
    "no planar tag": lambda: without_tags(colour("RGB", RGB.tobytes()), "PlanarConfiguration"),
    "no samples tag": lambda: without_tags(colour("RGB", RGB.tobytes()), "SamplesPerPixel"),
    "rgb tagged signed": lambda: changed(colour("RGB", RGB.tobytes()), PixelRepresentation=1),
    "uncompressed, tagged jpeg": lambda: colour("RGB", RGB.tobytes(), "1.2.840.10008.1.2.4.50"),
    "encapsulated": lambda: colour("RGB", each(bytes, RGB), ENCAPSULATED_UNCOMPRESSED, pieces=2),
    "encapsulated 422": lambda: colour("YBR_FULL_422", each(subsampled, YBR), ENCAPSULATED_UNCOMPRESSED),
    "encapsulated rgb tagged 422": lambda: colour("YBR_FULL_422", each(bytes, RGB), ENCAPSULATED_UNCOMPRESSED),
    "adobe marker": lambda: baseline(frames=jpegs(marker=ADOBE)),
    "adobe marker, tagged rgb": lambda: baseline("RGB", jpegs(marker=ADOBE)),
    "no marker, tagged rgb": lambda: baseline("RGB", jpegs(marker=b"")),
    "jpeg of rgb, tagged ybr": lambda: baseline(frames=jpegs(keep_rgb=True)),
    "jpeg of rgb, marked ybr": lambda: baseline("RGB", jpegs(mode="YCbCr", subsampling=0)),
    "jpeg converted twice": lambda: baseline(frames=jpegs(YBR, subsampling=0)),
    "jpeg tagged partial": lambda: baseline("YBR_PARTIAL_422"),
    "jpeg tagged grey": lambda: changed(baseline("MONOCHROME2"), SamplesPerPixel=1),
    "jpeg tagged uncompressed": lambda: colour("YBR_FULL_422", jpegs(), "1.2.840.10008.1.2.1"),
    "progressive jpeg": lambda: colour("YBR_FULL_422", jpegs(progressive=True), "1.2.840.10008.1.2.4.55"),
    "jpeg with no end mark": lambda: baseline(frames=[frame[:-2] for frame in jpegs()]),
    "no count, no table": lambda: without_tags(baseline(pieces=3, table=False), "NumberOfFrames"),
    "count too low": lambda: changed(baseline(), NumberOfFrames=2),
    "empty last fragment": lambda: refragmented(lambda items: items + itemize_fragment(b"")),
    "no table item": lambda: refragmented(lambda items: items[8:]),
    "wrong table": lambda: refragmented(lambda items: itemize_fragment(bytes(16)) + items[8:]),
    "jpeg 2000 tagged jpeg": lambda: colour("YBR_FULL", j2k(RGB, mct=True), uid.JPEGBaseline8Bit),
    "jpeg 2000 of ybr": lambda: colour("YBR_FULL", j2k(YBR, mct=False), uid.JPEG2000Lossless),
    "jp2": lambda: colour("YBR_RCT", j2k(RGB, codecformat="jp2"), uid.JPEG2000Lossless),
    "jpeg-ls": lambda: colour("RGB", each(imagecodecs.jpegls_encode, RGB), uid.JPEGLSLossless),
    "jpeg-ls in planes": jpeg_ls_in_planes,
    "jpeg xl": lambda: colour("RGB", each(imagecodecs.jpegxl_encode, RGB, lossless=True, effort=1), JPEG_XL),
}
GREY_FILES = {
    "deflated frames": lambda: grey([zlib.compress(frame.tobytes())[2:-4] for frame in GREY], DEFLATED_FRAMES),
    "rle in pieces": rle_in_pieces,
    "8-bit rle tagged 16": lambda: changed(rle_in_pieces(), BitsAllocated=16, BitsStored=16, HighBit=15),
    "12-bit jpeg": lambda: grey(
        each(imagecodecs.jpeg8_encode, DEEP, level=98, bitspersample=12), uid.JPEGExtended12Bit, DEEP, 12
    ),
    "8-bit jpeg tagged 12": lambda: grey(jpegs(GREY), uid.JPEGBaseline8Bit, DEEP, 12),
    "12-bit lossless tagged 8": lambda: grey(lossless(DEEP, 12), uid.JPEGLosslessSV1),
    "8-bit lossless in 16": lambda: grey(lossless(GREY, 8), uid.JPEGLosslessSV1, DEEP, 12, BitsStored=8, HighBit=7),
    "padded lossless": lambda: grey([frame + bytes(99) for frame in lossless(GREY, 8)], uid.JPEGLosslessSV1),
    "open tile": lambda: grey(list(map(open_ended, j2k(GREY))), uid.JPEG2000Lossless),
    "12-bit jpeg 2000 tagged 16": lambda: grey(j2k(DEEP & 0xFF0, bitspersample=12), uid.JPEG2000Lossless, DEEP, 16),
    "high bits": lambda: grey((DEEP << 4).tobytes(), None, DEEP, 12, HighBit=15),
    "high bits over noise": lambda: grey((DEEP << 4 | 5).tobytes(), None, DEEP, 12, HighBit=15),
    "low bits tagged high": lambda: dicom(DEEP, bits=12, HighBit=15),
    "overlay in a spare bit": lambda: grey((DEEP | 0x8000).tobytes(), None, DEEP, 12),
    "8 bits in signed 16": lambda: dicom(GREY.astype(np.int16), bits=16),
    "8 signed bits in 16": lambda: dicom(GREY.astype(np.int16) - 128, bits=16),
    "8 bits in 12, with a window": lambda: dicom(GREY.astype(np.uint16), bits=12, WindowCenter=128, WindowWidth=256),
    "unsigned tagged signed": lambda: dicom(GREY, PixelRepresentation=1),
    "no depth tags": lambda: without_tags(dicom(GREY), "BitsStored", "HighBit", "PixelRepresentation"),
    "inverse shape": lambda: dicom(255 - GREY, PresentationLUTShape="INVERSE"),
    "long palette of bytes": lambda: palette(DEEP, (np.arange(4096) >> 4).astype("u1"), 4096, bits=8),
    "palette of bytes in words": lambda: palette(GREY, np.arange(256, dtype="<u2"), 256, bits=8),
    "palette that starts late": lambda: palette(GREY.astype("u2") + 40_000, np.arange(256, dtype="u1"), 256, 40_000, 8),
    "segmented palette": lambda: palette(DEEP, np.array([0, 1, 0, 1, 4095, 65535], "<u2"), 4096, segmented=True),
    "segments of bytes": lambda: palette(GREY, np.array([0, 1, 0, 1, 255, 255], "u1"), 256, bits=8, segmented=True),
}


@pytest.mark.parametrize("name", COLOUR_FILES | GREY_FILES)
def test_the_picture_is_the_same(tmp_path, name):
    clip = open_video(write((COLOUR_FILES | GREY_FILES)[name](), tmp_path / "a.dcm"))
    frames = images(clip)
    assert np.abs(frames.astype(int) - (LUMA if name in COLOUR_FILES else GREY)).mean() < 1
    np.testing.assert_array_equal(images(clip.frames([1, 3])), frames[[1, 3]])


@pytest.mark.skipif(not hasattr(imagecodecs, "HTJ2K"), reason="this imagecodecs cannot write it")
def test_high_throughput_jpeg_2000(tmp_path):
    data = grey(each(imagecodecs.htj2k_encode, GREY, reversible=True), uid.HTJ2KLossless)
    np.testing.assert_array_equal(images(open_video(write(data, tmp_path / "a.dcm"))), GREY)


@pytest.mark.parametrize("tint", [(1, 0.8, 0.5), (0.4, 0.7, 1)])
@pytest.mark.parametrize("planar", [0, 1])
def test_a_true_header_is_not_overruled_by_a_tint_or_a_teal_background(tmp_path, tint, planar):
    rgb = (RGB * tint).astype(np.uint8)
    rgb[:, :, :50] = (0, 128, 128)  # which is black in YBR
    data = dicom(rgb, "RGB", PlanarConfiguration=planar, PixelData=planes(rgb) if planar else rgb.tobytes())
    assert np.abs(images(open_video(write(data, tmp_path / "a.dcm"))) - rgb @ [0.299, 0.587, 0.114]).max() < 1


@pytest.mark.parametrize("body", ["implicit", "explicit", "big endian"])
@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
        "1.2.3.4",
    ],
)
def test_the_body_wins_over_the_transfer_syntax(tmp_path, syntax, body):
    words = DEEP.astype(">u2" if body == "big endian" else "<u2")
    path = write(grey(words.tobytes(), syntax, DEEP, 12), tmp_path / "a", body == "implicit", body != "big endian")
    np.testing.assert_array_equal(images(open_video(path)), GREY)


def test_swapped_bytes_that_run_from_one_odd_frame_into_the_next(tmp_path):
    odd = GREY[:, 1:, 1:]
    data = grey(np.frombuffer(odd.tobytes(), "u2").byteswap().tobytes(), uid.ExplicitVRBigEndian, odd)
    data["PixelData"].VR = "OW"
    np.testing.assert_array_equal(images(open_video(write(data, tmp_path / "a", little_endian=False))), odd)


def test_a_deflated_cine_is_never_held_whole(tmp_path):
    long = np.tile(GREY[:1] // 64, (1000, 1, 1))
    path = write(grey(long.tobytes(), uid.DeflatedExplicitVRLittleEndian, long), tmp_path / "a", deflated=True)
    count, peak = count_frames_traced(path)
    assert count == 1000
    assert peak < long.nbytes / 20


@pytest.mark.parametrize(
    ("make", "frames", "cause"),
    [
        (lambda: dicom(GREY, NumberOfFrames=6), 4, "holds 4 frames, though NumberOfFrames in its header says 6"),
        (lambda: changed(baseline(), NumberOfFrames=6), 4, "holds 4 frames, though NumberOfFrames"),
        (lambda: changed(colour("YBR_FULL", YBR.tobytes()), NumberOfFrames=6), 4, "holds 4 frames, though"),
        (lambda: grey(RGB.tobytes()), 0, "201,600 bytes of pixels, and its header describes 67,200; .* 24 bits"),
        (lambda: grey(DEEP.tobytes()), 0, "16 bits a pixel, though SamplesPerPixel and BitsAllocated say 8"),
        (lambda: colour("YBR_PARTIAL_420", bytes(YBR.size // 2)), 0, "uncompressed 4:2:0"),
        (lambda: dicom(GREY[0], Rows=200), 0, "has 16,800 bytes of pixels, and its header describes 28,000"),
        (lambda: dicom(GREY, "PALETTE COLOR"), 0, "palette is missing"),
        (lambda: dicom(GREY, PhotometricInterpretation="HSV"), 0, "retired photometric interpretation HSV"),
        (lambda: dicom(DEEP, bits=12, BitsAllocated=12), 0, "packed in 12 bits"),
        (lambda: grey([PATIENT_NAME.encode()] * 4, "1.2.3.4"), 0, r"transfer syntax is 1\.2\.3\.4"),
        (lambda: dicom(GREY, PixelDataProviderURL="elsewhere"), 0, "keeps its pixels on a server"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, make, frames, cause):
    read = []
    with pytest.raises(InputError, match=cause) as caught:
        read.extend(open_video(write(make(), tmp_path / "a.dcm")))
    assert len(read) == frames
    assert "damaged" not in caught.value.cause
    assert PATIENT_NAME not in caught.value.cause


@pytest.mark.parametrize("name", ["open tile", "padded lossless", "rle in pieces", "deflated frames", "jpeg xl", "422"])
def test_a_frame_that_breaks_off_is_never_given(tmp_path, name):
    path = write((COLOUR_FILES | GREY_FILES)[name](), tmp_path / "a.dcm")
    read = []
    with pytest.raises(InputError, match="cut short"):
        read.extend(open_video(cut(path, 0.9)))
    assert len(read) == 3


def test_a_cut_between_two_frames_is_noticed_with_no_count(tmp_path):
    path = write(without_tags(baseline(table=False), "NumberOfFrames"), tmp_path / "a.dcm")
    path.write_bytes(path.read_bytes().rpartition(b"\xfe\xff\0\xe0")[0])
    with pytest.raises(InputError, match="cut short after 3 frames"):
        list(open_video(path))


def test_a_codestream_of_huge_size_is_refused_before_it_is_decoded(tmp_path):
    stream = j2k(GREY[:1])[0]
    huge = stream[:8] + (60_000).to_bytes(4, "big") * 2 + stream[16:]
    with pytest.raises(InputError, match="60000 x 60000"):
        list(open_video(write(grey([huge], uid.JPEG2000Lossless, GREY[0]), tmp_path / "a.dcm")))


@pytest.mark.parametrize(
    ("sequence", "keyword", "values"),
    [
        ("TemporalPositionSequence", "TemporalPositionTimeOffset", [5, 5.02, 5.05, 5.1]),
        ("FrameContentSequence", "FrameAcquisitionDateTime", [f"20200101120000.{ms:03}" for ms in (0, 20, 50, 100)]),
        ("CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime", [0, 20, 50, 100]),
    ],
)
def test_times_of_an_enhanced_object(tmp_path, sequence, keyword, values):
    groups = [tags(**{sequence: [tags(**{keyword: value})]}) for value in values]
    clip = open_video(write(dicom(GREY, PerFrameFunctionalGroupsSequence=groups), tmp_path / "a.dcm"))
    assert ([frame.time_s for frame in clip], clip.rate_assumed) == ([0, 0.02, 0.05, 0.1], False)


def region(left, top, right, bottom):
    corners = zip(("MinX0", "MinY0", "MaxX1", "MaxY1"), (left, top, right, bottom), strict=True)
    return tags(RegionSpatialFormat=1, RegionDataType=1, **{f"RegionLocation{name}": at for name, at in corners})


def test_a_region_of_zeros_is_ignored(tmp_path):
    path = write(dicom(GREY, SequenceOfUltrasoundRegions=[region(0, 0, 0, 0)]), tmp_path / "a.dcm")
    assert [frame.region for frame in open_video(path)] == [None] * 4


def test_a_scan_is_black_behind_its_shutter_and_in_its_padding(tmp_path):
    pixels, expected = GREY.astype(np.uint16), GREY.copy()
    pixels[:, 60:70], expected[:, 60:70], expected[:, :40] = 65535, 0, 0
    edges = {"LeftVertical": 1, "RightVertical": 140, "UpperHorizontal": 41, "LowerHorizontal": 120}
    data = dicom(pixels, bits=16, ShutterShape="RECTANGULAR", **{f"Shutter{n}Edge": at for n, at in edges.items()})
    data.add_new("PixelPaddingValue", "US", 65535)
    np.testing.assert_array_equal(images(open_video(write(data, tmp_path / "a.dcm"))), expected)


@pytest.mark.parametrize(
    ("name", "codec", "syntax", "interval_s"),
    [
        ("a.mp4", "libx264", uid.MPEG4HP41F, 1 / 30),
        ("a.ts", "libx264", uid.MPEG4HP41F, 1 / 30),
        ("a.mpg", "mpeg2video", uid.MPEG2MPMLF, 1 / 30),
        ("a.h264", "libx264", uid.MPEG4HP41F, 0.02),  # a bare stream has no clock, so the header's counts
    ],
)
def test_video_inside_dicom(tmp_path, name, codec, syntax, interval_s):
    video = write_video(tmp_path / name, RGB[..., 0], codec, "yuv420p")
    data = colour("YBR_PARTIAL_420", [video.read_bytes()], syntax, pieces=3, table=False)
    halves = [region(0, 0, 69, 119), region(70, 0, 139, 119)]
    path = write(changed(data, FrameTime=20, PatientID="7", SequenceOfUltrasoundRegions=halves), tmp_path / "a.dcm")
    frames = list(clip := open_video(path))
    np.testing.assert_array_equal(images(frames), images(open_video(video)))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(4) * interval_s, abs=1e-3)
    assert (frames[3].region, frames[3].other_regions) == (Box(0, 0, 70, 120), (Box(70, 0, 140, 120),))
    assert (clip.patient_key, clip.rate_assumed) == ("7", False)
    with pytest.raises(InputError, match="cut short"):
        list(open_video(cut(path, 0.9)))


def test_video_with_fewer_frames_than_stated_gives_them_and_says_so(tmp_path):
    video = write_video(tmp_path / "a.ts", GREY, "libx264", "yuv420p")
    data = changed(colour("YBR_PARTIAL_420", [video.read_bytes()], uid.MPEG4HP41F, table=False), NumberOfFrames=30)
    read = []
    with pytest.raises(InputError, match="holds 4 frames, though NumberOfFrames in its header says 30"):
        read.extend(open_video(write(data, tmp_path / "a.dcm")))
    assert len(read) == 4


def test_three_subsampled_frames_are_not_taken_for_the_two_that_are_stated(tmp_path):
    data = changed(colour("YBR_FULL_422", subsampled(YBR[:3])), NumberOfFrames=2)
    assert np.abs(images(open_video(write(data, tmp_path / "a.dcm"))).astype(int) - LUMA[:3]).mean() < 1


def test_colours_give_the_grey_that_pydicom_s_conversion_gives():
    ybr = np.random.default_rng(0).integers(0, 256, (500, 500, 3), np.uint8)
    expected = to_grey(convert_color_space(ybr, "YBR_FULL", "RGB"))
    difference = np.abs(colour_to_grey(ybr, "YBR_FULL").astype(int) - expected)
    assert difference.max() <= 1
    assert difference.mean() < 0.001
