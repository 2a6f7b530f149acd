"""Puts a scan on a made-up scanner screen."""

import string

import cv2
import numpy as np
from numpy.random import Generator

from edge_infer.arrays import Picture


def put_on_screen(scan: Picture, rng: Generator) -> Picture:
    """Another size and aspect, with margins, lettering, a trace, a grey bar and compression."""
    height = round(len(scan) * rng.uniform(0.9, 1.5))
    width = round(height * rng.uniform(0.95, 1.4))
    top, bottom, left, right = (rng.uniform(0, 0.2, 4) * height).astype(int).tolist()
    screen = np.pad(cv2.resize(scan, (width, height)), ((top, bottom), (left, right)))
    if rng.random() < 0.7:
        _draw_graphics(screen, rng)
    if rng.random() < 0.3:
        screen = np.maximum(screen, int(rng.integers(1, 20)))
    if rng.random() < 0.4:
        _, packed = cv2.imencode(".jpg", screen, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(40, 95))])
        return np.asarray(cv2.imdecode(packed, cv2.IMREAD_GRAYSCALE))
    return screen


def annotate(scan: Picture, rng: Generator) -> Picture:
    """Callipers, cursors and lettering over the scan itself."""
    marked, ink = scan.copy(), int(rng.integers(100, 256))
    for _ in range(rng.integers(1, 7)):
        start, end = (rng.uniform(0.1, 0.9, (2, 2)) * scan.shape[::-1]).astype(int).tolist()
        if rng.random() < 0.3:
            cv2.line(marked, start, end, ink, 1, cv2.LINE_AA)
        else:
            text = "".join(rng.choice(list(string.ascii_letters), rng.integers(2, 6)))
            cv2.putText(marked, text, start, cv2.FONT_HERSHEY_SIMPLEX, len(scan) * rng.uniform(0.001, 0.002), ink)
    return marked


def _draw_graphics(screen: Picture, rng: Generator) -> None:
    height, width = screen.shape
    ink = int(rng.integers(120, 256))

    def point(x: float, y: float) -> tuple[int, int]:
        return round(x * width), round(y * height)

    for _ in range(rng.integers(0, 7)):
        text = "".join(rng.choice(list(string.ascii_uppercase + string.digits), rng.integers(1, 8)))
        corner = point(rng.choice([0, 0.7]) + rng.uniform(0, 0.2), rng.uniform(0.03, 1))
        cv2.putText(screen, text, corner, cv2.FONT_HERSHEY_SIMPLEX, height * rng.uniform(0.0007, 0.0015), ink)
    if rng.random() < 0.5:  # the probe's orientation mark
        cv2.circle(screen, point(rng.uniform(0.52, 0.65), rng.uniform(0.02, 0.2)), height // 55, ink, -1)
    if rng.random() < 0.5:  # depth marks
        start, end = np.array([[rng.uniform(0.5, 0.95), 0.08], [rng.uniform(0.85, 0.98), 0.75]])
        for x, y in np.linspace(start, end, rng.integers(6, 18)):
            cv2.circle(screen, point(x, y), max(1, height // 250), ink, -1)
    if rng.random() < 0.4:  # an ECG trace
        level = rng.uniform(0.8, 0.97)
        trace = [point(x, level - 0.06 * rng.random() ** 8) for x in np.linspace(0.02, rng.uniform(0.3, 1), 50)]
        cv2.polylines(screen, [np.array(trace, np.int32)], False, ink)
    if rng.random() < 0.4:
        x, y = point(rng.uniform(0.85, 0.96), rng.uniform(0.05, 0.25))
        bar = screen[y : y + height // 3, x : x + width // 50]
        bar[:] = np.linspace(255, 0, len(bar))[:, None]
