"""No name reaches a picture, on screens of random layout, noise and lettering."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont

from benchmarks.screens import through_grabber
from edge_infer import Frame
from edge_infer.outputs.redaction import film_outline, tissue_alone
from edge_infer.synthetic import draw_film
from tests.support.scans import scan

GENERATORS = st.integers(0, 2**32).map(np.random.default_rng)
QUICK = settings(max_examples=12)
TISSUE, NAME = 1, 2


def name_at(shape, corner, height_px):
    """True on its strokes."""
    page = Image.new("L", shape[::-1])
    ImageDraw.Draw(page).text(corner, "OKONKWO^MARIA 1961-04-02", 255, ImageFont.load_default(height_px))
    return np.asarray(page) > 100


def screen(rng):
    """A screen with a name above the scan, on a banner or not, and what each of its pixels shows."""
    pixels, top, left = np.zeros((480, 640), np.uint8), rng.integers(60, 90), rng.integers(60, 140)
    pixels[top : top + 380, left : left + 440] = cv2.resize(scan(seed=rng.integers(99)), (440, 380))
    parts = np.where(pixels > 40, TISSUE, 0).astype(np.uint8)
    pixels[:48] = rng.choice([0, 40, 110])
    name = name_at(pixels.shape, (rng.integers(250), 10), rng.integers(12, 26))
    pixels[name], parts[name] = rng.integers(170, 256), NAME
    return pixels, parts


def grabbed(rng):
    pixels, parts = screen(rng)
    return through_grabber(pixels, rng), parts


def photographed(rng):
    pixels, parts = screen(rng)
    corners = np.float32([[0, 0], [640, 0], [640, 480], [0, 480]])
    slant = cv2.getPerspectiveTransform(corners, np.float32(corners + rng.normal(60, 15, (4, 2))))
    photo = cv2.warpPerspective(0.7 * pixels + 25, slant, (760, 600), borderValue=rng.uniform(20, 180))
    glare = cv2.resize(rng.uniform(0, 30, (3, 3)), (760, 600), interpolation=cv2.INTER_CUBIC)
    photo = cv2.GaussianBlur(photo, (0, 0), 0.7) + rng.normal(glare, rng.uniform(1, 6))
    return photo.clip(0, 255).astype(np.uint8), cv2.warpPerspective(parts, slant, (760, 600), flags=cv2.INTER_NEAREST)


def sideways_on_a_desk(rng):
    """The desk's grain passes for speckle, and surrounds the screen."""
    pixels, parts = (np.pad(layer, 110) for layer in screen(rng))
    on_desk = np.pad(np.zeros((540, 700), bool), 80, constant_values=True)
    photo = np.where(on_desk, rng.normal(120, 25, pixels.shape), rng.normal(0.8 * pixels + 25, 3))
    return np.rot90(photo.clip(0, 255).astype(np.uint8)), np.rot90(parts)


def quad(rng):
    panes = np.array([[screen(rng) for _ in range(2)] for _ in range(2)])
    return [np.vstack([np.hstack(row) for row in panes[:, :, layer]]) for layer in range(2)]


def shown(pixels):
    """True where the picture shows the frame."""
    found = np.zeros(pixels.shape, bool)
    box, picture = tissue_alone(Frame(np.maximum(pixels, 1), 0, 0.0))
    box.crop(found)[:] = picture > 0
    return found


@pytest.mark.parametrize("draw", [screen, grabbed, photographed, sideways_on_a_desk, quad])
@QUICK
@given(GENERATORS)
def test_the_tissue_is_shown_and_the_name_is_not(draw, rng):
    pixels, parts = draw(rng)
    visible = shown(pixels)
    assert not visible[parts == NAME].any()
    assert visible[parts == TISSUE].mean() > 0.8


@QUICK
@given(GENERATORS, st.sampled_from([(235, 10), (60, 240)]), st.integers(12, 30), st.floats(1.1, 3))
def test_a_form_is_not_shown(rng, levels, height_px, spacing):
    paper, ink = levels
    form = np.full((600, 800), paper)
    for top in np.arange(20, 560, spacing * height_px):
        form[name_at(form.shape, (rng.integers(200), top), height_px)] = ink
    scanned = rng.normal(form, rng.uniform(0, 8)).clip(0, 255).astype(np.uint8)
    assert tissue_alone(Frame(scanned, 0, 0.0)) is None


def test_a_name_over_dark_tissue_is_blacked_out():
    pixels = cv2.resize(scan() // 2, (640, 480))
    name = name_at(pixels.shape, (170, 300), 20)
    assert shown(pixels)[name].all()
    assert shown(np.where(name, 255, pixels).astype(np.uint8))[name].mean() < 0.05


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (900, 3), (40, 40), (161, 159)])
def test_a_frame_of_any_size_can_be_redacted(shape):
    pixels = cv2.resize(scan(), shape[::-1])
    if found := tissue_alone(Frame(pixels, 0, 0.0)):
        box, picture = found
        assert ((picture == 0) | (picture == box.crop(pixels))).all()


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("height", [0.05, 0.12, 0.2])
def test_a_films_outline_does_not_tell_which_letters_it_had(ink, height):
    film = draw_film(np.random.default_rng(0), 960)

    def thumbnail(letters):
        page = Image.fromarray(film.copy())
        for place, letter in enumerate(letters):
            corner = (40 + 0.7 * 960 * height * place, 300)
            ImageDraw.Draw(page).text(corner, letter, ink, ImageFont.load_default(960 * height), stroke_width=3)
        return cv2.resize(np.asarray(page), (96, 96), interpolation=cv2.INTER_AREA)

    one, other = thumbnail("BEHDSK"), thumbnail("HSBKED")
    assert cv2.norm(film_outline(one), film_outline(other)) < 0.3 * cv2.norm(one, other)
    assert np.corrcoef(film_outline(thumbnail("")).ravel(), thumbnail("").ravel())[0, 1] > 0.9
