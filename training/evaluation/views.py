"""Evaluates a model folder as it is deployed, or a checkpoint as it would be, beside the other scorers."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_infer.data.labels import read_labels
from edge_infer.data.samples import Sample, count_patients, identify_scans, inspect_scans, spelled_as
from edge_infer.data.splits import with_patients_splits
from edge_infer.errors import UsageError
from edge_infer.fitting import FALSE_REJECTION_RATE
from edge_infer.fitting.threshold import conformal_threshold
from edge_infer.model_folder import CHECKPOINT, ModelFolder, ViewHead
from edge_infer.outputs.figures import describe_views
from edge_infer.progress import SILENT, Progress
from edge_infer.scorers import REJECTED, SCORERS, DecisionRule, FeatureScorer, TrainingSet
from edge_infer.scorers.mahalanobis import DEFAULT_SCORER, VARIANTS
from edge_infer.training.evaluation.metrics import Metrics
from edge_infer.training.evaluation.predictions import EvaluationRun, Predictions, run_model
from edge_infer.training.evaluation.report import report_page

if TYPE_CHECKING:
    from edge_infer.training.fit import Fitted


@dataclass(frozen=True)
class ViewEvaluation:
    figures: dict[str, Any]  # in JSON's types
    run: EvaluationRun
    model: ModelFolder[ViewHead]

    def describe(self) -> list[str]:
        return describe_views(self.figures)

    def page(self) -> str:
        """One self-contained HTML page."""
        return report_page(self.figures, self.run, self.model)


def evaluate_views(
    model: str | PathLike[str] | None = None,
    data: str | PathLike[str] | None = None,
    *,
    backend: str = "auto",
    progress: Progress = SILENT,
) -> ViewEvaluation:
    """Measure a model folder, the starter or a checkpoint. A table's test rows are used if it has any.

    A checkpoint's `data` defaults to its own test patients, and must hold none of its other patients.
    """
    if model is not None and (Path(model) / CHECKPOINT).is_file():
        return evaluate_checkpoint(Path(model), data, backend, progress)
    if data is None:
        raise UsageError("a model needs labelled files to be measured on; give --data")
    folder = ModelFolder.open_as(ViewHead, model)
    samples = _test_samples(Path(data), folder.manifest.classes, identify_scans, progress)
    return evaluate_on(folder, samples, backend, progress)


def evaluate_on(
    model: ModelFolder[ViewHead], samples: list[Sample], backend: str, progress: Progress
) -> ViewEvaluation:
    run = run_model(model, samples, backend, progress)
    return ViewEvaluation(summarise(run, model), run, model)


def summarise(run: EvaluationRun, model: ModelFolder[ViewHead]) -> dict[str, Any]:
    classes = model.manifest.classes
    metrics = Metrics(run.samples, model.manifest.classes)
    return {
        "views": classes,
        "scorer": model.manifest.scorer.name,
        "backend": run.backend,
        "patients": count_patients(run.samples),
        "frames": metrics.in_full(run.frames),
        "clips": metrics.in_full(run.clips),
    }


def evaluate_checkpoint(
    folder: Path, data: str | PathLike[str] | list[Sample] | None, backend: str, progress: Progress
) -> ViewEvaluation:
    from edge_infer.training.views.checkpoint import ViewCheckpoint  # torch, which a model folder does not need
    from edge_infer.training.views.splits import find_splits

    trained = ViewCheckpoint.read(folder)
    splits = trained.splits
    if data is None:
        samples = find_splits(trained, None, progress).test
        if not any(sample.label in trained.classes for sample in samples):
            raise UsageError(f"{folder}: has no test patients; give other patients as --data, or train with --folds")
    elif isinstance(data, list):
        samples = data
    else:  # decoded now, so that a damaged file stops the job before the long fit
        samples = _test_samples(Path(data), trained.classes, inspect_scans, progress)
        carried = trained.splits_in(data, progress)
        views = {sample.digest for sample in samples if sample.label in trained.classes}
        splits = splits | {digest: carried[digest] for digest in views & carried.keys()}
    if seen := [sample for sample in samples if splits.get(sample.digest, "test") != "test"]:
        raise UsageError(
            f"{seen[0].path}: its patient took part in training, as did those of {len(seen) - 1} more of these files; "
            "leave their patients out, or mark the others with the split 'test'"
        )
    fitted, scorers = fit_scorers(folder, progress)
    found = evaluate_on(fitted.model, samples, backend, progress)
    metrics, run = Metrics(samples, trained.classes), found.run
    held_out = fitted.held_out.rows(fitted.held_out.original)
    found.figures["scorers"] = {}
    for name, scorer in scorers.items():
        threshold = conformal_threshold(
            scorer.distances(held_out.values).min(axis=1), held_out.patients, FALSE_REJECTION_RATE
        )
        distances = scorer.distances(run.features)
        scores = np.nan_to_num(distances.min(axis=1), nan=np.inf)
        accepted = DecisionRule(threshold, 1.0).decide(distances) != REJECTED
        rows = Predictions(run.feature_files, distances.argmin(axis=1), scores, accepted)
        found.figures["scorers"][name] = metrics.overall(rows)
    return found


def fit_scorers(folder: Path, progress: Progress = SILENT) -> tuple["Fitted", dict[str, FeatureScorer]]:
    """The model that `export` makes of a checkpoint, and every scorer fitted to the same features."""
    from edge_infer.training.onnx_graph import backbone_graph
    from edge_infer.training.views.checkpoint import ViewCheckpoint
    from edge_infer.training.views.fit import ViewFitter
    from edge_infer.training.views.splits import find_splits

    trained = ViewCheckpoint.read(folder)
    network, _ = trained.best_network(folder, progress)
    fitter = ViewFitter(trained, find_splits(trained, None, progress), DEFAULT_SCORER, FALSE_REJECTION_RATE, progress)
    fitted = fitter.fit(backbone_graph(network.backbone, trained.recipe.size_px))
    weights, biases = (parameter.detach().numpy() for parameter in network.classifier.parameters())
    training = TrainingSet(fitted.training.values, fitted.training.targets, (weights, biases))
    # With one view, the relative distance is 0 everywhere.
    void = {name for name, variant in VARIANTS.items() if variant.relative and len(trained.classes) < 2}
    return fitted, {name: fit(training) for name, fit in SCORERS.items() if name not in void}


def _test_samples(
    data: Path, classes: list[str], read: Callable[..., list[Sample]], progress: Progress
) -> list[Sample]:
    files = with_patients_splits(read_labels(data, progress), progress)
    known = {view.casefold() for view in classes}
    if any(file.split == "test" for file in files):
        tests = [f for f in files if f.split == "test" or (f.split is None and f.label.casefold() not in known)]
        progress.note(f"Using {len(tests)} of {len(files)} rows: the test split, and unknown views with no split.")
        files = tests
    if not (samples := read(files, progress)):
        raise UsageError(f"{data}: lists no ultrasound to measure on")
    return spelled_as(classes, samples)
