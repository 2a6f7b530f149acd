import json
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

from edge_infer import ViewClassifier, open_video
from edge_infer.errors import BackendError, UsageError
from edge_infer.export.views import export_views
from edge_infer.model_folder import ModelFolder
from edge_infer.progress import SILENT
from edge_infer.scorers import SCORERS
from edge_infer.sources import Clip
from edge_infer.training.evaluation import evaluate_views
from edge_infer.training.evaluation.folds import cross_validate
from edge_infer.training.recipe import Recipe
from edge_infer.training.views import train_views
from edge_infer.training.views.checkpoint import ViewCheckpoint
from edge_infer.training.views.splits import find_splits
from tests.support.scans import cli, cut, scan, scans, without, write_video

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture(scope="module")
def newcomers(tmp_path_factory):
    """Eight patients. The view `two` is always upside down, so it is always rejected."""
    root, rows = tmp_path_factory.mktemp("newcomers"), ["path,label,patient,source"]
    for patient in range(8):
        write_video(root / f"four{patient}.avi", scans("four", 4, 900 + patient))
        Image.fromarray(scan("other", 900 + patient)).save(root / f"other{patient}.png")
        source = f"secret-{patient},{HOSTILE if patient % 2 else 'ward'}"
        rows += [f"four{patient}.avi,FOUR,{source}", f"other{patient}.png,{HOSTILE},{source}"]
    Image.fromarray(scan("two", 900)[::-1]).save(root / "two.png")
    (root / "labels.csv").write_text("\n".join([*rows, "two.png,two,secret-0,ward"]))
    return root / "labels.csv"


def test_a_model_is_measured_as_it_runs_with_no_torch(model, model_path, newcomers, tmp_path):
    output, report = tmp_path / "figures.json", tmp_path / "new" / "report.html"
    done = without(["torch"], "evaluate", model_path, "--data", newcomers, "--output", output, "--report", report)
    assert done.returncode == 0, done.stderr
    figures = json.loads(output.read_text())
    frames, clips = figures["frames"], figures["clips"]
    assert (frames["count"], frames["known"], clips["count"], figures["patients"]) == (41, 33, 17, 8)

    files = sorted(newcomers.parent.glob("*[0-9o].[ap]*"))
    scores = [(f.stem.startswith("other"), r.raw_score) for f in files for r in model.stream(open_video(f))]
    assert frames["auroc"]["value"] == pytest.approx(roc_auc_score(*zip(*scores, strict=True)), abs=0.01)
    assert frames["auroc"]["low"] <= frames["auroc"]["value"] <= frames["auroc"]["high"]
    assert clips["by_view"]["two"]["accepted"]["value"] == 0 < clips["accepted_right"]["value"]
    assert clips["confusion"]["counts"]["two"] == [0, 0, 1]
    assert {name: part["count"] for name, part in clips["by_source"].items()} == {HOSTILE: 8, "ward": 9}

    page = report.read_text()
    assert page.count("<svg") == 3
    assert not re.search("<script|secret|src=|href=|nan", page)
    assert "AUPR-Out" in page
    assert "AUPR-Out" in done.stdout


def test_with_only_known_views_the_rankings_are_absent(model_path, newcomers):
    (only := newcomers.with_name("only.csv")).write_text("path,label\nfour0.avi,four\n")
    found = evaluate_views(model_path, only)
    assert found.figures["clips"]["auroc"]["value"] is None
    assert "There is no ROC curve" in found.page()


def test_a_checkpoint_is_measured_with_every_scorer_and_never_on_its_own_patients(checkpoint, table, newcomers):
    scorers = evaluate_views(checkpoint, newcomers).figures["scorers"]
    assert list(scorers) == list(SCORERS)
    assert scorers["normalised-mahalanobis"]["auroc"]["value"] > 0.8
    with pytest.raises(UsageError, match="took part in training"):
        evaluate_views(checkpoint, table)
    with pytest.raises(UsageError, match="has no test patients"):
        evaluate_views(checkpoint)


def test_a_relative_scorer_is_deployed(table, tmp_path):
    """An untrained backbone's views lie close together, which is when relative scores fall below 0."""
    train_views(table, tmp_path / "checkpoint", Recipe("test_efficientnet", False, 64, epochs=0, unknown=("other",)))
    manifest = export_views(tmp_path / "checkpoint", tmp_path / "model", scorer="relative-mahalanobis")
    assert manifest.scorer.floor < 0
    cli("run", write_video(tmp_path / "a.avi", scans()), "--model", tmp_path / "model", "--overlay", tmp_path / "a.mp4")
    with ViewClassifier.load(tmp_path / "model") as model:
        results = list(model.stream(scans("two")))
    assert results[-1].view == "two"
    assert min(result.raw_score for result in results) < 0, "which no plain distance is"

    network = ModelFolder.open(tmp_path / "model").network()
    near_zero = replace(network, probe_scores=[0.0] * 3)
    near_zero.check_probes(lambda _: {"distances": np.array([[1e-3]])})  # rounding, though infinitely far as a share
    with pytest.raises(BackendError, match="cannot be trusted"):
        near_zero.check_probes(lambda _: {"distances": np.array([[-manifest.scorer.floor]])})


def test_folds_test_each_patient_once_and_exposed_unknowns_are_no_test(table, tmp_path):
    recipe = Recipe("test_efficientnet", False, 32, 1, 16, unknown=("other",), outlier_exposure=True, frames_per_clip=2)
    found = cross_validate(table, tmp_path / "folds", 2, recipe)
    assert found.figures["clips"]["count"] == 64
    assert json.loads((tmp_path / "folds" / "report.json").read_text()) == found.figures
    first, second = (ViewCheckpoint.read(tmp_path / "folds" / name) for name in found.figures["folds"])
    assert all((split == "test") != (second.splits[digest] == "test") for digest, split in first.splits.items())
    roles = find_splits(first, None, SILENT)
    assert not {s.patient for s in roles.test} & {s.patient for s in roles.training + roles.calibration}
    assert (first.classes, first.new_network(False).classifier.out_features) == (["four", "two"], 3)
    assert "train" not in [first.splits[sample.digest] for sample in roles.unknown + roles.test]
    assert np.isfinite(found.figures["frames"]["auroc"]["value"])


def test_wrong_calls_fail_before_any_work(model_path, newcomers, table, tmp_path):
    assert "ends in .html" in cli("evaluate", model_path, "--data", newcomers, "--report", newcomers, status=2).stderr
    assert "--data" in cli("evaluate", model_path, status=2).stderr
    with pytest.raises(UsageError, match="expected 2 to 20"):
        cross_validate(table, tmp_path / "folds", 1)


def test_a_models_files_are_decoded_once_and_every_bad_one_is_named(model_path, newcomers, tmp_path, monkeypatch):
    decoded, frames = [], Clip.frames
    monkeypatch.setattr(Clip, "frames", lambda clip, *given: decoded.append(clip.path) or frames(clip, *given))
    evaluate_views(model_path, newcomers)
    assert len(decoded) == len(set(decoded)) == 17

    (tmp_path / "four").mkdir()
    cut(write_video(tmp_path / "four" / "cut.avi", scans()))
    Image.fromarray(scan() * 0).save(tmp_path / "four" / "dark.png")
    errors = cli("evaluate", model_path, "--data", tmp_path, status=1).stderr
    assert "cut.avi: is cut short" in errors
    assert "dark.png: shows nothing but blank frames" in errors


def test_a_checkpoint_is_not_measured_on_new_files_of_its_patients(checkpoint, table, tmp_path):
    Image.fromarray(scan("four", 990)).save(tmp_path / "later.png")
    (follow_up := table.with_name("follow-up.csv")).write_text(
        f"path,label,patient\n{tmp_path}/later.png,four,person-3"
    )
    with pytest.raises(UsageError, match=r"later\.png: its patient took part in training"):
        evaluate_views(checkpoint, follow_up)
