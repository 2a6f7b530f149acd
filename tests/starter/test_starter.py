import runpy
import sys
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from pydicom.examples import get_path

from benchmarks import screens
from edge_infer import ViewClassifier, open_video, starter
from edge_infer.preprocess import prepare
from edge_infer.training.views.simulation.hearts import read_hearts
from edge_infer.training.views.simulation.simulator import draw_view
from tests.support.scans import cli, write_video

CINE = get_path("ybr_color")


@pytest.fixture(scope="module")
def classifier():
    with ViewClassifier.load() as loaded:
        yield loaded


def test_demo(tmp_path):
    done = cli("demo", cwd=tmp_path)
    assert [line.split(": ")[1].split()[0] for line in done.stdout.splitlines()] == ["A4C", "unknown", "unknown"]
    assert "Research starter model that knows nine views" in done.stderr
    assert len(list(open_video(tmp_path / "edge-infer-demo.mp4"))) == 34


def test_size_and_terms(classifier):
    assert sum(path.stat().st_size for path in starter.VIEWS.iterdir()) <= 12e6
    assert classifier.classes == ("A2C", "A3C", "A4C", "A5C", "IVC", "PLAX", "PSAX", "PSAX_AV", "SUBCOSTAL")
    assert "CC BY-NC-SA" in classifier.manifest.licence


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"), [("a.avi", "mjpeg", "yuvj420p"), ("a.mp4", "libx264", "yuv420p")]
)
def test_cine_saved_as_video_gives_the_same_view(classifier, tmp_path, name, codec, pix_fmt):
    path = write_video(tmp_path / name, [frame.image for frame in open_video(CINE)], codec, pix_fmt)
    assert classifier.classify(path).view == "A4C"


def test_test_patterns_are_rejected_at_once(classifier):
    down, across = np.mgrid[:240, :320]
    words = cv2.putText(np.zeros((240, 320), np.uint8), "NO SIGNAL", (60, 120), cv2.FONT_HERSHEY_SIMPLEX, 1, 255, 2)
    patterns = {
        "bars": 235 - across // 40 * 30,
        "ramp": across * 0.79,
        "chequers": (down // 30 + across // 30) % 2 * 255,
        "noise": np.random.default_rng(0).integers(0, 256, (240, 320)),
        "words": words,
    }
    heart = [frame.image for frame in open_video(CINE)]
    for name, pattern in patterns.items():
        *_, before, after = classifier.stream([*heart, pattern.astype(np.uint8)])
        assert (before.view, after.view) == ("A4C", None), name


@pytest.mark.parametrize("display", [screens.m_mode, screens.spectral_doppler])
def test_a_trace_under_a_small_scan_is_no_view(classifier, display):
    rng = np.random.default_rng(0)
    scans = [prepare(frame.image, 224, frame.region).pixels for frame in open_video(CINE)][::5]
    assert not any(classifier.predict(display(scan, rng)).accepted for scan in scans)


@pytest.mark.parametrize("view", ["A3C", "PLAX", "PSAX"])
def test_views_of_a_heart_that_it_never_saw(classifier, hearts, view):
    heart, rng = read_hearts(hearts)[0], np.random.default_rng(0)
    nearest = Counter(classifier.predict(draw_view(heart, view, rng)).best_view for _ in range(20))
    assert nearest[view] > 10


def test_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["watch_views.py", str(CINE)])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "watch_views.py"), run_name="__main__")
    assert "A4C" in capsys.readouterr().out
