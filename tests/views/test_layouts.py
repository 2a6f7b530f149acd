"""Screens that show no scan, or more than one, get no view."""

import cv2
import numpy as np
import pytest
from pydicom import Dataset

from edge_infer import open_video
from tests.support.scans import dicom, save, scan, scans

TISSUE, COLOUR_FLOW = 1, 2


def tagged(path, pixels, *regions):
    items = []
    for data_type, (left, top, right, bottom) in regions:
        items.append(item := Dataset())
        item.RegionSpatialFormat, item.RegionDataType = 1, data_type
        item.RegionLocationMinX0, item.RegionLocationMinY0 = left, top
        item.RegionLocationMaxX1, item.RegionLocationMaxY1 = right - 1, bottom - 1
    return save(dicom(pixels, SequenceOfUltrasoundRegions=items), path)


@pytest.mark.parametrize("second", [TISSUE, COLOUR_FLOW])
def test_two_tagged_scans_are_rejected_until_a_crop_picks_one(model, tmp_path, second):
    both = np.hstack([scan("four"), scan("two")])
    path = tagged(tmp_path / "dual.dcm", both, (TISSUE, (0, 0, 140, 120)), (second, (140, 0, 280, 120)))
    assert model.classify(path).reason == "several_scans"
    assert model.classify(open_video(path, (140, 0, 140, 120))).view == "two"


def test_a_colour_box_within_the_scan_is_no_second_scan(model, tmp_path):
    path = tagged(tmp_path / "flow.dcm", scan(), (TISSUE, (0, 0, 140, 120)), (COLOUR_FLOW, (25, 30, 115, 115)))
    assert model.classify(path).view == "four"


def test_smoothing_carries_no_view_into_a_dual_screen(model):
    results = list(model.stream([*scans(count=15), np.hstack([scan(), scan()])]))
    assert (results[-2].view, results[-1].view, results[-1].reason) == ("four", None, "several_scans")


def test_a_thumbnail_beside_an_empty_sector_names_no_view(model):
    screen = np.zeros((480, 640), np.uint8)
    screen[20:140, 480:620] = scan()
    assert model.predict(screen[:160, 460:]).view == "four"
    assert model.predict(cv2.circle(screen, (320, 60), 12, 150, -1)).reason == "blank"


def test_a_tagged_thumbnail_is_no_scan(model, tmp_path):
    regions = (TISSUE, (0, 0, 280, 240)), (TISSUE, (290, 0, 430, 120))
    screen = np.zeros((240, 430), np.uint8)
    screen[:120, 290:] = scan()
    assert model.classify(tagged(tmp_path / "air.dcm", screen, *regions)).reason == "blank"
    screen[:, :280] = cv2.resize(scan("two"), (280, 240))
    assert model.classify(tagged(tmp_path / "live.dcm", screen, *regions)).view == "two"
