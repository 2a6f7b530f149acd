"""Every command that splits or calibrates keeps a patient on one side."""

import shutil
from pathlib import Path

import pytest
from PIL import Image

from edge_infer import Recipe, calibrate, cross_validate, enroll, evaluate, export_model, train_fewshot, train_views
from edge_infer.data.labels import read_labels
from edge_infer.data.reading import file_digest
from edge_infer.data.splits import carried_splits, trained_splits, with_patients_splits
from edge_infer.errors import UsageError
from edge_infer.progress import SILENT, Progress
from edge_infer.system import atomic
from tests.support.scans import dicom, save, scan

RELEASED = Path(__file__).parents[1] / "released/format-1"
COMMANDS = {
    "calibrate views": lambda data, out: calibrate(data, out, RELEASED / "view-model"),
    "calibrate chest": lambda data, out: calibrate(data, out, RELEASED / "xray-model"),
    "enroll": lambda data, out: enroll(data, out, RELEASED / "xray-model"),
    "evaluate views": lambda data, out: evaluate(RELEASED / "view-model", data, output=out),
    "evaluate chest": lambda data, out: evaluate(RELEASED / "xray-model", data, output=out),
    "evaluate checkpoint": lambda data, out: evaluate(RELEASED / "view-checkpoint", data, output=out),
    "train views": lambda data, out: train_views(data, out, Recipe(pretrained=False, epochs=0)),
    "folds": lambda data, out: cross_validate(data, out, 2, Recipe(pretrained=False, epochs=0)),
    "train fewshot": train_fewshot,
}


def write_table(path, *rows):
    """Each row is a seed, a patient, a split and a DICOM tag. A file with no tag is a PNG."""
    path.parent.mkdir(exist_ok=True)
    lines = ["path,label,patient,split"]
    for seed, patient, split, tag in rows:
        file = path.with_name(f"{seed}.dcm" if tag else f"{seed}.png")
        if tag:
            save(dicom(scan(seed=seed), PatientID=tag), file)
        else:
            Image.fromarray(scan(seed=seed)).save(file)
        lines.append(f"{file.name},{['four', 'two'][seed % 2]},{patient},{split}")
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("command", COMMANDS)
def test_a_patient_in_two_splits_is_refused(command, tmp_path):
    table = write_table(tmp_path / "t.csv", (0, "4711", "train", ""), (1, "004711.0", "test", ""))
    with pytest.raises(UsageError, match=r"png: is in \w+, but .*png is in .*keep each patient in one split") as caught:
        COMMANDS[command](table, tmp_path / "out.json")
    assert "4711" not in str(caught.value).replace(str(tmp_path), "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.png", "1.png", "t.csv"]


@pytest.mark.parametrize("command", [*COMMANDS.values(), export_model], ids=[*COMMANDS, "export"])
def test_a_second_writer_is_refused_before_it_reads_anything(command, tmp_path):
    source = RELEASED / "view-checkpoint" if command is export_model else tmp_path / "absent.csv"
    with atomic.claim(tmp_path / "out.json"), pytest.raises(UsageError, match="another run is writing it"):
        command(source, tmp_path / "out.json")


def test_a_leak_through_a_tag_or_a_copy_is_refused(tmp_path):
    tagged = write_table(tmp_path / "t.csv", (0, "", "train", "A"), (1, "", "test", "A"))
    copied = write_table(tmp_path / "u.csv", (2, "p", "train", ""), (4, "q", "test", ""))
    shutil.copy(tmp_path / "2.png", tmp_path / "4.png")
    for table in (tagged, copied):
        with pytest.raises(UsageError, match="keep each patient in one split"):
            with_patients_splits(read_labels(table), SILENT)


def test_a_row_with_no_split_has_its_patients(tmp_path):
    rows = (0, "p", "test", ""), (1, "p", "", ""), (2, "q", "", ""), (3, "", "val", "A"), (4, "", "", "A")
    files = with_patients_splits(read_labels(write_table(tmp_path / "t.csv", *rows)), SILENT)
    assert [file.split for file in files] == ["test", "test", None, "val", "val"]


def test_rounded_ids_are_pointed_out(tmp_path):
    notes, progress = [], Progress()
    progress.note = notes.append
    read_labels(write_table(tmp_path / "t.csv", (0, "9.87654E+11", "", ""), (1, "1.7E+01", "", "")), progress)
    assert "has rounded 1 of the patient cells" in notes[0]


@pytest.mark.parametrize(("folder", "by_name"), [("site", "train"), ("other site", None)])
def test_a_trainings_patients_are_recognised_in_other_data(tmp_path, folder, by_name):
    earlier = write_table(tmp_path / "site/train.csv", (0, "1", "", ""), (1, "2", "", "A"))
    splits = {file_digest(file.path): split for file, split in zip(read_labels(earlier), ["train", "val"], strict=True)}
    data = write_table(tmp_path / folder / "test.csv", (2, "1", "", ""), (3, "", "", "A"), (4, "3", "", "B"))
    carried = carried_splits(splits, earlier, data, SILENT)
    assert [carried.get(file_digest(file.path)) for file in read_labels(data)] == [by_name, "val", None]


def test_a_patient_whom_a_training_split_in_two_counts_as_trained_on():
    splits = {"a": "calibration", "b": "train", "c": "test", "d": "calibration"}
    assert trained_splits([(0, "a"), (0, "b"), (0, "c"), (1, "d"), (2, "e")], splits) == {0: "train", 1: "calibration"}
