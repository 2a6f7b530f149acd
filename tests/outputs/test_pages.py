"""The report and the preview, as text and in a real browser."""

import base64
import re
import shutil
import urllib.error
import urllib.request
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edge_infer import Frame
from edge_infer.outputs.clip_report import ClipSection
from edge_infer.outputs.picture import Painter
from edge_infer.outputs.preview import Preview
from edge_infer.views.results import LiveResult
from edge_infer.views.steps import LiveStep
from tests.support.films import write_films
from tests.support.scans import cli, on_screen, scan, scans, write_video

HOSTILE = "<img src=x onerror=alert(1)>"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--no-proxy-server"])


@pytest.fixture
def tab(browser):
    tab, faults = browser.new_page(), []
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("pageerror", faults.append)
    yield tab
    tab.close()
    assert not faults


@pytest.fixture(scope="module")
def clip_page(model_path, tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    frames = [on_screen(picture) for shape in ("four", "other", "two") for picture in scans(shape, 20)]
    (root / "empty.avi").touch()
    inputs = write_video(root / f"{HOSTILE}.avi", frames), root / "empty.avi"
    cli("run", *inputs, "--model", model_path, "--report", root / "report.html", status=1)
    return root / "report.html"


def test_a_reports_pictures_show_the_scan_alone(clip_page):
    pictures = re.findall('base64,([^"]+)', clip_page.read_text())
    assert len(pictures) >= 3
    for packed in pictures:
        picture = cv2.imdecode(np.frombuffer(base64.b64decode(packed), np.uint8), cv2.IMREAD_GRAYSCALE)
        assert picture[:40, :30].max() < 30 < picture.max(), "the name is written in that corner"


def test_a_shift_of_flickering_views_makes_a_small_section(model):
    section, result, frame = ClipSection(model.classes), model.predict(scan()), Frame(scan(), 0, 0.0)
    for index in range(30_000):
        section.add(LiveStep(replace(result, time_s=index / 32, view=model.classes[index // 8 % 2]), frame, 0))
    assert len(html := section.html()) < 200_000
    assert "longest 12 of 3750 segments" in html


def test_the_clip_report_in_a_browser(tab, clip_page):
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(clip_page.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [clip_page.as_uri()]
    assert HOSTILE in tab.inner_text("td a")
    assert "is empty" in tab.inner_text("tbody")
    assert {"four", "two", "unknown", "threshold"} <= set(tab.locator("svg text").all_text_contents())
    assert all(tab.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth > 100)"))


def test_the_xray_table_sorts_in_a_browser(tab, xray_path, tmp_path):
    for finding in ("clear", "fluid"):
        write_films(tmp_path / finding, finding, range(300, 304))
    cli("run", "--images", tmp_path, "--model", xray_path, "--report", report := tmp_path / "report.html")
    tab.goto(report.as_uri())
    assert tab.locator("td img").count() == 8
    for descending in (False, True):
        tab.click("th:text-is('score')")
        scores = [float(text) for text in tab.locator("td:nth-child(5)").all_inner_texts()]
        assert scores == sorted(scores, reverse=descending)
    assert len(set(scores)) > 1


def test_the_preview_listens_on_loopback_and_wants_its_key():
    with closing(Preview(0)) as preview:
        assert preview._server.server_address[0] == "127.0.0.1"
        assert DIRECT.open(f"{preview.url}picture").status == 204
        with pytest.raises(urllib.error.HTTPError, match="404"):
            DIRECT.open(f"http://127.0.0.1:{preview.port}/guess/picture")


def test_the_preview_shows_the_scan_and_takes_it_down_when_the_run_ends(tab, model):
    with closing(Preview(0)) as preview:
        tab.goto(preview.url)
        tab.wait_for_selector("text=Waiting for the first frame.")
        preview.show(model.predict(scan()), Frame(scan(), 0, 0.0))
        tab.wait_for_selector("img")
        tab.wait_for_function("() => document.querySelector('img').naturalWidth === 640")
    tab.wait_for_selector("text=Not connected.")
    assert not tab.is_visible("img")


def test_the_preview_withdraws_the_view_while_the_run_is_held_up(model, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        Painter, "draw", lambda _, result, frame: drawn.append((result.word, frame)) or np.dstack([scan()] * 3)
    )
    result, frame = LiveResult(**vars(model.predict(scan()))), Frame(scan(), 0, 0.0)
    for stall_s in (60, 1e-6):
        with closing(Preview(0, stall_s=stall_s)) as preview:
            preview.show(result, frame)
            DIRECT.open(f"{preview.url}picture").close()
    assert drawn == [("four", frame), ("no signal", None)]
