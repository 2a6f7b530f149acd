"""Scores checkpoints on the same episodes of their test classes, beside baselines and ablations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edge_infer.arrays import Floats
from edge_infer.data.samples import Sample, in_split
from edge_infer.errors import UsageError
from edge_infer.model_folder import CHECKPOINT
from edge_infer.progress import SILENT, Progress
from edge_infer.system.cache import short_hash
from edge_infer.training import distributed
from edge_infer.training.bootstrap import bootstrap_one
from edge_infer.training.checkpoint import BEST_WEIGHTS
from edge_infer.training.fewshot.checkpoint import XrayCheckpoint
from edge_infer.training.fewshot.data import note_unchecked, read_films
from edge_infer.training.fewshot.episodes import Episodes
from edge_infer.training.fewshot.features import film_features
from edge_infer.training.fewshot.train import train_fewshot
from edge_infer.training.recipe import TEST_EPISODES, FewShotRecipe

_MOST_EPISODES = 100_000
BASELINES: dict[str, dict[str, Any]] = {
    "protonet": {"method": "protonet"},
    "dsn": {"method": "dsn", "squared": True},
    "untrained": {"method": "nearest-mean", "start_from": None, "centred": False},
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "query-loss-only": {"support_loss": 0.0, "discriminative_loss": 0.0},
    "no-discriminative-loss": {"discriminative_loss": 0.0},
    "10-subspaces": {"subspaces": 10},
    "1-subspace": {"subspaces": 1},
    "no-subspaces": {"method": "nearest-mean"},
}


def check_episodes(**counts: int) -> None:
    for name, count in counts.items():
        least = 2 if name == "ways" else 1
        if not least <= count <= _MOST_EPISODES:
            raise UsageError(f"{name} is {count}; expected {least} to {_MOST_EPISODES:,}")


def train_comparisons(
    checkpoint: str | PathLike[str],
    variants: dict[str, dict[str, Any]],
    *,
    data: str | PathLike[str] | None = None,
    progress: Progress = SILENT,
) -> dict[str, Path]:
    """Train the checkpoint's recipe with each set of changes, in CHECKPOINT-comparisons. Finished ones are reused."""
    folder = Path(checkpoint).resolve()
    trained = XrayCheckpoint.read(folder)
    # Named after the checkpoint's content, so that one which was trained again gets new comparisons.
    key = short_hash(
        b"".join(path.read_bytes() for path in (folder / CHECKPOINT, folder / BEST_WEIGHTS) if path.exists())
    )
    folders = {name: folder.with_name(f"{folder.name}-comparisons") / key[:8] / name for name in variants}
    source = trained.find_data(None if Path(trained.data).exists() else data)
    for name, changes in variants.items():
        progress.note(f"Comparison: {name}")
        train_fewshot(source, folders[name], replace(trained.recipe, **changes), progress=progress)
    return folders


def evaluate_episodes(
    checkpoints: dict[str, Path],
    *,
    data: str | PathLike[str] | None = None,
    ways: int = FewShotRecipe.ways,
    shots: int = FewShotRecipe.shots,
    queries: int = FewShotRecipe.queries,
    episodes: int = TEST_EPISODES,
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """By name, each checkpoint's accuracy and F1 for every test class, and their means. The first gives the splits."""
    check_episodes(ways=ways, shots=shots, queries=queries, episodes=episodes)
    trained = {name: XrayCheckpoint.read(folder) for name, folder in checkpoints.items()}
    first = next(iter(trained.values()))
    samples = read_films(first.find_data(data), first.recipe, progress, hold_out=False)
    if not (tested := in_split(samples, "test")):
        raise UsageError("the data has no test split; give a table with rows whose split is test")
    patients = {sample.patient for sample in tested}
    for name, checkpoint in trained.items():
        splits = checkpoint.splits_in(first.find_data(data), progress)
        if any(s.patient in patients and splits.get(s.digest, "test") != "test" for s in samples):
            raise UsageError(f"{checkpoints[name]}: was trained on patients who are tested here")
    note_unchecked(next(iter(checkpoints.values())), first.splits, samples, progress)
    sampler = Episodes(tested, ways, shots, queries, "test")
    if sampler.too_small:
        progress.note(f"Too few patients for an episode, so not tested: {', '.join(sampler.too_small)}")
    drawn = np.stack(list(sampler.fixed(episodes)))
    results = {}
    for name, checkpoint in trained.items():
        given = _choose(checkpoint, checkpoints[name], tested, drawn, shots, progress)
        results[name] = _summarise(tested, sampler.classes, drawn[:, :, shots:], given)
    return {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes, "methods": results}


@torch.no_grad()
def _choose(
    checkpoint: XrayCheckpoint, folder: Path, samples: list[Sample], drawn: Any, shots: int, progress: Progress
) -> Any:
    """For each query (episodes, ways, queries), a film of the class that it was given."""
    network = checkpoint.best_network(folder)[0]
    backbone = network.encoder.backbone.to(distributed.device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    embeddings = network.embed(film_features(backbone, samples, checkpoint.recipe.size_px, progress))
    chosen = []
    for episode in drawn:
        classes = network.choose(embeddings[:, episode[:, :shots]], embeddings[:, episode[:, shots:].ravel()])
        chosen.append(episode[classes.numpy(), 0])
    return np.reshape(chosen, drawn[:, :, shots:].shape)


def _summarise(samples: list[Sample], classes: Sequence[str], asked: Any, given: Any) -> dict[str, Any]:
    labels = np.array([classes.index(sample.label) if sample.label in classes else -1 for sample in samples])
    answers = np.zeros((len(samples), len(classes)))  # how often each film was given each class
    np.add.at(answers, (asked.ravel(), labels[given.ravel()]), 1)
    truth = labels[:, None] == np.arange(len(classes))
    patients = np.array([sample.patient for sample in samples])

    def measure(kind: str, which: list[int], weights: Floats) -> float:
        confusion = (truth * weights[:, None]).T @ answers
        asked_counts = confusion.sum(axis=1)
        totals = asked_counts if kind == "accuracy" else (asked_counts + confusion.sum(axis=0)) / 2
        return float((confusion.diagonal() / totals)[which].mean())

    rows = {name: [at] for at, name in enumerate(classes)}
    summary = {
        name: {kind: bootstrap_one(partial(measure, kind, which), patients) for kind in ("accuracy", "f1")}
        for name, which in [*rows.items(), (None, list(range(len(classes))))]
    }
    return {"mean": summary.pop(None), "classes": summary}
