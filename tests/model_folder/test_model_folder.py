import hashlib
import json
import shutil

import pytest
import safetensors.numpy

from edge_infer import ViewClassifier
from edge_infer.errors import BackendError, ModelError, UsageError
from edge_infer.model_folder import ModelFolder
from edge_infer.model_folder.manifest import FORMAT_VERSION
from edge_infer.system import atomic
from tests.support.scans import cut, scan


@pytest.fixture
def copy(model_path, tmp_path):
    return shutil.copytree(model_path, tmp_path / "copy")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_round_trip(model_path, tmp_path):
    ModelFolder.open(model_path).write(tmp_path / "again")
    assert contents(tmp_path / "again") == contents(model_path)


def test_a_format_1_folder_gives_the_same_scores(copy, model):
    """It also holds a Gaussian of all frames, which its scorer may not use."""
    tensors = safetensors.numpy.load((copy / "head.safetensors").read_bytes())
    assert "global.means" not in tensors
    tensors |= {f"global.{name}": tensors[f"classes.{name}"][:1] for name in ("counts", "means")}
    head = safetensors.numpy.save(tensors | {"global.whitening": tensors["classes.whitening"]})
    (copy / "head.safetensors").write_bytes(head)
    fields = json.loads((copy / "manifest.json").read_text()) | {"format_version": 1}
    fields["files"]["head.safetensors"] = hashlib.sha256(head).hexdigest()
    (copy / "manifest.json").write_text(json.dumps(fields))
    with ViewClassifier.load(copy, "onnxruntime") as old:
        assert old.predict(scan("four")).score == model.predict(scan("four")).score


@pytest.mark.parametrize("name", ["manifest.json", "backbone.onnx", "head.safetensors"])
@pytest.mark.parametrize("damage", [cut, lambda path: path.unlink()])
def test_damaged_file_is_named(copy, name, damage):
    damage(copy / name)
    with pytest.raises(ModelError, match=name):
        ViewClassifier.load(copy)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"format_version": FORMAT_VERSION + 1, "new": 1}, ModelError, "upgrade edge-infer"),
        ({"task": "segmentation"}, ModelError, "upgrade edge-infer"),
        ({"classes": ["one"]}, ModelError, "does not describe"),
        ({"scorer": {"threshold": float("nan"), "temperature": 1}}, ModelError, "positive numbers"),
        ({"probe_scores": [1.0, 1.0, 1.0]}, BackendError, "cannot be trusted"),
    ],
)
def test_manifest_that_does_not_hold(copy, change, error, cause):
    (copy / "manifest.json").write_text(json.dumps(json.loads((copy / "manifest.json").read_text()) | change))
    with pytest.raises(error, match=cause):
        ViewClassifier.load(copy)


def test_only_a_model_folder_is_replaced_and_only_by_force(copy, tmp_path):
    model = ModelFolder.open(copy)
    with pytest.raises(UsageError, match="--force"):
        model.write(copy)
    (copy / "notes.txt").touch()
    with pytest.raises(UsageError, match=r"notes\.txt, so it is never replaced"):
        model.write(copy, force=True)
    (copy / "notes.txt").unlink()
    model.write(copy, force=True)
    assert list(tmp_path.iterdir()) == [copy]


def test_failed_write_leaves_the_old_folder(copy, monkeypatch):
    before, model = contents(copy), ModelFolder.open(copy)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(atomic.os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.write(copy, force=True)
    assert contents(copy) == before
    assert list(copy.parent.iterdir()) == [copy]
