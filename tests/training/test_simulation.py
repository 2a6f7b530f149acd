import csv
import gzip
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from edge_infer.data.labels import read_labels
from edge_infer.errors import InputError, UsageError
from edge_infer.preprocess import prepare
from edge_infer.training.views.simulation import simulate
from edge_infer.training.views.simulation.anatomy import fill_slice
from edge_infer.training.views.simulation.geometry import ACROSS, DOWN, Slice
from edge_infer.training.views.simulation.hearts import Part, read_hearts
from edge_infer.training.views.simulation.patient import Patient, deform
from edge_infer.training.views.simulation.probe import find_view
from edge_infer.training.views.simulation.samples import LABELS
from edge_infer.training.views.simulation.simulator import draw_view
from edge_infer.training.views.simulation.tissue import Tissue
from edge_infer.training.views.simulation.ultrasound import scan
from edge_infer.training.views.simulation.valves import leaflets
from edge_infer.training.views.simulation.views import VIEWS
from tests.support.hearts import APEX, CORNER, MITRAL, VOXEL_MM, heart_labels, write_heart
from tests.support.scans import cli, without

HEALTHY = Patient(0, 0, 0, 0, thickening_mm=0, descent_mm=0, effusion_mm=0, inflow_opening=0, outflow_opening=0)


@pytest.fixture(scope="module")
def heart(hearts):
    return min(read_hearts(hearts), key=lambda heart: heart.name)


def rng(seed=0):
    return np.random.default_rng(seed)


def four_chamber_plane(heart):
    return Slice(heart.apex - 15 * heart.to_base, heart.to_base, heart.lateral, 170, 170 * ACROSS, 170 * DOWN)


def labels_in(plane, heart):
    return heart.labels_at([plane.height(np.zeros(3), axis) for axis in np.eye(3)])


@pytest.mark.parametrize("stored", ["plainly", "flipped", "as floats", "with thin slices", "with a time axis"])
def test_landmarks_are_in_mm_however_the_file_is_stored(tmp_path, stored):
    labels = heart_labels()
    voxel_mm = (VOXEL_MM, VOXEL_MM, 1) if stored == "with thin slices" else VOXEL_MM
    forms = {
        "plainly": labels,
        "flipped": labels[::-1].transpose(2, 0, 1),
        "as floats": labels.astype(np.float32),
        "with thin slices": labels.repeat(2, axis=2),
        "with a time axis": labels[..., None],
    }
    write_heart(tmp_path / "heart.nii", forms[stored], voxel_mm)
    (heart,) = read_hearts(tmp_path)
    assert np.linalg.norm(heart.apex - heart.mitral.centre) == pytest.approx(np.linalg.norm(APEX - MITRAL), abs=3)
    assert heart.mitral.flow @ heart.to_base < -0.95
    assert heart.lateral @ heart.outflow < 0 < heart.anterior @ heart.outflow
    if stored == "plainly":
        assert heart.apex + CORNER - VOXEL_MM == pytest.approx(APEX, abs=3)


@pytest.mark.parametrize(
    ("view", "left", "right", "near", "far"),
    [
        ("A3C", Part.LA, Part.AORTA, Part.LV, Part.LA),
        ("A4C", Part.RV, Part.LV, Part.LV, Part.LA),
        ("A5C", Part.RV, Part.LV, Part.LV, Part.AORTA),
        ("PLAX", Part.LV, Part.LA, Part.AORTA, Part.LA),
        ("PSAX", Part.RV, Part.LV, Part.RV, Part.LV),
        ("PSAX_AV", Part.RA, Part.PULMONARY_ARTERY, Part.AORTA, Part.LA),
        ("SUBCOSTAL", Part.RA, Part.RV, Part.RV, Part.LV),
    ],
)
def test_each_view_lies_on_the_screen_as_sonographers_show_it(heart, view, left, right, near, far):
    for seed in range(10):
        _, plane = find_view(heart, VIEWS[view], rng(seed))
        place = {part: plane.locate(heart.centres[part]) for part in (left, right, near, far)}
        assert place[left][0] < place[right][0]
        assert place[near][1] < place[far][1]


def test_only_the_five_chamber_view_opens_the_aorta(heart):
    def aorta_mm2(view, seed):
        _, plane = find_view(heart, VIEWS[view], rng(seed))
        return (labels_in(plane, heart) == Part.AORTA).sum() * plane.pixel_mm**2

    assert max(aorta_mm2("A4C", seed) for seed in range(20)) < min(aorta_mm2("A5C", seed) for seed in range(20))


def test_a_view_that_a_heart_cannot_give_is_named(heart):
    with pytest.raises(UsageError, match=r"heart0\.nii\.gz has no plane for apical_two_chamber"):
        find_view(heart, replace(VIEWS["A2C"], hides=(Part.LV,)), rng())


@pytest.mark.parametrize(
    ("change", "part", "low", "high"),
    [
        ({"lv_size": 0.3}, Part.LV, 1.3, 2),
        ({"la_size": 0.4}, Part.LA, 1.4, 2.5),
        ({"descent_mm": 13}, Part.LV, 0.7, 0.95),
    ],
)
def test_disease_and_the_cycle_change_their_own_chamber(heart, change, part, low, high):
    plane = four_chamber_plane(heart)
    before, after = (
        (labels_in(deform(plane, heart, patient, rng()), heart) == part).sum()
        for patient in (HEALTHY, replace(HEALTHY, **change))
    )
    assert low < after / before < high


def test_thick_walls_narrow_the_cavity_and_an_effusion_surrounds_the_heart(heart):
    plane = four_chamber_plane(heart)
    labels = labels_in(plane, heart)

    def fluid(where, **change):
        return (fill_slice(plane, heart, replace(HEALTHY, **change), False, rng()).absorption[where] == 0).sum()

    assert fluid(labels == Part.LV, thickening_mm=7) < 0.8 * fluid(labels == Part.LV)
    assert fluid(labels == 0, effusion_mm=15) > fluid(labels == 0) + 1000


def test_open_leaflets_reach_into_the_ventricle(heart):
    plane = four_chamber_plane(heart)
    depth_mm = plane.height(heart.mitral.centre, -heart.to_base)
    cavity = labels_in(plane, heart) == Part.LV
    closed, opened = (
        depth_mm[leaflets(plane, heart, replace(HEALTHY, inflow_opening=opening), rng()) & cavity].max()
        for opening in (0, 1)
    )
    assert closed + 8 < opened < 35


def test_blood_is_dark_and_bone_casts_a_shadow():
    pictures = []
    for seed in range(10):
        tissue = Tissue(np.full(DOWN.shape, -12), 150)
        tissue.paint(np.hypot(ACROSS + 0.15, DOWN - 0.6) < 0.1, -50, absorption=0)
        tissue.paint(np.hypot(ACROSS - 0.08, DOWN - 0.3) < 0.05, 0, absorption=30)
        picture = scan(tissue, rng(seed))
        middle = picture.shape[1] // 2
        pictures.append(picture[:, middle - 40 : middle + 40])
    blood, clear, shadow = np.mean(pictures, axis=0)[110:120][:, [11, 40, 70]].mean(axis=0)
    assert max(blood, shadow) < 0.5 * clear


@pytest.mark.parametrize("label", LABELS)
def test_a_seed_gives_one_picture_in_which_the_runtime_finds_a_scan(heart, label):
    pictures = [draw_view(heart, label, rng(seed)) for seed in (0, 0, *range(1, 12))]
    assert np.array_equal(pictures[0], pictures[1])
    assert len({picture.tobytes() for picture in pictures}) == 12
    assert not any(prepare(picture, 64).blank for picture in pictures)


def test_simulate_writes_a_table_with_each_heart_as_a_patient(hearts, tmp_path):
    done = without(["torch"], "simulate", "--hearts", hearts, "--out", tmp_path / "out", "--count", 4 * len(LABELS))
    assert done.returncode == 0, done.stderr
    files = read_labels(tmp_path / "out")
    assert Counter(file.label for file in files) == dict.fromkeys(LABELS, 4)
    assert list(Counter(file.patient for file in files).values()) == [len(LABELS)] * 4

    same, other = (read_labels(simulate(hearts, tmp_path / str(seed), 1, seed=seed))[0] for seed in (0, 1))
    assert files[0].path.read_bytes() == same.path.read_bytes() != other.path.read_bytes()


def test_a_copy_of_a_heart_is_the_same_patient(tmp_path):
    for name in ("a.nii", "b.nii.gz"):
        write_heart(tmp_path / "hearts" / name, heart_labels())
    with simulate(tmp_path / "hearts", tmp_path / "out", 2 * len(LABELS)).open() as table:
        assert len({row["patient"] for row in csv.DictReader(table)}) == 1


def test_simulate_replaces_nothing_of_the_users(hearts, tmp_path):
    (tmp_path / "A4C").mkdir()
    assert "never replaced" in cli("simulate", "--hearts", hearts, "--out", tmp_path, "--force", status=2).stderr


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path, labels: path.write_bytes(gzip.compress(b"text")), "cannot be read as NIfTI"),
        (lambda path, labels: path.write_bytes(write_heart(path, labels).read_bytes()[:900]), "cannot be read"),
        (lambda path, labels: write_heart(path, labels * (labels != 9)), r"lacks the labels 9 \(AORTIC_VALVE\)"),
        (lambda path, labels: write_heart(path, labels * 0.5), "no labels"),
        (lambda path, labels: write_heart(path, labels[:, :, 40]), "expected one 3-D label map"),
        (lambda path, labels: write_heart(path, labels, 0.002), "voxel size must be in mm"),
    ],
)
def test_a_bad_heart_is_named_and_nothing_is_written(tmp_path, damage, cause):
    (tmp_path / "hearts").mkdir()
    damage(tmp_path / "hearts" / "bad.nii.gz", heart_labels())
    with pytest.raises(InputError, match=rf"bad\.nii\.gz.*{cause}"):
        simulate(tmp_path / "hearts", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["hearts"]
