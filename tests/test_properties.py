"""Seeded properties of what users hand in: files, label tables and model folders."""

import csv
import shutil
from contextlib import suppress

import numpy as np
import pytest
import typer
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from edge_infer import InputError, open_video
from edge_infer.cli import app
from edge_infer.data import labels
from edge_infer.errors import BackendError, ModelError, UsageError
from edge_infer.model_folder import ModelFolder
from tests.support.scans import dicom, save, scan, scans, write_video

reusing_a_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
VIDEOS = {
    "avi": ("mjpeg", "yuvj420p"),
    "mp4": ("libx264", "yuv420p"),
    "mkv": ("libx264", "yuv420p"),
    "wmv": ("wmv2", "yuv420p"),
    "ts": ("libx264", "yuv420p"),
    "mpg": ("mpeg2video", "yuv420p"),
    "gif": ("gif", "gray"),
}


@reusing_a_folder
@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["png", "tiff", "bmp", "dcm", "mkv"]))
def test_a_lossless_file_of_any_size_gives_its_pixels(tmp_path, height, width, kind):
    pixels, path = np.random.default_rng(0).integers(0, 256, (height, width), np.uint8), tmp_path / f"é 心:臓.{kind}"
    if kind == "dcm":
        save(dicom(pixels), path)
    elif kind == "mkv":
        write_video(path, [pixels], "ffv1", "bgr0")
    else:
        Image.fromarray(pixels).save(path)
    np.testing.assert_allclose(next(iter(open_video(path))).image, pixels, atol=kind == "mkv")


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    root, frames = tmp_path_factory.mktemp("whole"), scans(count=8)
    files = {kind: write_video(root / f"a.{kind}", frames, *codec) for kind, codec in VIDEOS.items()}
    Image.fromarray(scan()).save(root / "a.png"), Image.fromarray(scan()).save(root / "a.jpg")
    return files | {
        "dcm": save(dicom(frames, FrameTime=33), root / "a.dcm"),
        "png": root / "a.png",
        "jpg": root / "a.jpg",
    }


@reusing_a_folder
@pytest.mark.parametrize("kind", [*VIDEOS, "dcm", "png", "jpg"])
@given(share=st.floats(0, 0.9))
def test_a_file_that_is_cut_anywhere_is_never_complete(whole_files, tmp_path, kind, share):
    content, path = whole_files[kind].read_bytes(), tmp_path / f"cut.{kind}"
    assert list(open_video(whole_files[kind]))
    length = int(share * len(content))
    # Cut exactly between two packets, a stream that states no size is a shorter stream.
    path.write_bytes(
        content[: length | 1 if kind == "ts" else length // 2048 * 2048 + 999 if kind == "mpg" else length]
    )
    with pytest.raises(InputError) as caught:
        list(open_video(path))
    assert "\n" not in str(caught.value)


@reusing_a_folder
@given(st.sampled_from([*VIDEOS, "dcm", "png", "jpg"]), st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255))))
def test_stray_bytes_raise_nothing_but_input_errors(whole_files, model, tmp_path, kind, changes):
    content, path = bytearray(whole_files[kind].read_bytes()), tmp_path / f"spoilt.{kind}"
    for share, value in changes:
        content[int(share**4 * len(content))] = value  # mostly in the headers
    path.write_bytes(content)
    with suppress(InputError):
        result = model.classify(path)
        assert result.complete or not result.accepted


@pytest.mark.parametrize(("kind", "padding"), [("ts", bytes(512)), ("gif", b"\n")])
def test_padding_is_no_cut(whole_files, tmp_path, kind, padding):
    (path := tmp_path / f"padded.{kind}").write_bytes(whole_files[kind].read_bytes() + padding)
    assert len(list(open_video(path))) == 8


words = st.text("abé心 ,;\"'=", min_size=1, max_size=6).map(lambda text: " ".join(text.split())).filter(bool)


@reusing_a_folder
@given(
    st.lists(st.tuples(words, words), min_size=1, max_size=6),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.permutations(["path", "Label", " PATIENT", "note"]),
    st.booleans(),
)
def test_a_table_reads_the_same_however_a_spreadsheet_saved_it(tmp_path, rows, delimiter, encoding, columns, untidy):
    (tmp_path / "d").mkdir(exist_ok=True)
    (tmp_path / "d" / "a.png").touch()
    with (tmp_path / "t.csv").open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([["Echo labels"]] * untidy + [columns])
        for label, patient in rows:
            cells = {"path": "d\\a.png" if untidy else "d/a.png", "Label": label, " PATIENT": patient, "note": label}
            writer.writerows([[cells[name] for name in columns]] + [[""] * 4] * untidy)
    assert [(file.label, file.patient) for file in labels.read_labels(tmp_path / "t.csv")] == rows


def test_a_table_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "t.csv").open("wb") as file:
        file.truncate(labels.MOST_TABLE_BYTES + 1)
    with pytest.raises(UsageError, match="a label table may have"):
        labels.read_labels(tmp_path / "t.csv")


@reusing_a_folder
@given(
    st.sampled_from(["manifest.json", "backbone.onnx", "head.safetensors"]), st.floats(0, 0.999), st.integers(1, 255)
)
def test_a_model_with_one_changed_byte_is_refused_or_keeps_its_shape(model_path, tmp_path, name, share, flip):
    copy = shutil.copytree(model_path, tmp_path / "copy", dirs_exist_ok=True)
    content = bytearray((copy / name).read_bytes())
    content[int(share * len(content))] ^= flip % 16 + 1 if name == "manifest.json" else flip
    (copy / name).write_bytes(content)
    with suppress(ModelError, BackendError):
        found, sound = ModelFolder.open(copy).manifest, ModelFolder.open(model_path).manifest
        assert name == "manifest.json"
        assert (found.preprocessing, len(found.classes)) == (sound.preprocessing, len(sound.classes))


def test_every_help_has_an_example():
    waiting = list(typer.main.get_command(app).commands.values())
    assert len(waiting) >= 9
    for command in waiting:
        assert "Example: edge-infer " in command.help, command.name
        waiting += getattr(command, "commands", {}).values()
