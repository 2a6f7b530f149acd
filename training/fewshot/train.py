"""Trains a few-shot model on episodes, end to end or on a frozen backbone's features."""

import math
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import nn

from edge_infer.arrays import Integers
from edge_infer.data.samples import Sample, in_split
from edge_infer.errors import UsageError
from edge_infer.progress import SILENT, Progress
from edge_infer.training import distributed
from edge_infer.training.fewshot.checkpoint import XrayCheckpoint
from edge_infer.training.fewshot.data import note_unchecked, read_films
from edge_infer.training.fewshot.episodes import Episodes
from edge_infer.training.fewshot.features import film_features, load_pixels
from edge_infer.training.fewshot.network import XrayNetwork
from edge_infer.training.recipe import FewShotRecipe
from edge_infer.training.run import TrainingRun, describe_splits, open_run
from edge_infer.training.trainer import Trainer, mixed_precision

_VALIDATION_EPISODES = 300
_CENTRE_FILMS = 2_000
_CLASSIFIER_BATCH = 32


def train_fewshot(
    data: str | PathLike[str],
    out: str | PathLike[str],
    recipe: FewShotRecipe | None = None,
    *,
    force: bool = False,
    progress: Progress = SILENT,
) -> XrayCheckpoint:
    """Train on NIH's table, a label table or a folder for each class, into the checkpoint folder `out`.

    Called again with the same data and recipe, it resumes. `force` starts again instead.
    """
    data, out, recipe = Path(data), Path(out), recipe or FewShotRecipe()
    with open_run(XrayCheckpoint, out, recipe, force) as run:
        samples = read_films(data, recipe, progress)
        classes = sorted({sample.label for sample in in_split(samples, "train")})
        checkpoint = XrayCheckpoint(recipe, classes, str(data.absolute()), *describe_splits(samples, progress))
        if not run.has_finished(checkpoint, progress):
            _train(run, checkpoint, samples, progress)
    return checkpoint


def _train(run: TrainingRun, checkpoint: XrayCheckpoint, samples: list[Sample], progress: Progress) -> None:
    recipe = checkpoint.recipe
    training, validation = in_split(samples, "train"), in_split(samples, "val")
    device = distributed.device()
    objective = _EpisodeObjective(training, validation, checkpoint, device, progress)
    torch.manual_seed(recipe.seed)
    network = checkpoint.new_network(pretrained=recipe.pretrained and not run.resuming and not recipe.start_from)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if not run.resuming:
        if recipe.start_from:
            source = _take_backbone(network, Path(recipe.start_from), checkpoint, progress)
            note_unchecked(Path(recipe.start_from), source.splits, samples, progress)
        if recipe.centred:
            spread = training[:: math.ceil(len(training) / _CENTRE_FILMS)]
            features = film_features(network.encoder.backbone.eval(), spread, recipe.size_px, progress)
            network.encoder.centre.copy_(features.mean(dim=0))
    network.encoder.requires_grad_(not recipe.frozen)
    run.begin(checkpoint)
    progress.note(f"Training {recipe.method} on {recipe.backbone} at {recipe.size_px} px on {device.type}.")
    epochs = 0 if recipe.method == "nearest-mean" else recipe.epochs
    Trainer(network, run.out, device).run(objective, epochs, recipe.learning_rate, recipe.seed, progress)


def _take_backbone(
    network: XrayNetwork, folder: Path, checkpoint: XrayCheckpoint, progress: Progress
) -> XrayCheckpoint:
    source = XrayCheckpoint.read(folder)
    for name in ("backbone", "features"):
        if getattr(source.recipe, name) != getattr(checkpoint.recipe, name):
            raise UsageError(f"{folder}: was trained with --{name} {getattr(source.recipe, name)}; give the same")
    earlier = source.splits_in(checkpoint.data, progress)
    seen = {digest: split for digest, split in earlier.items() if split in ("train", "val")}
    if any(checkpoint.splits.get(digest, split) != split for digest, split in seen.items()):
        raise UsageError(f"{folder}: was trained on films that are held out here; give the same --group and --seed")
    network.encoder.backbone.load_state_dict(source.best_network(folder)[0].encoder.backbone.state_dict())
    return source


class _EpisodeObjective:
    judged_by = "val_error"  # on classes this hard, the loss mostly rewards timid probabilities

    def __init__(
        self,
        training: list[Sample],
        validation: list[Sample],
        checkpoint: XrayCheckpoint,
        device: torch.device,
        progress: Progress,
    ) -> None:
        self._training, self._validation, self._device, self._progress = training, validation, device, progress
        self._recipe = recipe = checkpoint.recipe
        self.steps_per_epoch = recipe.episodes
        self._episodes = Episodes(training, recipe.ways, recipe.shots, recipe.queries, "training")
        if self._episodes.too_small:
            progress.note(f"Too few patients for an episode, so not trained on: {', '.join(self._episodes.too_small)}")
        held_out = Episodes(validation, recipe.ways, recipe.shots, recipe.queries, "validation")
        self._held_out = list(held_out.fixed(_VALIDATION_EPISODES))
        self._targets = np.array([checkpoint.classes.index(sample.label) for sample in training])
        self._frozen: dict[str, torch.Tensor] = {}

    def _all_features(self, network: XrayNetwork, split: str) -> torch.Tensor:
        if split not in self._frozen or not self._recipe.frozen:
            samples = self._training if split == "train" else self._validation
            features = film_features(network.encoder.backbone.eval(), samples, self._recipe.size_px, self._progress)
            self._frozen[split] = features.to(self._device)
        return self._frozen[split]

    def losses(self, network: nn.Module, epoch: int, start: int) -> Iterator[torch.Tensor]:
        assert isinstance(network, XrayNetwork)
        recipe = self._recipe
        odds = np.bincount(self._targets)[self._targets] ** -0.5  # rare classes come oftener
        for step in range(start, self.steps_per_epoch):
            rng = np.random.default_rng([recipe.seed, epoch, step])
            chosen: Integers
            if network.classifier:
                chosen = rng.choice(len(odds), _CLASSIFIER_BATCH, p=odds / odds.sum())
            else:
                chosen = self._episodes.draw(rng)
            if recipe.frozen:
                features = self._all_features(network, "train")[chosen.ravel()]
            else:
                pixels = load_pixels([self._training[at] for at in chosen.ravel()], recipe.size_px, rng)
                with mixed_precision(self._device):
                    features = network.encoder.backbone(pixels.to(self._device))
            if network.classifier:
                yield network.classification_loss(features, torch.from_numpy(self._targets[chosen]).to(self._device))
            else:
                yield network.episode_loss(features.unflatten(0, chosen.shape))

    def validate(self, network: nn.Module) -> dict[str, float]:
        assert isinstance(network, XrayNetwork)
        recipe, embeddings = self._recipe, network.embed(self._all_features(network, "val"))
        targets = torch.arange(recipe.ways, device=self._device).repeat_interleave(recipe.queries)
        losses, right = [], []
        for episode in self._held_out:
            support = embeddings[:, episode[:, : recipe.shots]]
            queries = embeddings[:, episode[:, recipe.shots :].ravel()]
            losses.append(nn.functional.nll_loss(network.log_probabilities(support, queries), targets))
            right.append(network.choose(support, queries) == targets)
        error = 1 - float(torch.cat(right).float().mean())
        return {"val_loss": float(torch.stack(losses).mean()), "val_error": error}
