import csv
import json
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageDraw

from edge_infer import open_video
from edge_infer.outputs.overlay import OverlayWriter
from tests.support.scans import PATIENT_NAME, cli, command, cut, dicom, on_screen, save, scan, scans, write_video

CLIP_FIELDS = {"source", "frames", "complete", "view", "best_view", "accepted", "score", "threshold", "segments"}
FRAME_FIELDS = {"source", "frame", "time_s", "view", "best_view", "accepted", "confidence", "score", "latency_ms"}


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "clip.avi", scans(count=12))


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("long") / "long.avi", [scan()] * 3000)


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_json_rows_and_overlay(model_path, clip, tmp_path):
    Image.fromarray(scan("two")).save(still := tmp_path / "still.png")
    outputs = ["--output", tmp_path / "rows.jsonl", "--overlay", tmp_path / "overlay.mp4"]
    first, second = records(cli("run", "--model", model_path, "--video", clip, still, "--json", *outputs).stdout)
    assert first.keys() >= CLIP_FIELDS
    assert (first["view"], first["frames"], first["backend"], second["view"]) == ("four", 12, "onnxruntime", "two")
    rows = records((tmp_path / "rows.jsonl").read_text())
    assert rows[0].keys() >= FRAME_FIELDS
    assert [row["frame"] for row in rows] == [*range(12), 0]
    assert list(open_video(tmp_path / "overlay.mp4"))[-1].time_s == pytest.approx(12 / 30 + 1.5, abs=0.01)


def test_bad_inputs_do_not_stop_the_batch(model_path, clip, tmp_path):
    cut(shutil.copy(clip, tmp_path / "a cut.avi"))
    (tmp_path / "b empty.mp4").touch()
    (tmp_path / "notes.txt").write_text("words")
    save(dicom(scan(), Modality="CT"), tmp_path / "ct.dcm")
    done = cli("run", "--model", model_path, "--video", tmp_path, "gone.avi", "--json", status=1)
    broken, empty, whole, gone = records(done.stdout)
    assert (broken["complete"], broken["accepted"], whole["accepted"]) == (False, False, True)
    assert (empty["error"], gone) == ("is empty", {"source": "gone.avi", "error": "does not exist"})
    assert done.stderr.count("error: ") == 3
    assert "Passed over 2 files" in done.stderr
    assert PATIENT_NAME not in done.stdout + done.stderr


def test_names_stay_text(model_path, clip, tmp_path):
    name = clip.rename(tmp_path / "=1+1,\x1b[31m[red].avi").name
    done = cli("run", "--model", model_path, "--video", name, "--output", "rows.csv", cwd=tmp_path)
    assert done.stdout.startswith(r"=1+1,\x1b[31m[red].avi: four (")
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert (len(rows), rows[0]["source"], rows[0]["accepted"]) == (12, f"'{name}", "true")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "nowhere"], "nowhere: does not exist"),
        (["--backend", "quantum"], "no backend 'quantum'"),
        (["--output", "kept.csv", "--overlay", "a.gif"], "must end in .mp4"),
        (["--overlay", "clip.mp4"], "is one of the inputs"),
        (["--output", "kept.csv/rows.csv"], "kept.csv"),
    ],
)
def test_wrong_call_loses_nothing(tmp_path, arguments, cause):
    content = write_video(tmp_path / "clip.mp4", scans(count=2)).read_bytes()
    (tmp_path / "kept.csv").write_text("earlier results")
    assert cause in cli("run", "--video", "clip.mp4", *arguments, status=2, cwd=tmp_path).stderr
    assert (tmp_path / "clip.mp4").read_bytes() == content
    assert (tmp_path / "kept.csv").read_text() == "earlier results"


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, "closed pipe"])
def test_stopping_keeps_whole_rows_and_a_playable_overlay(model_path, long_clip, tmp_path, stop):
    outputs = ["--output", "-", "--overlay", tmp_path / "overlay.mp4"]
    with subprocess.Popen(
        command("run", "--model", model_path, "--video", long_clip, *outputs),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    ) as process:
        assert [json.loads(process.stdout.readline())["frame"] for _ in range(5)] == list(range(5))
        if stop == "closed pipe":
            process.stdout.close()
        else:
            process.send_signal(stop)
            assert len(records(process.stdout.read())) < 2900
        assert "Traceback" not in process.stderr.read()
    assert process.returncode != 0
    assert len(list(open_video(tmp_path / "overlay.mp4"))) >= 4


def test_full_disk_keeps_whole_rows(model_path, long_clip, tmp_path):
    done = cli(
        *("run", "--model", model_path, "--video", long_clip, "--output", tmp_path / "rows.jsonl"),
        status=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
    )
    assert "rows.jsonl" in done.stderr
    assert len(records((tmp_path / "rows.jsonl").read_text())) > 100


def test_overlay_shows_nothing_from_around_the_scan(model, tmp_path):
    Image.fromarray(on_screen(scan())).save(tmp_path / "screen.png")
    overlay = OverlayWriter(tmp_path / "overlay.mp4")
    model.classify(tmp_path / "screen.png", overlay.write)
    overlay.close()
    picture = next(iter(open_video(tmp_path / "overlay.mp4"))).image
    assert np.mean(picture[300:400, 200:440] > 20) > 0.5
    assert picture[80:170, :220].max() < 20, "the name in the corner of the scan's box"


def test_overlay_hides_a_patient_form(tmp_path):
    form = Image.new("L", (640, 480))
    ImageDraw.Draw(form).rectangle((150, 120, 500, 360), 240)
    ImageDraw.Draw(form).text((170, 150), PATIENT_NAME, 0, font_size=30)
    form.save(tmp_path / "form.png")
    cli("run", "--video", "form.png", "--overlay", "overlay.mp4", cwd=tmp_path)
    assert np.mean(next(iter(open_video(tmp_path / "overlay.mp4"))).image[80:540] > 100) < 0.01


def test_run_with_no_frame_leaves_an_earlier_overlay(tmp_path):
    (tmp_path / "overlay.mp4").write_text("earlier")
    cli("run", "--video", "typo.avi", "--overlay", "overlay.mp4", status=1, cwd=tmp_path)
    assert (tmp_path / "overlay.mp4").read_text() == "earlier"
