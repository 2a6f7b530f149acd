import json
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from edge_infer import XrayClassifier
from edge_infer.data import nih
from edge_infer.data.samples import Sample
from edge_infer.errors import ModelError, UsageError
from edge_infer.export.xray import export_xray
from edge_infer.preprocess import prepare_film
from edge_infer.progress import SILENT, Progress
from edge_infer.training import trainer
from edge_infer.training.checkpoint import BEST_WEIGHTS
from edge_infer.training.fewshot.checkpoint import XrayCheckpoint
from edge_infer.training.fewshot.data import read_films
from edge_infer.training.fewshot.episodes import Episodes
from edge_infer.training.fewshot.evaluate import _summarise, evaluate_episodes
from edge_infer.training.fewshot.network import SubspaceLayers, XrayNetwork
from edge_infer.training.fewshot.train import train_fewshot
from edge_infer.training.recipe import FewShotRecipe
from edge_infer.training.views.checkpoint import ViewCheckpoint
from edge_infer.xray.enroll import enroll
from tests.support.films import film, write_films
from tests.support.scans import cli

HEADERS = (
    "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,View Position,"
    "OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y],",
    "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Sex,View Position,"
    "OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y]",
)


def sample(label, patient):
    return Sample(Path(), label, None, "0", np.zeros(1), patient)


@pytest.fixture
def frozen(xray_checkpoint):
    """A quick recipe on the trained backbone."""
    recipe = XrayCheckpoint.read(xray_checkpoint).recipe
    return replace(recipe, frozen=True, start_from=str(xray_checkpoint), epochs=2, episodes=10)


def test_every_class_is_tested_once_and_has_one_role_in_a_group():
    roles = np.array([[nih.split_of(name, group) for name in sorted(nih.CLASSES)] for group in range(1, 6)])
    assert ((roles == "test").sum(axis=0).tolist(), (roles == "train").sum(axis=1).tolist()) == ([1] * 15, [9] * 5)


@pytest.mark.parametrize("header", HEADERS)
def test_nih_table_keeps_patients_apart(tmp_path, header):
    labels = ["Mass"] * 20 + ["Atelectasis", "Mass", "Hernia", "Mass", "Atelectasis", "Mass|Edema"]
    patients = [*range(20), 20, 20, 21, 21, 21, 22]
    paths = write_films(tmp_path / "images_001" / "images", "clear", range(len(labels)))
    rows = [
        f"{path.name},{label},0,{who},50,F,PA,1,1,1,1" for path, label, who in zip(paths, labels, patients, strict=True)
    ]
    (tmp_path / "Data_Entry_2017.csv").write_text("\n".join([header, *rows, "absent.png,Mass,0,23,50,F,PA,1,1,1,1"]))
    splits = {paths.index(s.path): s.split for s in read_films(tmp_path, FewShotRecipe(), SILENT)}
    assert {at: split for at, split in splits.items() if at >= 20} == {20: "val", 22: "test"}
    assert sorted(splits[at] for at in range(20)) == ["calibration"] * 2 + ["train"] * 18


def test_no_patient_is_twice_in_an_episode():
    samples = [sample(label, patient) for label in "abcd" for patient in range(14) for _ in range(1 + patient % 3)]
    episodes = Episodes([*samples, sample("rare", 99)], 3, 2, 2, "test")
    assert episodes.too_small == ["rare"]
    for episode in episodes.fixed(50):
        assert len({samples[at].patient for at in episode.ravel()}) == 12
        assert sorted(len({samples[at].label for at in row}) for row in episode) == [1, 1, 1]
    with pytest.raises(UsageError, match="share too many patients"):
        Episodes(samples, 4, 2, 2, "test").draw(np.random.default_rng(0))
    with pytest.raises(UsageError, match="need 3 classes with 20 patients each, and a has 14"):
        Episodes(samples, 3, 10, 10, "test")


def test_losses_are_the_papers():
    torch.manual_seed(0)
    layers = SubspaceLayers(4, 6, 5, 3)
    pairs = combinations(layers.first.weight.view(4, -1), 2)
    assert layers.overlap().item() == pytest.approx(
        sum(torch.cosine_similarity(a, b, 0).abs().item() for a, b in pairs)
    )

    recipe = FewShotRecipe(backbone="test_efficientnet", features=6, subspaces=4, hidden=5, embedding=3, shots=2)
    network, features = XrayNetwork(recipe, 3, pretrained=False), torch.randn(3, 5, 6)
    embeddings = network.layers(features.flatten(0, 1))
    prototypes = embeddings.view(4, 3, 5, 3)[:, :, :2].mean(dim=2)
    shares = (-(torch.cdist(embeddings, prototypes) ** 2)).softmax(dim=2).mean(dim=0).view(3, 5, 3)
    losses = -torch.stack([shares[way, :, way] for way in range(3)]).log()
    expected = losses[:, :2].mean() + losses[:, 2:].mean() + network.layers.overlap()
    assert network.episode_loss(features).item() == pytest.approx(expected.item(), rel=1e-4)


def test_dsn_measures_from_a_class_subspace_and_not_its_mean():
    network = XrayNetwork(FewShotRecipe(backbone="test_efficientnet", method="dsn"), 3, pretrained=False)
    support = torch.tensor([[[[-1.0, 0], [1, 0]], [[9, 1], [9, 3]]]])  # along the x axis, and along x = 9
    assert network.choose(support, torch.tensor([[[20.0, 0]]])).tolist() == [0]


@pytest.mark.parametrize("changes", [{}, {"centred": True, "squared": False, "temperature": 3.0}])
def test_runtime_probabilities_match_torch(film_table, frozen, support, tmp_path, changes):
    trained = train_fewshot(film_table, tmp_path / "checkpoint", replace(frozen, **changes))
    manifest = export_xray(tmp_path / "checkpoint", tmp_path / "base")
    assert str(tmp_path.parent) not in manifest.to_json()
    enroll(support, tmp_path / "model", tmp_path / "base")
    network = trained.best_network(tmp_path / "checkpoint")[0]

    def embed(films):
        return network.embed(
            network.encoder.backbone(torch.tensor(np.stack([prepare_film(f, 64) for f in films]))[:, None])
        )

    queries = [film("clear", 1) // 2 + film("fluid", 1) // 2, film("both", 2), film("large heart", 3)]
    with torch.no_grad(), XrayClassifier.load(tmp_path / "model", "onnxruntime") as model:
        shots = (embed([film(name, 100 + at) for at in range(count)]) for name, count in (("clear", 5), ("fluid", 3)))
        prototypes = torch.stack([each.mean(dim=1, keepdim=True) for each in shots], dim=1)
        expected = network.log_probabilities(prototypes, embed(queries)).exp()
        np.testing.assert_allclose([[*r.probabilities.values()] for r in model.stream(queries)], expected, atol=1e-4)


def test_resume_gives_the_same_weights_and_a_frozen_backbone_stays(film_table, frozen, tmp_path, monkeypatch):
    class Killed(Progress):
        def track(self, items, title, total):
            for at, item in enumerate(items):
                if title.startswith("Epoch 2") and at == 4:
                    raise KeyboardInterrupt
                yield item

    monkeypatch.setattr(trainer, "SAVE_EVERY_S", 0)
    monkeypatch.setattr("edge_infer.training.fewshot.train._EpisodeObjective.judged_by", "val_loss")
    trained = train_fewshot(film_table, tmp_path / "whole", frozen)
    with pytest.raises(KeyboardInterrupt):
        train_fewshot(film_table, tmp_path / "broken", frozen, progress=Killed())
    train_fewshot(film_table, tmp_path / "broken", frozen)
    assert (tmp_path / "whole" / BEST_WEIGHTS).read_bytes() == (tmp_path / "broken" / BEST_WEIGHTS).read_bytes()
    (network, figures), (source, _) = (trained.best_network(Path(f)) for f in (tmp_path / "whole", frozen.start_from))
    assert figures["epoch"] == 2
    torch.testing.assert_close(network.encoder.state_dict(), source.encoder.state_dict())


def test_held_out_films_never_reach_training(film_table, frozen, xray_checkpoint, tmp_path):
    with pytest.raises(UsageError, match="films that are held out here"):
        train_fewshot(film_table, tmp_path / "other", replace(frozen, seed=1))
    rows = film_table.read_text().replace("fluid-20,train", "fluid-20,test")
    (swapped := film_table.with_name("swapped.csv")).write_text(rows)
    with pytest.raises(UsageError, match="was trained on patients who are tested here"):
        evaluate_episodes({"ours": xray_checkpoint}, data=swapped)
    with pytest.raises(UsageError, match="is not the data that was trained on"):
        export_xray(xray_checkpoint, tmp_path / "base", data=swapped)
    with pytest.raises(ModelError, match="is from `train fewshot`"):
        ViewCheckpoint.read(xray_checkpoint)


def test_evaluate_beside_baselines_and_ablations(film_table, frozen, tmp_path):
    train_fewshot(film_table, tmp_path / "ours", replace(frozen, epochs=1))
    options = ["--baselines", "--ablations", "--episodes", 40]
    methods = json.loads(cli("evaluate", "ours", *options, "--json", cwd=tmp_path).stdout)["methods"]
    assert [*methods][:4] == ["ours", "protonet", "dsn", "untrained"]
    assert (len(methods), [*methods["ours"]["classes"]]) == (9, ["both", "clear", "fluid", "large heart"])
    for name, method in methods.items():
        accuracy = method["mean"]["accuracy"]
        assert accuracy["low"] <= accuracy["value"] <= accuracy["high"]
        assert name == "untrained" or accuracy["value"] > 0.7
    with pytest.raises(UsageError, match="only subspaces and protonet can be exported"):
        export_xray(next(tmp_path.glob("ours-comparisons/*/dsn")), tmp_path / "base")


def test_intervals_count_patients_and_not_queries():
    samples = [sample(label, patient) for patient, label in enumerate("aaaabbbb")]
    asked, given = np.arange(8), np.array([0, 0, 0, 4, 4, 4, 4, 4])
    once, often = (_summarise(samples, "ab", np.tile(asked, n), np.tile(given, n)) for n in (1, 100))
    assert once == often
    assert (once["classes"]["a"]["accuracy"]["value"], once["classes"]["b"]["f1"]["value"]) == (0.75, round(8 / 9, 4))
    assert once["classes"]["a"]["accuracy"]["low"] < 0.5


def test_evaluate_an_enrolled_model(xray_path, film_table):
    report = json.loads(cli("evaluate", xray_path, "--data", film_table, "--prevalence", 0.1, "--json").stdout)
    paths = [
        film_table.with_name(line.split(",")[0]) for line in film_table.read_text().splitlines() if ",test" in line
    ]
    truth = np.array([path.name.startswith("fluid") for path in paths])
    with XrayClassifier.load(xray_path, "onnxruntime") as model:
        results = model.predict_batch(paths)
    given = np.array([result.label == "fluid" for result in results])
    hits, false_alarms = given[truth].mean(), given[~truth].mean()
    expected = {
        "auroc": roc_auc_score(truth, [r.probabilities["fluid"] if r.accepted else -1 for r in results]),
        "sensitivity": hits,
        "specificity": 1 - false_alarms,
        "precision": 0.1 * hits / (0.1 * hits + 0.9 * false_alarms),
    }
    assert {name: report["classes"]["fluid"][name]["value"] for name in expected} == pytest.approx(expected, abs=1e-4)
    assert "precision at 5.0%" in cli("evaluate", "--model", xray_path, "--data", film_table).stdout


def test_fp16_chest_model_is_fitted_again(xray_checkpoint, xray_base, tmp_path):
    manifest = export_xray(xray_checkpoint, tmp_path / "half", precision="fp16")
    assert manifest.provenance["precision"]["accuracy"]["fp16"] > 0.8
    assert manifest.scorer.threshold != json.loads((xray_base / "manifest.json").read_text())["scorer"]["threshold"]
