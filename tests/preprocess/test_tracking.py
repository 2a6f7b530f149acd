import json

import cv2
import numpy as np
import pytest
from PIL import Image

from edge_infer import Frame, InputError, open_video
from edge_infer.errors import UsageError
from edge_infer.preprocess import find_scan_area, locate_scan, prepare, tracking
from edge_infer.sources import Box
from tests.support.scans import cli, on_screen, scan, scans


def at(picture, left, top, width, height):
    screen = np.zeros((480, 640), np.uint8)
    screen[top : top + height, left : left + width] = cv2.resize(picture, (width, height))
    return screen


def track(screens):
    tracker = tracking.AreaTracker()
    return [tracker.update(Frame(screen, index, index / 30)).box for index, screen in enumerate(screens)]


def test_area_is_found_on_the_first_frame_and_then_held_with_few_searches(monkeypatch):
    screens, searches = [on_screen(picture) for picture in scans(count=100)], []
    for screen in screens[1::2]:
        screen[:, 500:560] = 0  # an edge of the sector that flickers
    monkeypatch.setattr(tracking, "locate_scan", lambda frame: searches.append(1) or locate_scan(frame))
    assert set(track(screens)) == {find_scan_area(screens[0]).box}
    assert len({find_scan_area(screen).box for screen in screens}) > 1
    assert len(searches) <= 6


@pytest.mark.parametrize(
    ("after", "within"),
    [((20, 60, 280, 260), 0), ((60, 20, 560, 440), 0), ((150, 80, 440, 390), 20), ((175, 80, 350, 325), 65)],
)
def test_a_change_of_layout_or_depth_is_followed(after, within):
    boxes = track([at(p, 150, 80, 400, 360) for p in scans(count=30)] + [at(p, *after) for p in scans(count=90)])
    np.testing.assert_allclose(boxes[30 + within], Box.from_crop(after), atol=22)
    assert len(set(boxes)) == 2


def test_a_scan_that_appears_or_a_frame_of_another_size_is_searched_at_once():
    boxes = track([np.zeros((480, 640), np.uint8), on_screen(scan() // 4), scan()])
    assert boxes[1:] == [find_scan_area(on_screen(scan() // 4)).box, find_scan_area(scan()).box]


def test_lettering_in_the_corners_of_the_box_is_blacked_out():
    assert on_screen(scan())[85:150, 155:200].max() == 255
    assert not prepare(on_screen(scan()), 96).pixels[:16, :16].any()


def test_gamma_is_evened_out():
    dark, light = (prepare((255 * (scan() / 255) ** gamma).astype(np.uint8), 64).pixels for gamma in (1.3, 0.8))
    assert dark.mean() == pytest.approx(light.mean(), abs=3)


def test_crop_chooses_one_of_two_scans(model_path, tmp_path):
    Image.fromarray(np.hstack([scan("four"), scan("two")])).save(both := tmp_path / "both.png")
    for crop, view in (("0,0,140,120", "four"), ("140,0,140,120", "two")):
        assert json.loads(cli("run", both, "--model", model_path, "--crop", crop, "--json").stdout)["best_view"] == view
    assert "X,Y,WIDTH,HEIGHT" in cli("run", both, "--crop", "1,2,three,4", status=2).stderr
    with pytest.raises(InputError, match="280 x 120, and the crop reaches to 300 x 120"):
        list(open_video(both, (100, 0, 200, 120)))
    with pytest.raises(UsageError, match="x, y, width and height"):
        open_video(both, (0, 0, 0, 5))
