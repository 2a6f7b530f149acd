"""The compiled halving against OpenCV's linear resize. Stored models depend on every grey level being the same."""

import math

import cv2
import numpy as np
import pytest

from edge_infer.kernels import halving
from edge_infer.preprocess.resize import squash

FACTORS = [(2, 2), (2, 1), (1, 2), (1, 1)]


def noise(height, width):
    return np.random.default_rng([height, width]).integers(0, 256, (height, width), np.uint8)


def read_only(picture):
    return np.frombuffer(picture.tobytes(), np.uint8).reshape(picture.shape)


# Each holds the same levels in memory of another kind.
LAYOUTS = {
    "contiguous": np.copy,
    "read-only": read_only,
    "padded rows": lambda picture: np.pad(picture, ((0, 0), (0, 3)))[:, :-3],
    "one channel": lambda picture: np.dstack([~picture, picture, ~picture])[..., 1],
    "bottom up": lambda picture: picture[::-1].copy()[::-1],
    "by column": np.asfortranarray,
}


def resize(picture, height, width):
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR)


def squash_with_opencv(picture, size_px):
    (height, width), shapes = picture.shape, []
    while max(height, width) >= 1.6 * size_px:
        height, width = (side // 2 if side >= 1.6 * size_px else side for side in (height, width))
        shapes.append((height, width))
    down, across = (
        side * 2 ** int(math.log2(whole / side)) for side, whole in zip((height, width), picture.shape, strict=True)
    )
    picture = picture[:down, :across]
    for shape in [*shapes, (size_px, size_px)]:
        picture = resize(picture, *shape)
    return picture


@pytest.mark.parametrize("factors", FACTORS)
@pytest.mark.parametrize("corner", [(0, 0), (3, 5)])
def test_halving_gives_opencvs_levels_at_every_width(factors, corner):
    """Both sides work on vectors of pixels, and finish a row's remainder in other code."""
    (top, left), (rows, columns) = corner, factors
    for height, width in [(1 + width % 3, width) for width in range(1, 140)] + [(241, 333)]:
        picture = noise(top + rows * height, left + columns * width)
        guarded = np.full((height + 2, width), 7, np.uint8)
        halving.halve(picture, corner, factors, guarded[1:-1])
        np.testing.assert_array_equal(guarded[1:-1], resize(picture[top:, left:], height, width))
        assert (guarded[[0, -1]] == 7).all()


@pytest.mark.parametrize("factors", [(2, 1), (1, 2)])
def test_every_pair_of_levels_is_rounded_as_opencv_rounds_it(factors):
    first, second = np.mgrid[:256, :256].astype(np.uint8)
    picture = np.stack([first, second], axis=factors[1]).reshape(256 * factors[0], 256 * factors[1])
    target = np.empty((256, 256), np.uint8)
    halving.halve(picture, (0, 0), factors, target)
    np.testing.assert_array_equal(target, resize(picture, 256, 256))


def test_every_sum_of_four_levels_is_rounded_as_opencv_rounds_it():
    sums = np.arange(4 * 255 + 1)
    quarters = (sums[:, None] + np.arange(4)) // 4
    picture = np.hstack(quarters.reshape(-1, 2, 2)).astype(np.uint8)
    target = np.empty((1, len(sums)), np.uint8)
    halving.halve(picture, (0, 0), (2, 2), target)
    np.testing.assert_array_equal(target, resize(picture, *target.shape))


@pytest.mark.parametrize("corner", [(-1, 0), (0, -1), (1, 0), (0, 1)])
def test_a_part_that_leaves_the_picture_is_refused(corner):
    with pytest.raises(ValueError, match=r"does not lie within \(8, 12\)"):
        halving.halve(noise(8, 12), corner, (2, 2), np.empty((4, 6), np.uint8))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_frames_layout_in_memory_changes_nothing(layout):
    picture = noise(131, 203)
    frame = LAYOUTS[layout](picture)
    np.testing.assert_array_equal(squash(frame, (7, 3, 200, 130), 24), squash_with_opencv(picture[3:130, 7:200], 24))
    np.testing.assert_array_equal(frame, picture)


@pytest.mark.parametrize("shape", [(1, 1), (1, 900), (900, 1), (2, 3), (358, 359), (717, 716), (1080, 1920)])
def test_tiny_and_large_frames_are_squashed_as_by_opencv(shape):
    """At 224 px, a side is halved once from 359 and twice from 718."""
    picture = noise(*shape)
    np.testing.assert_array_equal(squash(picture, (0, 0, *shape[::-1]), 224), squash_with_opencv(picture, 224))


def test_any_box_is_squashed_as_by_opencv(monkeypatch):
    """Some of the boxes reach beyond the frame, as a user's crop can."""
    rng, picture, used = np.random.default_rng(0), noise(301, 403), set()
    real_halve = halving.halve

    def halve(picture, corner, factors, target):
        used.add(factors)
        real_halve(picture, corner, factors, target)

    monkeypatch.setattr(halving, "halve", halve)
    for _ in range(500):
        left, top, width, height, size_px = rng.integers((0, 0, 1, 1, 4), (200, 150, 300, 250, 80)).tolist()
        box = (left, top, left + width, top + height)
        expected = squash_with_opencv(picture[top : top + height, left : left + width], size_px)
        np.testing.assert_array_equal(squash(picture, box, size_px), expected, err_msg=f"{box} to {size_px} px")
    assert used == {(2, 2), (2, 1), (1, 2)}
