"""NIfTI, MetaImage, and scans inside ZIP and gzip."""

import gzip
import sys
import tarfile
import zipfile
import zlib

import nibabel
import numpy as np
import pytest
from PIL import Image

from edge_infer import InputError, open_video
from edge_infer.sources.films import read_film
from tests.support.dicom_files import images
from tests.support.scans import PATIENT_NAME, count_frames_traced, cut, dicom, save, scans, write_video

GREY = np.stack(scans(count=4))
GREY[0, 60, 70] = 255
GREY[3] //= 4  # a dark frame must stay dark
DEEP = np.rint(GREY / 255 * 4095)


def nifti(path, frames, kind=nibabel.Nifti1Image):
    kind(frames.T, np.eye(4)).to_filename(path)
    return path


def meta_image(path, content=b"", size="140 120 4", kind="MET_UCHAR", data_file="LOCAL", **more):
    tags = {"NDims": len(size.split()), "DimSize": size, "ElementType": kind, **more, "ElementDataFile": data_file}
    path.write_bytes("".join(f"{name} = {value}\r\n" for name, value in tags.items()).encode() + content)
    return path


@pytest.mark.parametrize(
    ("name", "frames", "kind"),
    [
        ("a.nii", GREY, nibabel.Nifti1Image),
        ("a.nii.gz", GREY.astype("f4"), nibabel.Nifti1Image),
        ("a.nii.gz", (GREY / 255).astype("f4"), nibabel.Nifti2Image),
        ("a.nii", DEEP.astype("i2")[:, None], nibabel.Nifti1Image),
        ("a.nii", np.stack([GREY] * 3, -1).view([(name, "u1") for name in "RGB"])[..., 0], nibabel.Nifti1Image),
    ],
)
def test_nifti(tmp_path, name, frames, kind):
    clip = open_video(nifti(tmp_path / name, frames, kind))
    np.testing.assert_array_equal(images(clip), GREY)
    np.testing.assert_array_equal(images(clip.frames([3])), GREY[3:])
    assert clip.rate_assumed


def test_nifti_times_come_from_its_fourth_axis(tmp_path):
    image = nibabel.Nifti1Image(GREY[:, None].T, np.eye(4))
    image.header.set_zooms((1, 1, 1, 20))
    image.header.set_xyzt_units("mm", "msec")
    image.to_filename(tmp_path / "a.nii")
    assert [frame.time_s for frame in open_video(tmp_path / "a.nii")] == [0, 0.02, 0.04, 0.06]


def test_nifti_without_nibabel_names_the_extra(tmp_path, monkeypatch):
    path = nifti(tmp_path / "a.nii", GREY)
    monkeypatch.delitem(sys.modules, "edge_infer.sources.nifti", raising=False)
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(InputError, match=r"pip install '\.\[nifti\]'"):
        open_video(path)


@pytest.mark.parametrize(
    ("content", "tags"),
    [
        (GREY.tobytes(), {}),
        (zlib.compress(GREY.tobytes()), {"CompressedData": True}),
        (DEEP.astype(">u2").tobytes(), {"kind": "MET_USHORT", "BinaryDataByteOrderMSB": True}),
        (GREY.repeat(3).tobytes(), {"ElementNumberOfChannels": 3}),
        (b"preamble" + GREY.tobytes(), {"HeaderSize": -1}),
    ],
    ids=["plain", "compressed", "big endian", "colour", "at the end"],
)
def test_meta_image(tmp_path, content, tags):
    (tmp_path / "a.raw").write_bytes(content)
    apart = meta_image(tmp_path / "a.mhd", data_file="a.raw", **tags)
    for path in (meta_image(tmp_path / "a.mha", content, **tags), apart):
        np.testing.assert_array_equal(images(open_video(path)), GREY)
        np.testing.assert_array_equal(images(open_video(path).frames([2])), GREY[2:3])


@pytest.mark.parametrize("data_file", ["f%02d.raw 1 4 1", "LIST\nf01.raw\nf02.raw\nf03.raw\nf04.raw"])
def test_meta_image_with_a_file_and_a_stamp_for_each_frame(tmp_path, data_file):
    for number, frame in enumerate(GREY, 1):
        frame.tofile(tmp_path / f"f{number:02}.raw")
    stamps = {f"Seq_Frame{index:04}_Timestamp": 7 + index / 20 for index in range(4)}
    clip = open_video(meta_image(tmp_path / "a.mhd", data_file=data_file, **stamps))
    np.testing.assert_array_equal(images(clip), GREY)
    assert [frame.time_s for frame in clip] == [0, 0.05, 0.1, 0.15]


@pytest.mark.parametrize("name", ["../{}", "{root}/{}", "link.raw", "LIST\n../{}", "../{}%d 1 4 1"])
def test_meta_image_reads_nothing_outside_its_folder(tmp_path, name):
    (tmp_path / "in").mkdir()
    for outside in (PATIENT_NAME, f"{PATIENT_NAME}1"):
        GREY.tofile(tmp_path / outside)
    (tmp_path / "in" / "link.raw").symlink_to(tmp_path / PATIENT_NAME)
    path = meta_image(tmp_path / "in" / "a.mhd", data_file=name.format(PATIENT_NAME, root=tmp_path))
    with pytest.raises(InputError, match="outside its own folder") as caught:
        next(iter(open_video(path)))
    assert PATIENT_NAME not in str(caught.value)


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        ({"size": "60000 60000 4"}, "the limit is"),
        ({"size": "140 120 2 2"}, "shape 140 x 120 x 2 x 2"),
        ({"data_file": "absent.raw"}, "data file is missing"),
    ],
)
def test_stacks_that_are_refused(tmp_path, tags, cause):
    with pytest.raises(InputError, match=cause):
        list(open_video(meta_image(tmp_path / "a.mha", **tags)))


def test_a_stack_that_is_cut_short_keeps_its_good_frames(tmp_path):
    floats = GREY.astype("f4")
    packed = meta_image(tmp_path / "a.mha", zlib.compress(GREY.tobytes()), CompressedData=True)
    for path in (nifti(tmp_path / "a.nii", floats), nifti(tmp_path / "a.nii.gz", floats), packed):
        read = []
        with pytest.raises(InputError, match="cut short"):
            read.extend(open_video(cut(path, 0.95)))
        np.testing.assert_array_equal(images(read), GREY[:3])


def zipped(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_long_compressed_clips_are_never_held_whole(tmp_path):
    long = np.tile(GREY[:1] // 128, (600, 1, 1))
    for path in (
        nifti(tmp_path / "a.nii.gz", long),
        meta_image(tmp_path / "a.mha", zlib.compress(long.tobytes()), "140 120 600", CompressedData=True),
        zipped(tmp_path / "a.zip", {"IM1": save(dicom(long), tmp_path / "a.dcm").read_bytes()}),
    ):
        count, peak = count_frames_traced(path)
        assert count == 600
        assert peak < long.nbytes / 10, path.name


@pytest.mark.parametrize("name", ["IM1", "a.mp4", "a.mkv", "a.png", "a.nii.gz"])
def test_a_packed_scan_reads_as_the_scan(tmp_path, name):
    makers = {
        "IM1": lambda path: save(dicom(GREY), path),
        "a.png": Image.fromarray(GREY[0]).save,
        "a.nii.gz": lambda path: nifti(path, GREY),
    }
    makers.get(name, lambda path: write_video(path, GREY, "libx264", "yuv420p"))(tmp_path / name)
    content = (tmp_path / name).read_bytes()
    members = {f"study/{name}": content, "DICOMDIR": content, f"__MACOSX/._{name}": b"x", "notes.txt": b"words"}
    paths = [
        zipped(tmp_path / f"{method}.zip", members, method) for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    ]
    if not name.endswith(".gz"):
        paths.append(tmp_path / f"{name}.gz")
        paths[-1].write_bytes(gzip.compress(content))
    for path in paths:
        np.testing.assert_array_equal(images(open_video(path)), images(open_video(tmp_path / name)))


def test_films_are_read_from_stacks_and_archives(tmp_path):
    plain = save(dicom(DEEP[0].astype("u2"), bits=12, Modality="DX", PatientID="7"), tmp_path / "a.dcm")
    packed = zipped(tmp_path / "a.zip", {"IM1": plain.read_bytes()})
    stack = meta_image(tmp_path / "a.mha", DEEP[0].astype("<f4").tobytes(), "140 120", "MET_FLOAT")
    for path in (packed, stack, nifti(tmp_path / "a.nii.gz", DEEP[0].astype("i2"))):
        np.testing.assert_array_equal(read_film(path).image, read_film(plain).image)
    assert read_film(packed).patient_key == "7"


def test_archives_that_are_refused_name_the_cause_and_no_member(tmp_path):
    scan = save(dicom(GREY), tmp_path / "a.dcm").read_bytes()
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "a.dcm", PATIENT_NAME)
    spoilt = zipped(tmp_path / "spoilt.zip", {PATIENT_NAME: scan}, zipfile.ZIP_STORED)
    spoilt.write_bytes(spoilt.read_bytes().replace(scan[-9000:], bytes(9000)))
    misnamed = zipped(tmp_path / "misnamed.zip", {f"é{PATIENT_NAME}": scan})
    misnamed.write_bytes(misnamed.read_bytes().replace("é".encode(), b"\xff\xff"))
    for path, cause in {
        misnamed: "damaged",
        zipped(tmp_path / "two.zip", {f"{PATIENT_NAME}/1": scan, f"{PATIENT_NAME}/2": scan}): "several scans; unpack",
        zipped(tmp_path / "none.zip", {f"{PATIENT_NAME}.txt": b"words"}): "no scan",
        tmp_path / "a.tar.gz": "TAR archive; unpack",
        spoilt: "damaged",
    }.items():
        with pytest.raises(InputError, match=cause) as caught:
            list(open_video(path))
        assert PATIENT_NAME not in str(caught.value)
