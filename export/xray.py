"""Exports a few-shot checkpoint as a base chest model: the graph, the subspaces and the gate. It has no classes."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edge_infer import atomic
from edge_infer.arrays import Floats, Integers, Picture
from edge_infer.backends import load_backend
from edge_infer.backends.onnx_runtime import Session
from edge_infer.cores import usable_cores
from edge_infer.errors import ModelError, UsageError
from edge_infer.export.check import FLOAT32_TOLERANCE, HALF_WEIGHTS_TOLERANCE, check_against_checkpoint
from edge_infer.export.graph import backbone_graph
from edge_infer.export.manifests import first_manifest, write_model
from edge_infer.export.margin import Scored, check_margin, check_settings
from edge_infer.export.precision import lower_precision, stored_type
from edge_infer.fitting.gaussians import fit_gaussians
from edge_infer.fitting.threshold import Features, fit_threshold, note_too_few, patient_weights, score_percentiles
from edge_infer.kernels.subspace_vote.reference import vote
from edge_infer.manifest import Manifest, Scorer, Vote
from edge_infer.model_folder import MODEL_FILES, ModelFolder
from edge_infer.progress import SILENT, Progress
from edge_infer.read_ahead import map_ahead
from edge_infer.samples import Sample
from edge_infer.synthetic import draw_film_probes, draw_probes
from edge_infer.training.checkpoint import FewShotCheckpoint
from edge_infer.training.fewshot.data import film_inputs, read_films
from edge_infer.training.fewshot.episodes import Episodes
from edge_infer.training.fewshot.network import FewShotNetwork
from edge_infer.xray.ensemble import Ensemble, winners

_MOST_FILMS = 10_000  # behind the gate's statistics
_REDRAWN = 2
_CHECKED_FILMS = 128
_JUDGED_FILMS = 1_000
_JUDGED_EPISODES = 300
_PROBABILITY_TOLERANCE = 1e-4


def export_xray(
    checkpoint: str | PathLike[str],
    out: str | PathLike[str],
    *,
    data: str | PathLike[str] | None = None,
    false_rejection_rate: float = 0.05,
    precision: str = "fp32",
    margin: float = 0.01,
    half_weights: bool = False,
    licence: str | None = None,
    notice: str | None = None,
    force: bool = False,
    progress: Progress = SILENT,
) -> Manifest:
    """Write the model folder `out`, for `enroll` to give classes to. The options are those of `export_views`."""
    folder, out = Path(checkpoint), Path(out)
    check_settings(false_rejection_rate, precision, margin)
    atomic.check_replaceable(out, MODEL_FILES, force)
    trained = FewShotCheckpoint.read(folder)
    recipe = trained.recipe
    network, best_epoch = trained.best_network(folder, progress)
    if not network.layers or recipe.method == "dsn":
        raise UsageError(f"{folder}: is a {recipe.method} checkpoint, and only subspaces and protonet can be exported")
    samples = read_films(source := trained.find_data(data), recipe, progress)
    if {sample.digest: sample.split for sample in samples} != trained.splits:
        raise UsageError(
            f"{source}: is not the data that was trained on; restore it, and use `calibrate` for other films"
        )
    training, validation, calibration = (
        [s for s in samples if s.split == role] for role in ("train", "val", "calibration")
    )
    note_too_few(len({sample.patient for sample in calibration}), false_rejection_rate, progress)

    progress.note(f"Writing {recipe.backbone} as ONNX.")
    half_weights = half_weights and precision == "fp32"
    graph = backbone_graph(network.encoder, recipe.size_px, half_weights)
    rng = np.random.default_rng(recipe.seed)
    ranging = (p for sample in training[:_CHECKED_FILMS] for p in film_inputs(sample, recipe.size_px, [None, rng]))
    lowered = lower_precision(graph, precision, ranging)
    subspaces = network.layers.folded(network.scale)
    if half_weights:
        subspaces = subspaces._replace(first=subspaces.first.astype(np.float16))
    fitter = _Fitter(
        trained, Ensemble.base(subspaces), training[:_MOST_FILMS], calibration, false_rejection_rate, progress
    )
    model = fitter.fit(graph, "fp32")
    films = np.stack([film_inputs(sample, recipe.size_px, [None])[0] for sample in validation[:_CHECKED_FILMS]])
    tolerances = (HALF_WEIGHTS_TOLERANCE,) * 2 if half_weights else (FLOAT32_TOLERANCE, _PROBABILITY_TOLERANCE)
    check = check_against_checkpoint(model, network.encoder, films, tolerances[0])
    provenance = {
        "best_epoch": best_epoch,
        "stored_weights": stored_type(precision, half_weights),
        "check": check | {"probability_error": _check_probabilities(model, network, films, tolerances[1])},
    }
    if precision != "fp32":
        exact, model = model, fitter.fit(lowered, precision)
        before, after = (_score(each, validation[:_JUDGED_FILMS], trained, films) for each in (exact, model))
        provenance["precision"] = check_margin(before, after, precision, margin) | {"unknowns": "synthetic"}
    return write_model(model, out, force, model.manifest.calibration["measured"], provenance, licence, notice)


@dataclass(frozen=True)
class _Fitter:
    trained: FewShotCheckpoint
    ensemble: Ensemble
    training: list[Sample]
    calibration: list[Sample]
    rate: float
    progress: Progress

    def fit(self, graph: bytes, precision: str) -> ModelFolder:
        """Fit the gate to this graph's own features."""
        recipe, session = self.trained.recipe, Session(graph, threads=1)
        fitted = self._extract(session, self.training, f"Fitting the gate in {precision}")
        held_out = self._extract(session, self.calibration, f"Setting the threshold in {precision}")
        gate = fit_gaussians(fitted.values, fitted.targets)
        scores = gate.distances(held_out.values)[:, 0]
        threshold, method = fit_threshold(fitted, held_out, scores, self.rate)
        measured = {
            name: float(patient_weights(held_out.patients[rows]) @ (scores[rows] > threshold))
            for name, rows in (("films_rejected", np.s_[:: 1 + _REDRAWN]), ("films_rejected_when_redrawn", np.s_[:]))
        }
        settings = Scorer(threshold, temperature=1.0)
        manifest = first_manifest(self.trained, [], settings, method, self.rate, fitted, held_out, precision)
        calibration, rule = manifest.calibration | {"measured": measured}, Vote(recipe.squared, recipe.vote)
        manifest = replace(manifest, task="xray", vote=rule, calibration=calibration)
        quantiles = score_percentiles(scores, held_out.patients)
        probes = draw_film_probes(recipe.size_px)
        return ModelFolder(manifest, graph, gate, gate, quantiles, probes, self.ensemble).with_new_probes()

    def _extract(self, session: Session, samples: list[Sample], title: str) -> Features:
        """Each film as it is, and then its redrawings."""
        recipe = self.trained.recipe

        def run(sample: Sample) -> Floats:
            rng = np.random.default_rng([recipe.seed, int(sample.digest, 16)])
            return session(np.stack(film_inputs(sample, recipe.size_px, [None, *[rng] * _REDRAWN]))[:, None])

        values = np.concatenate(list(self.progress.track(map_ahead(run, samples, usable_cores()), title, len(samples))))
        patients = np.repeat([sample.patient for sample in samples], 1 + _REDRAWN)
        return Features(values, np.zeros_like(patients), patients)


@torch.no_grad()
def _check_probabilities(model: ModelFolder, network: FewShotNetwork, films: Picture, tolerance: float) -> float:
    """Enrol three classes of two films in both the runtime and torch, and compare every film's probabilities."""
    assert model.ensemble
    support: Integers = np.arange(6) % len(films)
    features = Session(model.backbone, usable_cores())(films[support, None])
    ensemble = model.ensemble.enrolled(model.ensemble.embed(features), np.arange(6) // 2)
    enrolled = replace(model, ensemble=ensemble).with_new_probes()
    backend = load_backend(enrolled.network(), model.manifest.fitted_by)
    ours = np.concatenate([backend.infer(pixels[None])["soft"] for pixels in films])
    embeddings = network.embed(
        torch.cat([network.encoder.backbone(p) for p in torch.from_numpy(films)[:, None].split(8)])
    )
    theirs = network.log_probabilities(embeddings[:, support.reshape(3, 2)], embeddings).exp().numpy()
    if not (error := float(np.abs(ours - theirs).max())) <= tolerance:
        raise ModelError(
            f"the exported model differs from its checkpoint: a probability moved by {error:.2g}, where "
            f"{tolerance:g} is allowed. Nothing was written; try float32 weights, or a higher --temperature"
        )
    return error


def _score(model: ModelFolder, samples: list[Sample], trained: FewShotCheckpoint, films: Picture) -> Scored:
    """Episodes of the validation classes. The unknowns are films on their sides, and synthetic ultrasound."""
    assert model.ensemble
    recipe, session = trained.recipe, Session(model.backbone, usable_cores())
    features = np.concatenate([session(film_inputs(s, recipe.size_px, [None])[0][None, None]) for s in samples])
    strange: list[Any] = [*np.rot90(films, axes=(1, 2)), *draw_probes(recipe.size_px)]
    unknown = np.concatenate([session(np.ascontiguousarray(picture)[None, None]) for picture in strange])
    embeddings, scores = model.ensemble.embed(features), model.gaussians.distances(features)[:, 0]
    asked, chosen = [], []
    for episode in Episodes(samples, recipe.ways, recipe.shots, recipe.queries, "validation").fixed(_JUDGED_EPISODES):
        prototypes = embeddings[episode[:, : recipe.shots]].mean(axis=1).swapaxes(0, 1)
        asked.append(episode[:, recipe.shots :].ravel())
        chosen.append(winners(vote(embeddings[asked[-1]], prototypes, recipe.squared), recipe.vote))
    targets = np.tile(np.arange(recipe.ways).repeat(recipe.queries), _JUDGED_EPISODES)
    threshold, outside = model.manifest.scorer.threshold, model.gaussians.distances(unknown)[:, 0]
    return Scored(
        scores[np.concatenate(asked)], np.concatenate(chosen), targets, outside, np.zeros(len(outside), int), threshold
    )
