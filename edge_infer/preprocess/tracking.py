"""Holds a stream's scan area still, and follows a change of depth or layout."""

import math

import cv2
import numpy as np

from edge_infer.arrays import Picture
from edge_infer.preprocess.resize import sample
from edge_infer.preprocess.scan_area import ScanArea, locate_scan
from edge_infer.sources import Frame

_SEARCH_EVERY = 20  # frames, unless the screen changes
_CHANGED_LEVELS = 14  # mean change of a thumbnail. A beating heart seldom reaches it.
_MOST_SPILL = 0.08  # share of the tissue that may lie outside the held outline
_LEAST_COVER, _FULL_COVER = 0.7, 0.9  # shares of the held outline that the tissue fills
_SURE_AFTER = 5  # searches in a row that reject the layout
_HEARTBEAT_S = 1.5  # for this long, dark chambers can make the scan look smaller than it is


class AreaTracker:
    """The state of one stream. Its first frame gets the area that it would get alone."""

    def __init__(self) -> None:
        self._held: ScanArea | None = None
        self._layout: object = None
        self._thumbnail = np.empty(0, np.uint8)
        self._frames_left = 0
        self._filled_at_s = 0.0
        self._rejections, self._rejected_at_s = 0, -math.inf

    def likely(self, frame: Frame) -> ScanArea | None:
        """The area that `update` will return for this frame unless the screen has changed, if there is one."""
        held = self._held
        return held if held and held.outline is not None and _layout(frame) == self._layout else None

    def update(self, frame: Frame) -> ScanArea:
        thumbnail = _thumbnail(frame)
        if (layout := _layout(frame)) != self._layout:
            self._held, self._layout = None, layout
        held, self._frames_left = self._held, self._frames_left - 1
        settled = held is not None and held.outline is not None and self._frames_left > 0
        if held and settled and cv2.norm(thumbnail, self._thumbnail, cv2.NORM_L1) < _CHANGED_LEVELS * thumbnail.size:
            return held
        found = locate_scan(frame)
        self._thumbnail, self._frames_left = thumbnail, _SEARCH_EVERY
        spill, cover = _compare(held, found)
        shrunk = not 0 <= frame.time_s - self._filled_at_s < _HEARTBEAT_S
        moved = spill > _MOST_SPILL or cover < (_FULL_COVER if shrunk else _LEAST_COVER)
        stands = self._rejection_stands(found, frame.time_s)
        if not held or moved or found.rejection or (held.rejection and not stands):
            self._held = held = found
        if held is found or cover >= _FULL_COVER:
            self._filled_at_s = frame.time_s
        return held

    def _rejection_stands(self, found: ScanArea, time_s: float) -> bool:
        """For a part of a beat, one scan can look like two, or two like one. So only a repeated rejection lasts."""
        self._rejections = self._rejections + 1 if found.rejection else 0
        if self._rejections >= _SURE_AFTER:
            self._rejected_at_s = time_s
        elif found.rejection:
            self._frames_left = 0
        return 0 <= time_s - self._rejected_at_s < _HEARTBEAT_S


def _layout(frame: Frame) -> object:
    return frame.image.shape, frame.region, frame.other_regions


def _thumbnail(frame: Frame) -> Picture:
    window = frame.region.crop(frame.image) if frame.region else frame.image
    return cv2.resize(sample(window, 24), (12, 12))


def _compare(held: ScanArea | None, found: ScanArea) -> tuple[float, float]:
    """The share of `found` that lies outside `held`, and the share of `held` that `found` fills."""
    if held is None or held.outline is None or found.outline is None:
        return 1.0, 0.0
    shared, _ = cv2.intersectConvexConvex(held.outline.astype(np.float32), found.outline.astype(np.float32))
    return 1 - shared / max(cv2.contourArea(found.outline), 1), shared / max(cv2.contourArea(held.outline), 1)
