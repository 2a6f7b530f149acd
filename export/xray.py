"""The chest model's part in an export. The result is a base: the graph, the subspaces and the gate, with no classes."""

from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edge_infer.arrays import Floats, Picture
from edge_infer.backends import load_backend
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.data.samples import Sample, in_split
from edge_infer.errors import ModelError, UsageError, refuse_options
from edge_infer.export.check import HALF_WEIGHTS_TOLERANCE, check_against_checkpoint
from edge_infer.export.margin import Scored
from edge_infer.export.pipeline import Exporter, ExportOptions, run_export
from edge_infer.fitting.features import FileFeatures
from edge_infer.fitting.threshold import rejected_share
from edge_infer.kernels.subspace_vote.reference import vote
from edge_infer.model_folder import Manifest, ModelFolder, XrayHead
from edge_infer.model_folder.ensemble import Ensemble, winners
from edge_infer.model_folder.manifest import Vote
from edge_infer.scorers import Mahalanobis
from edge_infer.synthetic import draw_film_probes, draw_probes
from edge_infer.system.cores import usable_cores
from edge_infer.training.fewshot.checkpoint import XrayCheckpoint
from edge_infer.training.fewshot.data import film_inputs, read_films
from edge_infer.training.fewshot.episodes import Episodes
from edge_infer.training.fewshot.network import XrayNetwork
from edge_infer.training.fit import Fitted, Fitter
from edge_infer.training.splits import assign_splits

_MOST_FILMS = 10_000  # behind the gate's statistics
_AUGMENTED_COPIES = 2
_CHECKED_FILMS = 128
_JUDGED_FILMS = 1_000
_JUDGED_EPISODES = 300
_PROBABILITY_TOLERANCE = 1e-4


def export_xray(checkpoint: str | PathLike[str], out: str | PathLike[str], **options: Any) -> Manifest:
    """Write the model folder `out`, for `enroll` to give classes to. `options` are the fields of `ExportOptions`."""
    return run_export(XrayExporter, checkpoint, out, ExportOptions(**options))


class GateFitter(Fitter):
    ensemble: Ensemble

    def target(self, sample: Sample) -> int:
        return 0

    def batches(self, sample: Sample, file_count: int, rng: np.random.Generator) -> list[Picture]:
        return [np.stack(film_inputs(sample, self.recipe.size_px, [None] + [rng] * _AUGMENTED_COPIES))]

    def head(self, scorer: Mahalanobis, backbone: OnnxSession) -> XrayHead:
        return XrayHead(scorer, self.ensemble)

    def complete(self, manifest: Manifest, held_out: FileFeatures, distances: Floats) -> Manifest:
        return replace(manifest, vote=Vote(self.recipe.squared, self.recipe.vote))

    def probes(self) -> Picture:
        return draw_film_probes(self.recipe.size_px)


class XrayExporter(Exporter):
    def __init__(self, checkpoint: Path, options: ExportOptions) -> None:
        refuse_options(XrayHead.KIND, scorer=options.scorer, hearts=options.hearts)
        trained = XrayCheckpoint.read(checkpoint)
        self._recipe, self._options = trained.recipe, options
        self._network, best_epoch = trained.best_network(checkpoint, options.progress)
        if not self._network.layers or trained.recipe.method == "dsn":
            method = trained.recipe.method
            raise UsageError(f"{checkpoint}: is a {method} checkpoint, and only subspaces and protonet can be exported")
        source = trained.find_data(options.data)
        samples = read_films(source, trained.recipe, options.progress)
        splits = {sample.digest: sample.split for sample in samples}
        if splits.keys() != trained.splits.keys() or (options.data and splits != trained.splits):
            raise UsageError(
                f"{source}: is not the data that was trained on; restore it, and use `calibrate` for other films"
            )
        # Release 0.1.0 took 17 and 17.0 for two patients, of whom it may have trained on one.
        samples = assign_splits(samples, trained.recipe.seed, ("calibration",), trained.splits)
        subspaces = self._network.layers.folded(self._network.scale)
        if options.half_weights:
            subspaces = subspaces._replace(first=subspaces.first.astype(np.float16))
        training = in_split(samples, "train")[:_MOST_FILMS]
        calibration = in_split(samples, "calibration")
        self.fitter = GateFitter(trained, training, calibration, options.false_rejection_rate, options.progress)
        self.fitter.ensemble = Ensemble.base(subspaces)
        self.backbone = self._network.encoder
        self.provenance = {"best_epoch": best_epoch}
        self._validation = in_split(samples, "val")[:_JUDGED_FILMS]
        self._films = np.stack(list(self._inputs(self._validation[:_CHECKED_FILMS])))

    def _inputs(self, samples: list[Sample]) -> Iterator[Picture]:
        return (film_inputs(sample, self._recipe.size_px, [None])[0] for sample in samples)

    def calibration_inputs(self) -> Iterator[Picture]:
        rng = np.random.default_rng(self._recipe.seed)
        for sample in self.fitter.training[:_CHECKED_FILMS]:
            yield from film_inputs(sample, self._recipe.size_px, [None, rng])

    def check(self, model: ModelFolder[XrayHead]) -> dict[str, Any]:
        gate = check_against_checkpoint(model, self.backbone, self._films, self._options.tolerance)
        tolerance = HALF_WEIGHTS_TOLERANCE if self._options.half_weights else _PROBABILITY_TOLERANCE
        error = _probability_error(model, self._network, self._films)
        if not error <= tolerance:
            raise ModelError(
                f"the exported model differs from its checkpoint: a probability moved by {error:.2g}, where "
                f"{tolerance:g} is allowed. Nothing was written; try float32 weights, or a higher --temperature"
            )
        return gate | {"probability_error": error}

    def score(self, fitted: Fitted) -> Scored:
        """Episodes of the validation classes. The unknowns are films on their sides, and synthetic ultrasound."""
        recipe, head = self._recipe, fitted.model.head
        backbone = OnnxSession(fitted.model.backbone, usable_cores())
        features = backbone.embed_each(self._inputs(self._validation))
        unknown = backbone.embed_each([*np.rot90(self._films, axes=(1, 2)), *draw_probes(recipe.size_px)])
        embeddings = head.ensemble.embed(features)
        episodes = Episodes(self._validation, recipe.ways, recipe.shots, recipe.queries, "validation")
        queries, predicted = [], []
        for episode in episodes.fixed(_JUDGED_EPISODES):
            prototypes = embeddings[episode[:, : recipe.shots]].mean(axis=1).swapaxes(0, 1)
            queries.append(episode[:, recipe.shots :].ravel())
            predicted.append(winners(vote(embeddings[queries[-1]], prototypes, recipe.squared), recipe.vote))
        targets = np.tile(np.arange(recipe.ways).repeat(recipe.queries), _JUDGED_EPISODES)
        known = head.scorer.distances(features)[np.concatenate(queries)]
        rule = fitted.model.manifest.scorer
        return Scored(known, np.concatenate(predicted), targets, head.scorer.distances(unknown), rule)

    def measure(self, fitted: Fitted) -> dict[str, float]:
        films = fitted.held_out
        decisions = fitted.model.manifest.scorer.decide(fitted.distances)
        return {
            "films_rejected": rejected_share(decisions[films.original], films.patients[films.original]),
            "films_rejected_when_redrawn": rejected_share(decisions, films.patients),
        }


@torch.no_grad()
def _probability_error(model: ModelFolder[XrayHead], network: XrayNetwork, films: Picture) -> float:
    """Enrol three classes of two films in both the runtime and torch, and compare every film's probabilities."""
    support = np.arange(6) % len(films)
    features = OnnxSession(model.backbone, usable_cores()).embed(films[support])
    ensemble = model.head.ensemble.enrolled(model.head.ensemble.embed(features), np.arange(6) // 2)
    enrolled = replace(model, head=replace(model.head, ensemble=ensemble)).with_new_probes()
    backend = load_backend(enrolled.network(), model.manifest.fitted_by)
    ours = np.concatenate([backend.infer(pixels[None])["soft"] for pixels in films])
    batches = torch.from_numpy(films)[:, None].split(8)
    embeddings = network.embed(torch.cat([network.encoder.backbone(batch) for batch in batches]))
    theirs = network.log_probabilities(embeddings[:, support.reshape(3, 2)], embeddings).exp().numpy()
    return float(np.abs(ours - theirs).max())
