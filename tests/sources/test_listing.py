"""A folder's scans are listed once each, and whatever may be a scan is never passed over."""

import zipfile

import pytest
from PIL import Image

from edge_infer import InputError, open_video
from edge_infer.sources import expand_folders, list_scans
from tests.support.scans import cli, dicom, save, scan


def still(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scan()).save(path)
    return path


def test_interrupted_copies_and_broken_links_are_errors(tmp_path):
    (tmp_path / "IM1").touch()
    (tmp_path / "1.2.840.7").touch()
    (tmp_path / "IM2").write_bytes(bytes(5000))
    (tmp_path / "IM3").symlink_to("absent")
    (tmp_path / "share.old").symlink_to("share.old")
    (tmp_path / "notes.txt").touch()
    causes = ["is empty", "is empty", "is not a video", "is a link to something that", "is a link to something that"]
    listing = list_scans(tmp_path)
    assert [path.name for path in listing.scans] == ["1.2.840.7", "IM1", "IM2", "IM3", "share.old"]
    for path, cause in zip(listing.scans, causes, strict=True):
        with pytest.raises(InputError, match=cause):
            open_video(path)


def test_a_scan_is_listed_once_and_by_its_own_path(tmp_path):
    own, outside = still(tmp_path / "in/m/a.png"), still(tmp_path / "elsewhere/b.png")
    hidden = still(tmp_path / "in/.store/c.png")
    links = {"a": own.parent, "z": own.parent, "a.png": own, "o1": outside.parent, "o2": outside.parent}
    for name, target in (links | {"shown": hidden.parent}).items():
        (tmp_path / "in" / name).symlink_to(target)
    expected = [own, tmp_path / "in/o1/b.png", tmp_path / "in/shown/c.png"]
    assert expand_folders([tmp_path / "in"])[0] == expected
    assert expand_folders([tmp_path / "in", tmp_path / "in/z", tmp_path / "elsewhere", own])[0] == expected


def test_a_link_that_the_user_names_is_kept(tmp_path):
    own, link = still(tmp_path / "a.png"), tmp_path / "b.png"
    link.symlink_to(own)
    assert expand_folders([own, link])[0] == [own, link]
    assert expand_folders([tmp_path, link])[0] == [link]


def test_what_is_passed_over_has_a_name_and_a_cause(tmp_path):
    own = still(tmp_path / "a.png")
    still(tmp_path / ".trash/b.png")
    (tmp_path / "again.png").symlink_to(own)
    (tmp_path / "report.pdf").write_bytes(b"%PDF-1.4")
    (tmp_path / "frames.raw").write_bytes(b"\x08\0 as DICOM starts")
    with zipfile.ZipFile(tmp_path / "letter.docx", "w") as letter:
        letter.write(own, "logo.png")
    scans, others = expand_folders([tmp_path])
    assert scans == [own]
    assert {path.name: cause.partition(",")[0] for path, cause in others} == {
        ".trash": "is hidden",
        "again.png": "is scored under another name",
        "report.pdf": "is a PDF",
        "frames.raw": "is not a video",
        "letter.docx": "is not a video",
    }


def test_run_names_what_it_passed_over(tmp_path):
    still(tmp_path / "a.png")
    (tmp_path / "notes.txt").write_text("words")
    save(dicom(scan(), Modality="CT"), tmp_path / "IM1")
    (tmp_path / "IM2").touch()
    lines = cli("run", "--video", tmp_path, "--list-passed-over", status=1).stderr.splitlines()
    assert lines[-2:] == [
        f"  {tmp_path / 'notes.txt'}: is not a video, image or DICOM file",
        f"  {tmp_path / 'IM1'}: is no ultrasound",
    ]
