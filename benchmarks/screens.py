"""Screens, looks and display modes that training never draws, for judging a model on them.

They share no code with training/augment.py: lettering is in another font, and the filters are others.
"""

import io

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

SIZES = [(640, 480), (800, 600), (1024, 768), (1280, 720), (1920, 1080)]
WORDS = ["Adult Echo", "S5-1", "FR 50Hz", "MI 1.3", "TIS 0.4", "Gn 52", "C 50", "HGen", "16 cm", "72 bpm", "12:04:31"]


def paste(scan: np.ndarray, rng: Generator) -> np.ndarray:
    """A grey scan at another size and gain, on a screen with a banner, text, a ruler, a bar, a logo and a trace."""
    width, height = SIZES[rng.integers(len(SIZES))]
    tall = round(height * rng.uniform(0.5, 0.8))
    wide = min(round(tall * rng.uniform(1, 1.3)), round(0.8 * width))
    left, top = round((width - wide) * rng.uniform(0.35, 0.65)), round(rng.uniform(0.1 * height, 0.92 * height - tall))
    pixels = np.full((height, width), rng.choice([0, 0, 0, 8, 16]), np.uint8)
    gained = (cv2.resize(scan, (wide, tall), interpolation=cv2.INTER_CUBIC) * rng.uniform(0.6, 1.3)).clip(0, 255)
    window = pixels[top : top + tall, left : left + wide]
    window[:] = np.maximum(window, gained)
    screen = Image.fromarray(pixels)
    draw, unit = ImageDraw.Draw(screen), height / 40
    font = ImageFont.load_default(unit * rng.uniform(0.9, 1.4))
    draw.rectangle((0, 0, width, 3 * unit), int(rng.choice([0, 35, 60, 110])))
    draw.text((unit, unit), "     ".join(rng.choice(WORDS, 5)), 240, font)
    for x, y in ((max(unit, left - 4 * unit), top), (left + wide - 3 * unit, top + unit)):
        draw.multiline_text((x, y), "\n".join(rng.choice(WORDS, rng.integers(2, 7))), 220, font)
    if rng.random() < 0.5:  # a side panel of buttons
        draw.rectangle((0.92 * width, 3 * unit, width, height), 45)
        for y in np.arange(4 * unit, height, 5 * unit):
            draw.rounded_rectangle((0.93 * width, y, 0.99 * width, y + 4 * unit), unit, 90, 200)
    for y in np.linspace(top, top + tall, 16):
        draw.line((left + wide + unit / 2, y, left + wide + unit, y), 200, 2)
    screen.paste(Image.linear_gradient("L").resize((round(unit), tall // 3)), (round(left + wide + 2 * unit), top))
    draw.regular_polygon((3 * unit, height - 3 * unit, 2 * unit), 6, fill=int(rng.integers(90, 255)))
    xs = np.arange(6 * unit, 0.9 * width, 2)
    beats = top + tall + unit - 3 * unit * np.exp(-(((xs / width * 4 % 1 - 0.5) / 0.02) ** 2))
    draw.line(list(zip(xs, beats, strict=True)), 170, 2)
    if rng.random() < 0.5:
        screen.save(packed := io.BytesIO(), "WEBP", quality=80, method=0)
        screen = Image.open(packed).convert("L")
    return np.asarray(screen)


def restyle(scan: np.ndarray, rng: Generator) -> np.ndarray:
    """A grey scan seen at a slant, through two filters of the kind that vendors sell."""
    corners = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * len(scan)
    slant = cv2.getPerspectiveTransform(corners, np.float32(corners + rng.normal(0, 0.04 * len(scan), (4, 2))))
    scan = cv2.warpPerspective(scan, slant, scan.shape[::-1])
    inside, middle = scan > 0, np.median(scan[scan > 0])
    filters = [
        lambda: cv2.createCLAHE(rng.uniform(2, 5), (4, 4)).apply(scan),
        lambda: cv2.bilateralFilter(scan, 9, 60, 5),
        lambda: 255 / (1 + np.exp((middle * rng.uniform(0.9, 1.3) - scan) / rng.uniform(10, 25))),
        lambda: cv2.morphologyEx(scan, rng.choice([cv2.MORPH_OPEN, cv2.MORPH_CLOSE]), np.ones((3, 4), np.uint8)),
        lambda: scan + rng.normal(0, 14, scan.shape),
        lambda: scan // 32 * 32,
    ]
    for at in rng.choice(len(filters), 2, replace=False):
        scan = (filters[at]().clip(0, 255) * inside).astype(np.uint8)
    return scan


def colour_doppler(scan: np.ndarray, rng: Generator) -> np.ndarray:
    """Red and blue flow in the dark parts of a box, as the grey frame that a model gets."""
    box = np.zeros_like(scan)
    outline = np.int32(np.array([[0.42, 0.35], [0.64, 0.35], [0.74, 0.9], [0.36, 0.9]]) * len(scan))
    speed = cv2.resize(rng.normal(rng.normal(0, 0.5), 0.6, (12, 12)), scan.shape[::-1], interpolation=cv2.INTER_CUBIC)
    blood = cv2.blur(scan, (7, 7)) < np.median(scan[scan > 0])
    flow = (cv2.fillConvexPoly(box, outline, 1) > 0) & blood & (abs(speed) > 0.25)
    fast = abs(speed).clip(0, 1)
    colours = np.dstack([(speed > 0) * (130 + 125 * fast), 220 * fast**3, (speed < 0) * (130 + 125 * fast)])
    picture = np.where(flow[..., None], colours, scan[..., None]).astype(np.uint8)
    return cv2.cvtColor(cv2.polylines(picture, [outline], True, (200, 200, 200)), cv2.COLOR_RGB2GRAY)


def m_mode(scan: np.ndarray, rng: Generator) -> np.ndarray:
    """One line of the scan swept over time, under a small copy of the scan."""
    rows, times = np.mgrid[:300, :640].astype(np.float32)
    moved = (rows + 10 * np.sin(times / rng.uniform(20, 35)) * np.sin(rows / 50)) * len(scan) / 300
    line = np.full_like(rows, len(scan) * rng.uniform(0.42, 0.58))
    return _under_thumbnail(scan, cv2.remap(scan, line, moved.astype(np.float32), cv2.INTER_LINEAR), rng)


def spectral_doppler(scan: np.ndarray, rng: Generator) -> np.ndarray:
    """A speckled spectrum with a peak in each beat, under a small copy of the scan."""
    speeds, times = np.mgrid[220:-80:-1, :640]
    envelope = 15 + rng.uniform(120, 190) * np.sin(times / rng.uniform(20, 35)).clip(0) ** 2
    spectrum = (speeds > -15) * (speeds < envelope) * rng.rayleigh(90, speeds.shape)
    return _under_thumbnail(scan, cv2.blur(spectrum.clip(0, 255).astype(np.uint8), (2, 3)), rng)


def _under_thumbnail(scan: np.ndarray, strip: np.ndarray, rng: Generator) -> np.ndarray:
    screen, side = np.zeros((600, 800), np.uint8), int(rng.integers(130, 240))
    screen[20 : 20 + side, 400 - side // 2 :][:, :side] = cv2.resize(scan, (side, side), interpolation=cv2.INTER_AREA)
    screen[280:580, 80:720] = strip
    return screen


def through_grabber(screen: np.ndarray, rng: Generator) -> np.ndarray:
    """An analogue copy: a raised black level, less range, and noise of 2 to 6 grey levels. Half are then compressed."""
    black = rng.uniform(0, 30)
    noisy = black + screen * (235 - black) / 255 + rng.normal(0, rng.uniform(2, 6), screen.shape)
    copy = Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8))
    if rng.random() < 0.5:
        copy.save(packed := io.BytesIO(), "JPEG", quality=int(rng.integers(75, 96)))
        copy = Image.open(packed)
    return np.asarray(copy)


def several(scans: list[np.ndarray], rng: Generator) -> np.ndarray:
    """Two scans side by side or one above the other, or four, from a little apart to overlapping at their corners."""
    rows, columns = [(1, 2), (1, 2), (2, 1), (2, 2)][rng.integers(4)]
    tall = int(rng.integers(220, 400))
    wide = round(tall * rng.uniform(0.8, 1.3))
    down, across = round(tall * rng.uniform(1, 1.1)), round(wide * rng.uniform(0.9, 1.15))
    panes = np.zeros(((rows - 1) * down + tall, (columns - 1) * across + wide), np.uint8)
    for row, column in np.ndindex(rows, columns):
        pane = panes[row * down :, column * across :][:tall, :wide]
        pane[:] = np.maximum(pane, cv2.resize(scans[rng.integers(len(scans))], (wide, tall)))
    screen = Image.fromarray(np.pad(panes, ((60, 40), (50, 50))))
    ImageDraw.Draw(screen).text((10, 10), "   ".join(rng.choice(WORDS, 4)), 240, ImageFont.load_default(18))
    return np.asarray(screen)


def probe_in_air(scan: np.ndarray, rng: Generator) -> np.ndarray:
    """The rings that a probe shows in air, and up to three thumbnails of `scan` along one edge of the screen."""
    width, height = SIZES[rng.integers(len(SIZES))]
    down, across = np.mgrid[:height, :width] - np.array([0.1 * height, 0.5 * width])[:, None, None]
    depth = np.hypot(down, across) / height
    rings = (
        np.exp(-depth / rng.uniform(0.02, 0.08)) * (1 + np.sin(depth * rng.uniform(150, 400))) * (abs(across) < down)
    )
    screen = (90 * rings * rng.uniform(0.6, 1, rings.shape)).astype(np.uint8)
    side, edge = round(height * rng.uniform(0.12, 0.3)), rng.integers(3)
    for place in range(10, 10 + rng.integers(1, 4) * (side + 4), side + 4):
        top, left = [(place, 10), (place, width - side - 10), (height - side - 10, place + width // 5)][edge]
        screen[top : top + side, left : left + side] = cv2.resize(scan, (side, side), interpolation=cv2.INTER_AREA)
    return screen
