"""A viewer's export has bars beside the film, with lettering in them."""

import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_infer.preprocess import prepare_film
from edge_infer.synthetic import draw_film

FILM = np.maximum(draw_film(np.random.default_rng(0), 600), 12)


def lettered(picture, corner, ink=255):
    return cv2.putText(picture.copy(), "DOE^JANE", corner, cv2.FONT_HERSHEY_SIMPLEX, 0.5, ink)


@settings(max_examples=20)
@given(st.integers(100, 300), st.integers(0, 200), st.sampled_from([(0, 255), (255, 0)]), st.integers(0, 12))
def test_lettered_bars_change_no_pixel(side_px, top_px, levels, left):
    bar, ink = levels
    framed = np.pad(FILM, ((top_px, 0), (side_px, side_px)), constant_values=bar)
    framed = lettered(lettered(framed, (left, 14), ink), (framed.shape[1] - 90, 400), ink)
    np.testing.assert_array_equal(prepare_film(framed, 64), prepare_film(FILM, 64))


def test_lettering_on_the_film_itself_cuts_nothing_off():
    marked = lettered(np.pad(FILM, 50), (60, 70))
    np.testing.assert_array_equal(prepare_film(marked, 64), prepare_film(marked[50:-50, 50:-50], 64))
    assert np.abs(prepare_film(marked, 64).astype(int) - prepare_film(FILM, 64)).mean() < 1
