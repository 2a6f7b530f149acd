"""The compiled tissue mask against the same steps in OpenCV. Stored models depend on every point being the same."""

import cv2
import numpy as np
import pytest

from edge_infer.kernels.tissue_mask import GRID, find_tissue
from edge_infer.preprocess.resize import sample
from tests.support.scans import on_screen, scan


def background_level(grid, flat):
    common = np.flatnonzero(np.bincount(grid.ravel(), minlength=256)[:48] > 0.06 * grid.size)
    black = int(common[0]) if len(common) else 0
    wide = np.flatnonzero(np.bincount(grid[flat], minlength=256)[black : black + 17] > 0.12 * grid.size)
    return black + (int(wide[-1]) if len(wide) else 0)


def panel_levels(grid, background):
    edges = np.sort([grid[1], grid[-2], grid[:, 1], grid[:, -2]])
    quartiles = edges[:, [GRID // 4, GRID // 2, 3 * GRID // 4]].tolist()
    return {level for low, level, high in quartiles if high - low <= 4 and level > background + 16}


def mask_with_opencv(grid):
    """Its thresholds are written out, so that a change to one of the kernel's shows."""
    neighbours, run, narrowest = (np.ones(shape, np.uint8) for shape in ((3, 3), (1, 4), (7, 7)))
    darkest, brightest = cv2.erode(grid, neighbours), cv2.dilate(grid, neighbours)
    flat = darkest == brightest
    background = background_level(grid, flat)
    floor = background + 4
    panel = flat & (grid > background + 16) & (grid < 225)
    for level in panel_levels(grid, background):
        panel |= (darkest >= level - 5) & (brightest <= min(255, level + 5))
    lit = (grid > floor) & ~cv2.dilate(cv2.erode(panel.view(np.uint8), run), narrowest).view(bool)
    ink = (darkest <= floor) & (brightest > background + 80)
    solid = cv2.medianBlur((lit & ~ink).view(np.uint8), 5)
    core = cv2.morphologyEx(solid, cv2.MORPH_OPEN, narrowest)
    return cv2.dilate(core, narrowest) & cv2.medianBlur(lit.view(np.uint8), 3)


def assert_same_mask(grid, label=""):
    np.testing.assert_array_equal(find_tissue(grid).tissue, mask_with_opencv(grid), err_msg=label, strict=True)


def speckle(rng, shape=(GRID, GRID)):
    return rng.integers(70, 256, shape, np.uint8)


def patchwork(rng):
    """Flat, noisy and speckled rectangles, with levels near each threshold. Many are cut off by an edge."""
    black = int(rng.choice([0, 3, 16, 47, 48]))
    levels = [black + step for step in (0, 1, 4, 5, 16, 17, 80, 81)] + [224, 225, 251, 255]
    grid = np.full((GRID, GRID), black, np.uint8)
    for _ in range(rng.integers(3, 25)):
        (top, left), (height, width) = rng.integers(-30, GRID, 2), rng.choice([1, 3, 6, 7, 20, 50, 90, 190], 2)
        patch = grid[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
        spread = rng.choice([0, 0, 1, 4, 6, 60])
        patch[:] = np.clip(rng.choice(levels) + rng.integers(-spread, spread + 1, patch.shape), 0, 255)
    return grid


def test_patchworks_give_opencvs_mask():
    backgrounds, with_panels, with_tissue = set(), 0, 0
    for seed in range(400):
        grid = patchwork(np.random.default_rng(seed))
        assert_same_mask(grid, f"seed {seed}")
        background = background_level(grid, cv2.erode(grid, None) == cv2.dilate(grid, None))
        backgrounds.add(background)
        with_panels += bool(panel_levels(grid, background))
        with_tissue += bool(find_tissue(grid).tissue.any())
    # The draws must reach every branch: only a recorder's bars lift the background above 47.
    assert {0, 47, 63} <= backgrounds
    assert with_panels > 40
    assert with_tissue > 200


@pytest.mark.parametrize("noise_levels", [0, 2, 5])
@pytest.mark.parametrize("black", [0, 16])
def test_a_scanners_screen_gives_opencvs_mask(noise_levels, black):
    screen = np.maximum(on_screen(scan()), black)
    noise = np.random.default_rng(0).integers(-noise_levels, noise_levels + 1, screen.shape)
    grid = sample(np.clip(screen + noise, 0, 255).astype(np.uint8), GRID)
    assert find_tissue(grid).tissue.any()
    assert_same_mask(grid)


def test_a_screen_of_any_one_level_gives_opencvs_mask():
    for level in range(256):
        assert_same_mask(np.full((GRID, GRID), level, np.uint8), f"level {level}")


@pytest.mark.parametrize("count", [1536, 1537])
def test_a_background_must_cover_more_than_its_share(count):
    """6% of the grid is 1536 points. As the background, level 40 hides the dim tissue below it."""
    grid = np.random.default_rng(0).integers(10, 40, (GRID, GRID), np.uint8)
    grid.flat[:count] = 40
    assert find_tissue(grid).tissue.any() == (count == 1536)
    assert_same_mask(grid)


@pytest.mark.parametrize("shape", [(1, 1), (1, 500), (2, 3), (17, 13), (159, 161), (481, 643)])
def test_frames_of_any_size_give_opencvs_mask(shape):
    assert_same_mask(sample(speckle(np.random.default_rng(0), shape), GRID))


@pytest.mark.parametrize("layout", ["read-only", "strided"])
def test_a_grids_layout_in_memory_changes_nothing(layout):
    grid = sample(on_screen(scan()), GRID)
    if layout == "read-only":
        stored = np.frombuffer(grid.tobytes(), np.uint8).reshape(grid.shape)
    else:
        stored = np.dstack([~grid, grid])[..., 1]
    np.testing.assert_array_equal(find_tissue(stored).tissue, mask_with_opencv(grid))
    np.testing.assert_array_equal(stored, grid)


@pytest.mark.parametrize("shape", [(1, 1), (GRID - 1, GRID), (GRID, GRID + 1), (GRID, GRID, 3)])
def test_a_grid_of_another_shape_is_refused(shape):
    with pytest.raises(ValueError, match=r"expected \(160, 160\)"):
        find_tissue(np.zeros(shape, np.uint8))
