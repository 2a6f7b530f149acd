import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from edge_infer import ViewClassifier
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.errors import ModelError, UsageError
from edge_infer.export import pipeline, views
from edge_infer.model_folder import ModelFolder
from edge_infer.training import fit
from edge_infer.training.checkpoint import FORMAT_VERSION
from edge_infer.training.recipe import Recipe
from edge_infer.training.views import train_views
from edge_infer.training.views.checkpoint import ViewCheckpoint
from tests.support.scans import scan


def test_graph_takes_grey_pixels_in_batches_of_any_size(checkpoint, model_path):
    graph = (model_path / "backbone.onnx").read_bytes()
    network, _ = ViewCheckpoint.read(checkpoint).best_network(checkpoint)
    for batch in (1, 5):
        pixels = np.random.default_rng(batch).integers(0, 256, (batch, 1, 64, 64), np.uint8)
        with torch.no_grad():
            expected = network.backbone.body(torch.from_numpy(pixels) / 127.5 - 1)
        np.testing.assert_allclose(OnnxSession(graph, 1)(pixels), expected, rtol=1e-3, atol=1e-4)
    assert "ReduceMean" not in {node.op_type for node in onnx.load_from_string(graph).graph.node}


def test_model_holds_no_path_and_no_patient(model_path, table):
    for path in model_path.iterdir():
        for secret in (str(table.parent), "site-packages", "network.py", "person-"):
            assert secret.encode() not in path.read_bytes(), path.name


def test_manifest_reports_what_was_measured(model):
    calibration = model.manifest.calibration
    assert (calibration["method"], calibration["false_rejection_rate"]) == ("cross-fit", 0.05)
    assert calibration["measured"]["frames_rejected"] <= 0.05
    assert calibration["measured"]["unknown_clips_rejected"] >= 0.75


def test_half_weights_moved_data_and_patients_kept_apart(checkpoint, model_path, table, tmp_path, monkeypatch):
    moved = shutil.copytree(table.parent, tmp_path / "moved") / table.name
    used, extract = [], fit.extract_features
    monkeypatch.setattr(fit, "extract_features", lambda *given: used.append(given[0]) or extract(*given))
    manifest = views.export_views(
        checkpoint, tmp_path / "half", data=moved, half_weights=True, false_rejection_rate=0.3
    )

    splits = ViewCheckpoint.read(checkpoint).splits
    assert [{splits[sample.digest] for sample in samples} for samples in used] == [{"train"}, {"calibration"}]
    half, full = ModelFolder.open(tmp_path / "half"), ModelFolder.open(model_path)
    assert len(half.backbone) < 0.6 * len(full.backbone)
    assert not np.array_equal(half.head.scorer.classes.means, full.head.scorer.classes.means), (
        "they must be fitted after rounding"
    )
    assert manifest.calibration["method"] == "conformal"
    assert manifest.scorer.threshold < full.manifest.scorer.threshold


def test_model_that_decides_differently_is_not_written(checkpoint, model_path, tmp_path, monkeypatch):
    graph = onnx.load(model_path / "backbone.onnx")
    stem = next(tensor for tensor in graph.graph.initializer if list(tensor.dims)[1:] == [1, 3, 3])
    stem.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(stem), stem.name))
    monkeypatch.setattr(pipeline, "backbone_graph", lambda *_: graph.SerializeToString())
    with pytest.raises(ModelError, match=r"[1-9]\d* of \d+ decisions changed"):
        views.export_views(checkpoint, tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_zero_epochs_on_three_stills_of_each_view(table, tmp_path):
    for label in ("four", "two"):
        (tmp_path / "data" / label).mkdir(parents=True)
        for patient in (0, 3, 6):
            shutil.copy(table.parent / f"{label}{patient}.png", tmp_path / "data" / label)
    train_views(tmp_path / "data", tmp_path / "checkpoint", Recipe("test_resnet", False, 64, epochs=0))
    views.export_views(tmp_path / "checkpoint", tmp_path / "model")
    with ViewClassifier.load(tmp_path / "model") as model:
        assert model.predict(scan()).score < model.predict(255 - scan()).score


def test_refusals(checkpoint, model_path, tmp_path):
    with pytest.raises(UsageError, match="--force"):
        views.export_views(checkpoint, model_path)
    with pytest.raises(ModelError, match="is a checkpoint"):
        ViewClassifier.load(checkpoint)
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    replace(ViewCheckpoint.read(copy), data=str(tmp_path / "gone")).write(copy)
    with pytest.raises(UsageError, match="--data"):
        views.export_views(copy, tmp_path / "model")
    trained = ViewCheckpoint.read(checkpoint)
    replace(trained, splits={digest[::-1]: split for digest, split in trained.splits.items()}).write(copy)
    with pytest.raises(UsageError, match="lacks 60 of the files that training used"):
        views.export_views(copy, tmp_path / "model")
    replace(ViewCheckpoint.read(copy), format_version=FORMAT_VERSION + 1).write(copy)
    with pytest.raises(ModelError, match="upgrade"):
        views.export_views(copy, tmp_path / "model")
