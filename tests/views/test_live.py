"""Cameras, streams and files that play at their own pace. Tests wait for events, and time nothing."""

import json
import signal
import subprocess
import threading
import time
from contextlib import closing
from itertools import islice

import av
import cv2
import numpy as np
import pytest

from edge_infer import Camera, Frame, InputError, open_video
from edge_infer.errors import UsageError
from edge_infer.sources.feed import Feed
from edge_infer.system import atomic
from edge_infer.views.live import follow
from tests.support.scans import cli, command, cut, scan, scans, write_video
from tests.support.streams import StreamServer

BEAT = scans(count=8)


def beating(index):
    return BEAT[index % len(BEAT)]


def until(results, wanted):
    """The results up to the first that is `wanted`."""
    seen = []
    for result in islice(results, 3000):
        seen.append(result)
        if wanted(result):
            return seen
    raise AssertionError(f"it never came; the last was {seen[-1:]}")


@pytest.mark.parametrize(
    "settings",
    [
        {"pix_fmt": "uyvy422"},
        {"pix_fmt": "nv12"},
        {"container": "mpegts", "codec": "libx264", "pix_fmt": "yuv420p"},
        {"container": "mpjpeg", "codec": "mjpeg", "pix_fmt": "yuvj420p"},
    ],
)
def test_a_grabbers_formats_give_the_view(model, settings):
    with StreamServer(beating, **settings) as server, closing(model.watch(Camera(server.url), stall_s=5)) as results:
        assert until(results, lambda result: result.accepted)[-1].view == "four"


def test_a_slow_reader_gets_the_newest_frame_and_every_drop_is_counted(model):
    feed = Feed()
    steps = follow(model, feed, "probe", 60)
    for burst in (range(1), range(1, 8), range(8, 10)):
        for index in burst:
            feed.put(Frame(scan(), index, index / 60))
        result = next(steps).result
        assert (result.frame, result.dropped, result.source) == (burst[-1], len(burst) - 1, "probe")
        assert result.age_ms >= result.latency_ms


def test_a_lost_source_withdraws_the_view_and_a_restarted_one_is_followed(model, caplog):
    caplog.set_level("INFO", "edge_infer")
    with StreamServer(beating) as first:
        results = model.watch(Camera(first.url), stall_s=30)
        seen = until(results, lambda result: result.accepted)
    seen += until(results, lambda result: result.reason == "no_signal")
    assert (seen[-1].view, seen[-1].accepted) == (None, False)
    larger = [cv2.resize(picture, (280, 240)) for picture in scans("two", 4)]
    with StreamServer(lambda index: larger[index % 4], port=first.port), closing(results):
        after = until(results, lambda result: result.accepted)
    assert {result.view for result in after} <= {"two", None}, "nothing of the last connection may linger"
    decided = [result for result in seen + after if result.reason != "no_signal"]
    assert sum(1 + result.dropped for result in decided) == decided[-1].frame + 1
    assert ["lost" in caplog.messages[0], "is back" in caplog.messages[1]] == [True, True]


def test_a_source_that_stalls_with_its_connection_open_withdraws_the_view(model):
    with StreamServer(beating) as server, closing(model.watch(Camera(server.url), stall_s=0.2)) as results:
        until(results, lambda result: result.accepted)
        server.paused.set()
        until(results, lambda result: result.reason == "no_signal")
        server.paused.clear()
        until(results, lambda result: result.accepted)


def test_a_frame_that_has_waited_too_long_is_never_accepted(model):
    feed = Feed()
    steps = follow(model, feed, None, 5)
    feed.put(Frame(scan(), 0, 0.0))
    assert next(steps).result.accepted
    feed.put(Frame(scan(), 1, 0.1), time.monotonic() - 6)
    feed.interrupt()
    assert next(steps).result.reason == "no_signal"
    feed.put(Frame(scan(), 2, 7.0))
    assert next(steps).result.dropped == 1


def test_a_picture_that_the_crop_does_not_fit_is_a_lost_source(model):
    with StreamServer(beating) as first:
        results = model.watch(Camera(first.url, crop=(0, 0, 140, 120)), stall_s=30)
        until(results, lambda result: result.accepted)
    with StreamServer(lambda _: scan()[:60], port=first.port) as small:
        while len(small.sent_s) < 20:
            time.sleep(0.05)
    with StreamServer(beating, port=first.port), closing(results):
        until(results, lambda result: result.reason == "no_signal")
        until(results, lambda result: result.accepted)


def test_a_frozen_scan_is_flagged_under_noise_and_a_beating_one_is_not(model):
    feed, rng, flags = Feed(), np.random.default_rng(0), []
    steps = follow(model, feed, None, 60)
    for index in range(40):
        picture = cv2.resize(beating(index if index < 20 else 0), (560, 480))
        noisy = (picture + rng.normal(0, 1.5, picture.shape)).clip(0, 255).astype(np.uint8)
        feed.put(Frame(noisy, index, index / 10))
        flags.append(next(steps).result.frozen)
    assert flags == [False] * 30 + [True] * 10


def test_a_device_is_asked_for_its_settings_and_its_fields_are_parted(model, monkeypatch):
    """FFmpeg's test source stands in for the device: its even rows are bright, and its odd rows dark."""
    asked, real, feed, stop = [], av.open, Feed(), threading.Event()
    source = "color=s=64x48,format=gray,geq=lum='200*(1-mod(Y,2))',setfield=tff,trim=end_frame=1"

    def open_device(address, _, kind, options, **others):
        asked.append((address, kind, options))
        return real(source, "r", "lavfi", **others)

    monkeypatch.setattr(av, "open", open_device)
    monkeypatch.setattr(feed, "interrupt", stop.set)
    Camera(2, size=(1920, 1080), fps=60, pixel_format="uyvy422").fill(feed, stop)
    assert asked[0][:2] == ("/dev/video2", "v4l2")
    assert asked[0][2].items() >= {"video_size": "1920x1080", "framerate": "60", "input_format": "uyvy422"}.items()
    assert feed.take(60, 0).frame.image.min() > 150


def test_wrong_sources(model, tmp_path):
    with pytest.raises(InputError, match="gives no picture"):
        next(model.watch(Camera(str(tmp_path / "video9"))))
    for source, cause in (
        (__file__, "--realtime"),
        ("file:///etc/hosts", "must start with"),
        ("me:pw@cart/x", "scheme"),
    ):
        with pytest.raises(UsageError, match=cause):
            Camera(source)


def test_no_password_or_key_reaches_any_output(tmp_path, model_path):
    with StreamServer(beating) as server:
        pass
    url = f"rtsp://user:hunter2@127.0.0.1:{server.port}/secret?key=secret"
    done = cli("run", "--camera", url, "--model", model_path, "--json", "--report", tmp_path / "r.html", status=1)
    assert json.loads(done.stdout)["source"] == f"rtsp://127.0.0.1:{server.port}"
    everything = done.stdout + done.stderr + (tmp_path / "r.html").read_text()
    assert not [word for word in ("hunter", "secret", "user:") if word in everything]


def test_a_password_in_an_odd_place_is_never_shown():
    for url in (
        "http://cart/v?user=a@b.org&password=hunter2",
        "rtsp://me:hunter/2@cart/live",
        "rtsp://me:hunter2@cart",
    ):
        assert "hunter" not in Camera(url).name
    assert "hunter" not in cli("run", "--video", "rtsp://me:hunter2@127.0.0.1:9/live", status=2).stderr


def test_ctrl_c_ends_a_cameras_run_with_everything_written(model_path, tmp_path):
    outputs = ["--output", tmp_path / "rows.csv", "--overlay", tmp_path / "o.mp4", "--report", tmp_path / "r.html"]
    with StreamServer(beating) as server:
        line = command("run", "--camera", server.url, "--model", model_path, "--json", *outputs)
        with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            rows = [json.loads(process.stdout.readline()) for _ in range(20)]
            process.send_signal(signal.SIGINT)
            notices = process.communicate()[1]
    assert (process.returncode, "dropped. Frame age: median" in notices) == (0, True), notices
    assert {"age_ms", "dropped", "frozen"} <= rows[0].keys()
    assert "age_ms" in (tmp_path / "rows.csv").read_text().splitlines()[0]
    assert len(list(open_video(tmp_path / "o.mp4"))) >= 19
    assert "<svg" in (tmp_path / "r.html").read_text()


def test_realtime_plays_files_and_a_cut_one_ends_with_no_view(model_path, tmp_path):
    whole, broken = (write_video(tmp_path / name, scans(count=12)) for name in ("whole.avi", "cut.avi"))
    done = cli("run", whole, cut(broken), "--realtime", "--model", model_path, "--output", "-", status=1)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    assert [row for row in rows if row["source"] == str(whole)][-1]["frame"] == 11
    assert (rows[-2]["reason"], "cut short" in rows[-1]["error"]) == ("no_signal", True)


def test_a_duration_ends_a_run_whose_source_has_gone(model_path):
    with StreamServer(beating, frames=30) as server:
        assert "four" in cli("run", "--camera", server.url, "--model", model_path, "--duration", 3).stdout


def test_a_live_run_neither_shares_its_report_nor_empties_an_earlier_one(model_path, tmp_path):
    report = tmp_path / "report.html"
    report.write_text("earlier")
    run = ["run", "--realtime", "--model", model_path, "--report", report]
    assert "Wrote" not in cli(*run, tmp_path / "absent.avi", status=1).stderr
    with atomic.claim(report):
        assert "another run" in cli(*run, write_video(tmp_path / "a.avi", scans()), status=2).stderr
    assert report.read_text() == "earlier"
