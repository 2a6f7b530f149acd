"""Whatever a command does is one import from `edge_infer`, for either task."""

import json
import shutil

import pytest

import edge_infer
from edge_infer import calibrate, evaluate, export_model, open_video, run_files
from edge_infer.errors import UsageError
from edge_infer.sources import films
from tests.support.films import write_films
from tests.support.scans import cli, scans, write_video


def test_every_public_name_loads():
    names = [name for name in dir(edge_infer) if name in edge_infer._HOMES]
    assert {"calibrate", "enroll", "evaluate", "run_files", "train_views"} <= set(names)
    assert [getattr(edge_infer, name).__name__ for name in names] == names


def test_run_files_does_as_the_command_does(model_path, tmp_path):
    clip = write_video(tmp_path / "clip.avi", scans("two", 5))
    outputs = {name: tmp_path / f"{name}.{suffix}" for name, suffix in (("overlay", "mp4"), ("report", "html"))}
    found, missing = run_files([str(clip), "gone.avi"], model_path, output=tmp_path / "rows.jsonl", **outputs)
    printed = json.loads(cli("run", clip, "--model", model_path, "--json").stdout)
    assert (found.result.view, found.result.score) == ("two", pytest.approx(printed["score"]))
    assert (found.failure, missing.failure.cause) == (None, "does not exist")
    assert len((tmp_path / "rows.jsonl").read_text().splitlines()) == 6
    assert len(list(open_video(outputs["overlay"]))) == 5
    assert "2 files: 1 two, 1 unreadable" in outputs["report"].read_text()
    assert run_files(clip, model_path, only=["four"])[0].result.reason == "not_wanted"


def test_run_files_tells_films_from_the_model_and_reads_each_once(xray_path, tmp_path, monkeypatch):
    paths = write_films(tmp_path / "films", "fluid", range(200, 203))
    read, file_kind = [], films.file_kind
    monkeypatch.setattr(films, "file_kind", lambda path: read.append(path) or file_kind(path))
    outcomes = run_files(tmp_path / "films", xray_path, report=tmp_path / "report.html")
    assert [outcome.result.best_label for outcome in outcomes] == ["fluid"] * 3
    assert (tmp_path / "report.html").read_text().count("<img") == 3
    assert read == paths


def test_calibrate_and_evaluate_tell_the_task_from_the_model(model_path, table, xray_path, film_table, tmp_path):
    write_films(tmp_path / "films", "clear", range(400, 425))
    assert calibrate(tmp_path / "films", tmp_path / "gate", xray_path).films >= 23
    assert set(evaluate(tmp_path / "gate", film_table).figures["classes"]) == {"clear", "fluid"}
    (tmp_path / "scans" / "four").mkdir(parents=True)
    shutil.copy(table.with_name("four0.png"), tmp_path / "scans" / "four")
    assert calibrate(tmp_path / "scans", tmp_path / "site", model_path).views["four"].patients == 1
    found = evaluate(tmp_path / "site", tmp_path / "scans", output=tmp_path / "figures.json")
    assert json.loads((tmp_path / "figures.json").read_text()) == found.figures
    assert found.figures["views"] == ["four", "two"]


def test_an_option_that_does_not_apply_is_refused(model_path, checkpoint, xray_path, xray_checkpoint, table, tmp_path):
    out = tmp_path / "out"
    for option, call in {
        "backend": lambda: calibrate(table, out, xray_path, backend="onnxruntime"),
        "half-weights": lambda: export_model(checkpoint, out, precision="fp16", half_weights=True),
        "scorer": lambda: export_model(xray_checkpoint, out, scorer="mahalanobis"),
        "crop": lambda: run_files(table, xray_path, crop=(0, 0, 9, 9)),
        "only": lambda: run_files(table, xray_path, only=["clear"]),
        "overlay": lambda: run_files(table, xray_path, overlay=tmp_path / "a.mp4"),
        "prevalence": lambda: evaluate(model_path, table, prevalence=0.1),
        "shots": lambda: evaluate(xray_path, table, shots=3),
        "report": lambda: evaluate(xray_checkpoint, report=tmp_path / "a.html"),
    }.items():
        with pytest.raises(UsageError, match=f"--{option} does not apply"):
            call()
    assert not list(tmp_path.iterdir())
    assert "--ways does not apply" in cli("evaluate", model_path, "--data", table, "--ways", 2, status=2).stderr
    assert "--stall need" in cli("run", "clip.avi", "--stall", 2, status=2).stderr
