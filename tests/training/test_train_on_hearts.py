import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from edge_infer import ViewClassifier
from edge_infer.data.samples import read_samples
from edge_infer.errors import UsageError
from edge_infer.export.views import export_views
from edge_infer.model_folder import ModelFolder
from edge_infer.progress import SILENT
from edge_infer.training.checkpoint import read_tensors
from edge_infer.training.recipe import Recipe
from edge_infer.training.views import train_views
from edge_infer.training.views.batches import Batch, Chunks, epoch_draws
from edge_infer.training.views.checkpoint import ViewCheckpoint
from edge_infer.training.views.depthwise import speed_up_depthwise
from edge_infer.training.views.objective import ViewObjective
from edge_infer.training.views.simulation.hearts import read_hearts
from edge_infer.training.views.simulation.samples import simulated_samples
from edge_infer.training.views.simulation.simulator import draw_view
from edge_infer.training.views.simulation.views import VIEWS
from edge_infer.training.views.splits import find_splits
from tests.support.scans import cli, scan

KEPT = ("A4C", "IVC", "PSAX")
SMALL = Recipe("test_efficientnet", False, 64, 1, 16, 0.004, unknown=tuple(sorted(VIEWS.keys() - KEPT)))


@pytest.fixture(scope="module")
def simulated_checkpoint(hearts, tmp_path_factory):
    out = tmp_path_factory.mktemp("simulated") / "checkpoint"
    small = ["--backbone", SMALL.backbone, "--no-pretrained", "--size", 64, "--batch-size", 16]
    recipe = ["--epochs", 1, "--simulated-frames", 160, *(f"--unknown={view}" for view in SMALL.unknown)]
    cli("train", "views", "--hearts", hearts, "--out", out, *small, *recipe)
    return out


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for label, shape in (("a4c", "four"), ("own", "two")):
        (root / label).mkdir()
        for seed in range(8):
            Image.fromarray(scan(shape, seed)).save(root / label / f"{seed}.png")
    return root


@pytest.fixture(scope="module")
def mixed_checkpoint(simulated_checkpoint, hearts, site):
    recipe = replace(SMALL, simulated_frames=32, start_from=str(simulated_checkpoint), freeze_early=True)
    train_views(site, out := simulated_checkpoint.with_name("mixed"), replace(recipe, bfloat16=True), hearts=hearts)
    return out


def test_hearts_alone_give_a_model_that_tells_their_views_apart(simulated_checkpoint, hearts, tmp_path):
    assert "threshold is set on simulated" in cli("export", simulated_checkpoint, "--out", tmp_path / "model").stderr
    heart, rng = read_hearts(hearts)[0], np.random.default_rng(0)
    with ViewClassifier.load(tmp_path / "model", "onnxruntime") as model:
        assert model.classes == KEPT == tuple(model.manifest.provenance["simulated_only"])
        right = [model.predict(draw_view(heart, view, rng)).best_view == view for view in KEPT * 30]
    assert np.mean(right) > 0.5, "chance is a third"
    assert ModelFolder.open(tmp_path / "model").head.unknowns.shape[0] > 100
    assert str(hearts) not in (tmp_path / "model" / "manifest.json").read_text()


def test_each_heart_has_one_role_and_only_real_patients_set_the_threshold(simulated_checkpoint, mixed_checkpoint):
    alone, mixed = (
        find_splits(ViewCheckpoint.read(at), None, SILENT) for at in (simulated_checkpoint, mixed_checkpoint)
    )
    assert {sample.patient for sample in alone.training}.isdisjoint(sample.patient for sample in alone.calibration)
    assert {sample.simulated for sample in mixed.calibration} == {False}
    assert {sample.simulated for sample in mixed.training} == {False, True}
    assert mixed.simulated_only == ["IVC", "PSAX"]
    assert {sample.label for sample in mixed.for_statistics if not sample.simulated} == {"own"}


def test_real_files_join_the_simulated_views_and_moved_hearts_are_found_again(mixed_checkpoint, hearts, tmp_path):
    moved = shutil.copytree(mixed_checkpoint, tmp_path / "checkpoint")
    replace(ViewCheckpoint.read(moved), hearts=str(tmp_path / "gone")).write(moved)
    with pytest.raises(UsageError, match="say where they are with --hearts"):
        export_views(moved, tmp_path / "model")
    manifest = export_views(moved, tmp_path / "model", hearts=hearts)
    assert manifest.classes == [*KEPT, "own"]
    assert str(mixed_checkpoint.parent) not in manifest.to_json()


def test_starting_from_a_checkpoint_keeps_frozen_layers_and_moves_the_rest(simulated_checkpoint, mixed_checkpoint):
    before, after = (read_tensors(at / "weights.safetensors")[0] for at in (simulated_checkpoint, mixed_checkpoint))
    for name in ("conv_stem.weight", "bn1.running_mean"):
        assert torch.equal(before[f"backbone.body.{name}"], after[f"backbone.body.{name}"])
    change = after["backbone.body.conv_head.weight"] - before["backbone.body.conv_head.weight"]
    assert 0 < change.abs().max() < 0.02
    assert torch.allclose(before["classifier.weight"], after["classifier.weight"][[0, 1, 2, 4]], atol=0.02)


def test_each_epoch_draws_fresh_pictures_and_mixes_them_with_real_ones(hearts, site):
    samples = simulated_samples(read_hearts(hearts)) + [s for s in read_samples(site, SILENT) if s.label == "own"]
    recipe = Recipe(size_px=32, batch_size=8, simulated_frames=24)
    first, second = (epoch_draws(samples, recipe, np.random.default_rng(epoch)) for epoch in (0, 1))
    assert {d for d in first if d.sample.simulated}.isdisjoint(second)
    batches = list(Chunks(samples, [*VIEWS, "own"], recipe, epoch=0).batches(0))
    real, targets = (torch.cat([getattr(batch, name) for batch in batches]) for name in ("real", "targets"))
    assert (len(real), int(real.sum())) == (32, 8)
    assert torch.equal(real, targets == len(VIEWS))


def test_a_real_picture_pushes_far_less_against_a_view_that_has_no_real_files(mixed_checkpoint):
    trained = ViewCheckpoint.read(mixed_checkpoint)
    task = ViewObjective(find_splits(trained, None, SILENT).training, trained, torch.device("cpu"), 0, [])
    logits = torch.zeros(2, len(trained.outputs), requires_grad=True)
    task.loss_of_each(logits, Batch(None, torch.tensor([0, 0]), torch.tensor([True, False]))).sum().backward()
    real, simulated = logits.grad[:, trained.outputs.index("PSAX")]
    assert 0 < real < simulated / 3


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
def test_the_fast_depthwise_backward_pass_gives_torchs_gradients(size, stride):
    torch.manual_seed(0)
    layer, maps = nn.Conv2d(19, 19, size, stride, size // 2, groups=19, bias=False), torch.randn(2, 19, 7, 4)

    def gradients():
        return torch.autograd.grad(layer(maps.requires_grad_()).square().sum(), (maps, layer.weight))

    expected = gradients()
    speed_up_depthwise(layer)
    assert type(layer) is not nn.Conv2d
    torch.testing.assert_close(gradients(), expected, atol=1e-4, rtol=1e-4)


def test_wrong_calls(hearts, tmp_path):
    shutil.copy(next(hearts.iterdir()), tmp_path)
    for data, recipe, given, cause in (
        (None, SMALL, None, "nothing to train on"),
        (tmp_path, replace(SMALL, simulated_frames=8), None, "needs --hearts"),
        (None, SMALL, tmp_path, "too few different hearts"),
        (None, replace(SMALL, freeze_early=True), hearts, "--no-pretrained"),
    ):
        with pytest.raises(UsageError, match=cause):
            train_views(data, tmp_path / "out", recipe, hearts=given)
