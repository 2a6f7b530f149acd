import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from edge_infer.data.samples import Sample, read_samples
from edge_infer.errors import InputError, UsageError
from edge_infer.progress import SILENT, Progress
from edge_infer.training.recipe import Recipe
from edge_infer.training.splits import assign_splits
from edge_infer.training.views.batches import Chunks, epoch_draws
from tests.support.scans import cut, dicom, save, scan, scans, write_video


def sample(number, patient, label="a", split=None, frames=1):
    return Sample(Path(f"{number}.png"), label, split, f"{number:032x}", np.arange(frames), patient)


@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from("abc")), max_size=120), st.integers(0, 99))
def test_splits_keep_patients_apart_and_every_class_in_training(rows, seed):
    rows = [(100 + extra, "z") for extra in range(3)] + rows
    samples = [sample(number, *row) for number, row in enumerate(rows)]
    split = assign_splits(samples, seed)
    assert len({(item.patient, item.split) for item in split}) == len({item.patient for item in split})
    assert {item.split for item in split} == {"train", "val", "calibration"}
    assert {item.label for item in split if item.split == "train"} == {item.label for item in split}
    assert [item.split for item in assign_splits(samples[::-1], seed)] == [item.split for item in split][::-1]


def test_stated_splits_are_kept_and_calibration_comes_from_train():
    stated = ["train"] * 100 + ["val"] * 10 + ["test"] * 10
    split = [item.split for item in assign_splits([sample(at, at, split=name) for at, name in enumerate(stated)], 0)]
    assert split[100:] == stated[100:]
    assert Counter(split[:100]) == {"train": 80, "calibration": 20}


def test_patients_that_were_trained_on_never_set_the_threshold():
    samples = [sample(at, at // 2) for at in range(24)]
    settled = {item.digest: "train" for item in samples[:20:2]}
    split = assign_splits(samples, 0, ("calibration",), settled)
    assert {item.patient for item in split if item.split == "calibration"} == {10, 11}


def test_refusals():
    with pytest.raises(UsageError, match="keep each patient in one split"):
        assign_splits([sample(0, 0, split="train"), sample(1, 0, split="test")], 0)
    with pytest.raises(UsageError, match="too few"):
        assign_splits([sample(0, 0), sample(1, 1)], 0)


def test_draws_balance_classes_and_cap_long_clips():
    samples = [sample(0, 0, "rare"), sample(1, 1, "long", frames=900)] + [sample(at, at, "many") for at in range(2, 53)]
    draws = epoch_draws(samples, Recipe(frames_per_clip=8), np.random.default_rng(0))
    assert Counter(draw.sample.label for draw in draws) == {"rare": 20, "long": 20, "many": 20}
    assert len({draw.frame for draw in draws if draw.sample.label == "long"}) > 15


def test_patients_come_from_tags_and_copies_and_else_from_the_file(tmp_path):
    (folder := tmp_path / "four").mkdir()
    for number, patient in enumerate(["ID-A", "ID-A", "ID-B"]):
        save(dicom(scan(seed=number), PatientID=patient), folder / f"{number}.dcm")
    shutil.copy(write_video(folder / "3.avi", [scan() * 0, *scans(count=2)]), folder / "4.avi")
    notes, progress = [], Progress()
    progress.note = notes.append
    samples = read_samples(tmp_path, progress)
    assert [item.patient for item in samples] == [0, 0, 1, 2, 2]
    assert samples[3].usable.tolist() == [1, 2]
    assert "2 of 5 files have no patient" in notes[0]

    cut(folder / "4.avi", 0.9)
    with pytest.raises(InputError, match=r"4\.avi: is cut short"):
        read_samples(tmp_path, SILENT)


@pytest.mark.parametrize(("cells", "patients"), [(["p1", ""], [0, 0]), (["p1", "p2"], [0, 1])])
def test_a_tag_fills_gaps_in_the_patient_column_but_does_not_override_it(tmp_path, cells, patients):
    rows = [f"{save(dicom(scan(seed=at), PatientID='X'), tmp_path / f'{at}.dcm').name},a,{cells[at]}" for at in (0, 1)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,patient", *rows]))
    assert [item.patient for item in read_samples(tmp_path, SILENT)] == patients


def test_batches_do_not_depend_on_workers_or_on_where_they_start(table):
    samples = [item for item in read_samples(table, SILENT) if item.label != "other"]
    chunks = Chunks(samples, ["four", "two"], Recipe(size_px=32, batch_size=8, synthetic_unknowns=0.3), epoch=0)
    here, there = list(chunks.batches(0)), list(chunks.batches(2, start=11))
    assert len(here) == chunks.batch_count == len(there) + 11
    assert all(torch.equal(first[0], second[0]) for first, second in zip(here[11:], there, strict=True))
    assert set(torch.cat([batch.targets for batch in here]).tolist()) == {0, 1, 2}
