"""What release 0.1.0 wrote still opens and decides as it did, and what its docs import is still there."""

import importlib
import json
import shutil
from pathlib import Path

import pytest

from edge_infer import ViewClassifier, XrayClassifier, calibrate, enroll, export_model, train_views
from edge_infer.progress import Progress
from edge_infer.training.views.checkpoint import ViewCheckpoint

STORED = Path(__file__).with_name("format-1")
EXPECTED = json.loads((STORED / "expected.json").read_text())
DOCUMENTED = {
    "": "Camera ViewClassifier XrayClassifier open_video Frame FrameResult ClipResult LiveResult XrayResult",
    ".archive": "Job list_files run_archive",
    ".backends": "BACKENDS",
    ".backends.base": "Backend",
    ".bench": "bench comparison_table",
    ".doctor": "diagnose",
    ".errors": "BackendError EdgeInferError EngineMissingError InputError ModelError UsageError",
    ".export.build": "build",
    ".export.caches": "fill_caches",
    ".export.stand_in": "write_stand_in",
    ".export.views": "export_views",
    ".export.xray": "export_xray",
    ".kernels.cuda.memory": "to_host",
    ".kernels.head": "Head",
    ".kernels.mahalanobis": "MahalanobisHead mahalanobis",
    ".kernels.subspace_vote": "SubspaceHead fold_batch_norm subspace_vote",
    ".model_folder": "ModelFolder",
    ".outputs.overlay": "OverlayWriter",
    ".outputs.preview": "Preview",
    ".outputs.report": "Report",
    ".outputs.rows": "RowWriter",
    ".preprocess": "prepare",
    ".progress": "Progress",
    ".scorers": "SCORERS FeatureScorer",
    ".synthetic": "FOUR_CHAMBERS draw_scan",
    ".training.evaluation": "evaluate_views",
    ".training.evaluation.folds": "cross_validate",
    ".training.fewshot.evaluate": "evaluate_episodes train_comparisons",
    ".training.fewshot.evaluate_model": "evaluate_model",
    ".training.fewshot.train": "train_fewshot",
    ".training.recipe": "Recipe",
    ".training.views": "train_views",
    ".views.calibrate": "calibrate_views",
    ".xray.calibrate": "calibrate_gate",
    ".xray.enroll": "enroll",
}


@pytest.mark.parametrize("path", DOCUMENTED)
def test_documented_names_are_at_home(path):
    module = importlib.import_module(f"edge_infer{path}")
    for name in DOCUMENTED[path].split():
        if callable(value := getattr(module, name)):
            assert value.__module__.startswith(module.__name__), f"{name} is only forwarded"


def check_views(folder, expected, tolerance=1e-3):
    with ViewClassifier.load(folder, "onnxruntime") as model:
        results = [model.classify(path) for path in sorted((STORED / "new-scans").iterdir())]
    assert [[r.view, r.reason, pytest.approx(r.score, rel=tolerance)] for r in results] == expected


def check_films(folder, tolerance=1e-3):
    with XrayClassifier.load(folder, "onnxruntime") as model:
        results = model.predict_batch(sorted((STORED / "new-films").iterdir()))
    assert [[r.label, r.reason, pytest.approx(r.score, rel=tolerance)] for r in results] == EXPECTED["xray-model"]
    assert [r.probabilities["fluid"] for r in results] == pytest.approx(EXPECTED["probabilities"], abs=tolerance)


@pytest.mark.parametrize("name", ["view-model", "site-model"])
def test_view_models(name):
    check_views(STORED / name, EXPECTED[name])


def test_an_enrolled_model_decides_and_can_be_enrolled_again(tmp_path):
    check_films(STORED / "xray-model")
    enroll(STORED / "films", tmp_path / "model", STORED / "xray-model")
    check_films(tmp_path / "model")


def test_a_view_model_can_be_calibrated(tmp_path):
    calibrate(STORED / "scans", tmp_path / "model", STORED / "view-model")
    check_views(tmp_path / "model", EXPECTED["site-model"])


def test_a_view_checkpoint_exports_the_model_that_it_did(tmp_path):
    export_model(STORED / "view-checkpoint", tmp_path / "model", data=STORED / "scans", half_weights=True)
    check_views(tmp_path / "model", EXPECTED["view-model"], tolerance=0.01)


def test_a_chest_checkpoint_exports_the_model_that_it_did(tmp_path):
    export_model(STORED / "xray-checkpoint", tmp_path / "base", data=STORED / "films", half_weights=True)
    enroll(STORED / "films", tmp_path / "model", tmp_path / "base")
    check_films(tmp_path / "model", tolerance=0.01)


def test_a_stopped_training_goes_on(tmp_path):
    class Notes(list, Progress):
        note = list.append

    folder, notes = shutil.copytree(STORED / "stopped-checkpoint", tmp_path / "checkpoint"), Notes()
    train_views(STORED / "scans", folder, ViewCheckpoint.read(folder).recipe, progress=notes)
    assert [note[:9] for note in notes if note.startswith(("Resuming", "Epoch"))] == ["Resuming ", "Epoch 2/2"]
    assert not (folder / "resume.safetensors").exists()
