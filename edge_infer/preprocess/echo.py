"""Turns an ultrasound frame into the backbone's input."""

from dataclasses import dataclass

import cv2

from edge_infer.arrays import Picture
from edge_infer.preprocess.levels import even_levels
from edge_infer.preprocess.resize import squash
from edge_infer.preprocess.scan_area import ScanArea, find_scan_area, locate_scan
from edge_infer.sources import Box, Frame
from edge_infer.sources.frame import Grey

# Stored in every checkpoint and model. A change that moves pixels needs a new name, since statistics
# fitted under one method are wrong under another.
ECHO_METHOD = "scan-area-2"


@dataclass(frozen=True)
class Prepared:
    """A frame as the backbone sees it."""

    pixels: Picture  # (size, size) uint8
    area: ScanArea
    blank: bool


def prepare(image: Grey, size_px: int, region: Box | None = None) -> Prepared:
    """Find the scan in a grey frame (H, W), and prepare it."""
    return prepare_area(image, size_px, find_scan_area(image, region))


def prepare_frame(frame: Frame, size_px: int) -> Prepared:
    """As `prepare`, with what the frame's file says about its scans."""
    return prepare_area(frame.image, size_px, locate_scan(frame))


def prepare_area(image: Grey, size_px: int, area: ScanArea) -> Prepared:
    """Squash the scan to a square, black out what lies beside it, and even out its gain and grey map."""
    square, inside = squash(image, area.box, size_px), area.mask(size_px)
    levels = even_levels(cv2.calcHist([square], [0], inside, [256], [0, 256]).ravel())
    return Prepared((square if levels is None else cv2.LUT(square, levels)) & inside, area, blank=levels is None)
