import inspect
import json
import subprocess
import time
from dataclasses import asdict, replace

import pytest
import torch

from edge_infer import ViewClassifier
from edge_infer.cli.train import views
from edge_infer.errors import ModelError, UsageError
from edge_infer.progress import Progress
from edge_infer.training import trainer
from edge_infer.training.checkpoint import read_tensors
from edge_infer.training.network import Backbone
from edge_infer.training.recipe import Recipe
from edge_infer.training.views import train_views
from edge_infer.training.views.checkpoint import ViewCheckpoint
from tests.support.scans import TINY_RECIPE, cli, command, scans

SMALL = Recipe("test_efficientnet", False, 32, epochs=3, batch_size=16, frames_per_clip=2, unknown=("other",))


class Watch(Progress):
    """Keeps the notes, and interrupts training in its second epoch if asked to."""

    def __init__(self, interrupt=False):
        self.notes, self.interrupt = [], interrupt

    def note(self, message):
        self.notes.append(message)

    def track(self, items, title, total):
        for number, item in enumerate(items):
            if self.interrupt and title.startswith("Epoch 2") and number == 2:
                raise KeyboardInterrupt
            yield item


def test_defaults_are_the_papers_on_the_command_line_too():
    recipe = Recipe()
    assert (recipe.backbone, recipe.size_px, recipe.epochs) == ("efficientnet_b3", 224, 200)
    assert (recipe.learning_rate, recipe.label_smoothing) == (1e-3, 0.1)
    options = {name: option.default for name, option in inspect.signature(views).parameters.items()}
    options |= {"unknown": ()}
    assert asdict(recipe).items() <= options.items()


def test_training_from_scratch_names_new_scans_and_rejects_an_unknown_view(table, tmp_path):
    cli("train", "views", "--data", table, "--out", tmp_path / "checkpoint", *TINY_RECIPE, "--epochs", 40)
    cli("export", tmp_path / "checkpoint", "--out", tmp_path / "model")
    with ViewClassifier.load(tmp_path / "model", "onnxruntime") as model:
        for shape, view in (("four", "four"), ("two", "two"), ("other", None)):
            views = [model.predict(picture).view for picture in scans(shape, 20, seed=900)]
            assert views.count(view) >= 18, shape


def test_resumed_run_ends_exactly_as_an_unbroken_one(table, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SAVE_EVERY_S", 0)
    monkeypatch.setattr("edge_infer.training.distributed.device", lambda: torch.device("cpu"))
    train_views(table, tmp_path / "unbroken", SMALL, progress=(unbroken := Watch()))
    with pytest.raises(KeyboardInterrupt):
        train_views(table, tmp_path / "broken", SMALL, progress=Watch(interrupt=True))
    train_views(table, tmp_path / "broken", SMALL, progress=(resumed := Watch()))

    assert resumed.notes[-3].startswith("Resuming at step")
    assert resumed.notes[-2:] == unbroken.notes[-2:]
    (first, facts), (second, _) = (
        read_tensors(tmp_path / run / "weights.safetensors") for run in ("unbroken", "broken")
    )
    assert all(torch.equal(first[name], second[name]) for name in first)
    losses = [float(note.split("val_loss ")[1].split(",")[0]) for note in unbroken.notes[-3:]]
    assert facts["val_loss"] == pytest.approx(min(losses), abs=1e-4)


def test_resumes_after_a_kill(table, tmp_path):
    small = ["--backbone", "test_efficientnet", "--no-pretrained", "--size", 32, "--epochs", 8]
    arguments = ["train", "views", "--data", table, "--out", tmp_path / "out", *small]
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "val_loss" in line)
        time.sleep(0.05)
        process.kill()
    log = cli(*arguments).stderr
    assert ("Resuming" in log, "Epoch 1/8: val" in log, "Epoch 8/8: val" in log) == (True, False, True)


def test_checkpoint_holds_no_unknown_view_and_no_patient(checkpoint):
    text = (checkpoint / "checkpoint.json").read_text()
    assert json.loads(text)["classes"] == ["four", "two"]
    assert "person-" not in text
    assert sorted(path.name for path in checkpoint.iterdir()) == ["checkpoint.json", "weights.safetensors"]


def test_a_checkpoint_is_never_overwritten_by_other_settings(table, checkpoint):
    before, recipe = (checkpoint / "weights.safetensors").read_bytes(), ViewCheckpoint.read(checkpoint).recipe
    with pytest.raises(UsageError, match="another seed"):
        train_views(table, checkpoint, replace(recipe, seed=1))
    train_views(table, checkpoint, recipe, progress=(watch := Watch()))
    assert "already finished" in watch.notes[-1]
    assert (checkpoint / "weights.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"unknown": ("othre",)}, UsageError, "no file is labelled 'othre'"),
        ({"unknown": ("other", "two")}, UsageError, "at least two"),
        ({"backbone": "hf-hub:someone/resnet18"}, UsageError, "not a timm model"),
        ({"backbone": "test_resnet", "pretrained": True}, ModelError, "--no-pretrained"),
    ],
)
def test_wrong_recipe_writes_nothing(table, tmp_path, change, error, cause):
    with pytest.raises(error, match=cause):
        train_views(table, tmp_path / "out", replace(SMALL, **change))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "width"), [("mobilenetv3_small_050", 1024), ("test_vit", 64), ("resnet10t", 512)])
def test_other_families_of_backbone(name, width):
    assert Backbone(name, 64, pretrained=False)(torch.zeros(3, 1, 64, 64, dtype=torch.uint8)).shape == (3, width)
