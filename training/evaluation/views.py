"""Evaluates a model folder as it is deployed, or a checkpoint as it would be, beside the other scorers."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_infer.errors import UsageError
from edge_infer.fitting.threshold import conformal_threshold
from edge_infer.labels import read_labels
from edge_infer.model_folder import ModelFolder
from edge_infer.progress import SILENT, Progress
from edge_infer.samples import Sample, inspect_scans, spelled_as
from edge_infer.scorers import SCORERS, Evidence, FeatureScorer
from edge_infer.scorers.mahalanobis import DEFAULT_SCORER, VARIANTS
from edge_infer.training.evaluation.metrics import Measurer
from edge_infer.training.evaluation.outcomes import Observed, Outcomes, observe
from edge_infer.training.evaluation.report import report_page

if TYPE_CHECKING:
    from edge_infer.export.views import Fitted

_RATE = 0.05  # of false rejections, for a checkpoint's thresholds


@dataclass(frozen=True)
class Evaluation:
    figures: dict[str, Any]  # in JSON's types
    observed: Observed
    model: ModelFolder

    def page(self) -> str:
        """One self-contained HTML page."""
        return report_page(self.figures, self.observed, self.model)


def evaluate_views(
    model: str | PathLike[str] | None = None,
    data: str | PathLike[str] | None = None,
    *,
    backend: str = "auto",
    progress: Progress = SILENT,
) -> Evaluation:
    """Measure a model folder, the starter or a checkpoint. A table's test rows are used if it has any.

    A checkpoint's `data` defaults to its own test patients, and must hold none of its other patients.
    """
    if model is not None and (Path(model) / "checkpoint.json").is_file():
        return evaluate_checkpoint(Path(model), data, backend, progress)
    if data is None:
        raise UsageError("a model needs labelled files to be measured on; give --data")
    folder = ModelFolder.open(model, "views")
    return evaluate_on(folder, _test_samples(Path(data), folder.manifest.classes, progress), backend, progress)


def evaluate_on(model: ModelFolder, samples: list[Sample], backend: str, progress: Progress) -> Evaluation:
    observed = observe(model, samples, backend, progress)
    return Evaluation(summarise(observed, model), observed, model)


def summarise(observed: Observed, model: ModelFolder) -> dict[str, Any]:
    classes, measurer = model.manifest.classes, Measurer(observed.samples, model.manifest.classes)
    return {
        "views": classes,
        "scorer": model.manifest.scorer.name,
        "backend": observed.backend,
        "patients": len({sample.patient for sample in observed.samples}),
        "frames": measurer.in_full(observed.frames),
        "clips": measurer.in_full(observed.clips),
    }


def evaluate_checkpoint(
    folder: Path, data: str | PathLike[str] | list[Sample] | None, backend: str, progress: Progress
) -> Evaluation:
    from edge_infer.training.checkpoint import Checkpoint
    from edge_infer.training.roles import find_roles

    trained = Checkpoint.read(folder)
    if data is None:
        samples = find_roles(trained, None, progress).test
        if not any(sample.label in trained.classes for sample in samples):
            raise UsageError(f"{folder}: has no test patients; give other patients as --data, or train with --folds")
    else:
        samples = data if isinstance(data, list) else _test_samples(Path(data), trained.classes, progress)
    if seen := [sample for sample in samples if trained.splits.get(sample.digest, "test") != "test"]:
        raise UsageError(
            f"{seen[0].path}: took part in training, as did {len(seen) - 1} more of these files; "
            "leave their patients out, or mark the others with the split 'test'"
        )
    fitted, scorers = fit_scorers(folder, progress)
    found = evaluate_on(fitted.model, samples, backend, progress)
    measurer, observed = Measurer(samples, trained.classes), found.observed
    held_out = fitted.held_out.features.rows(fitted.held_out.original)
    found.figures["scorers"] = {}
    for name, scorer in scorers.items():
        threshold = conformal_threshold(scorer.distances(held_out.values).min(axis=1), held_out.patients, _RATE)
        distances = scorer.distances(observed.features)
        scores = np.nan_to_num(distances.min(axis=1), nan=np.inf)
        rows = Outcomes(observed.feature_files, distances.argmin(axis=1), scores, scores <= threshold)
        found.figures["scorers"][name] = measurer.overall(rows)
    return found


def fit_scorers(folder: Path, progress: Progress = SILENT) -> tuple["Fitted", dict[str, FeatureScorer]]:
    """The model that `export` makes of a checkpoint, and every scorer fitted to the same features."""
    from edge_infer.export.graph import backbone_graph
    from edge_infer.export.views import Fitter
    from edge_infer.training.checkpoint import Checkpoint
    from edge_infer.training.roles import find_roles

    trained = Checkpoint.read(folder)
    network, _ = trained.best_network(folder, progress)
    fitter = Fitter(trained, find_roles(trained, None, progress), DEFAULT_SCORER, _RATE, progress)
    fitted = fitter.fit(backbone_graph(network.backbone, trained.recipe.size_px))
    weights, biases = (parameter.detach().numpy() for parameter in network.classifier.parameters())
    evidence = Evidence(fitted.training.values, fitted.training.targets, (weights, biases))
    # With one view, the relative distance is 0 everywhere.
    void = {name for name, variant in VARIANTS.items() if variant.relative and len(trained.classes) < 2}
    return fitted, {name: fit(evidence) for name, fit in SCORERS.items() if name not in void}


def _test_samples(data: Path, classes: list[str], progress: Progress) -> list[Sample]:
    files, known = read_labels(data, progress), {view.casefold() for view in classes}
    if any(file.split == "test" for file in files):
        tests = [f for f in files if f.split == "test" or (f.split is None and f.label.casefold() not in known)]
        progress.note(f"Using {len(tests)} of {len(files)} rows: the test split, and unknown views with no split.")
        files = tests
    if not (samples := inspect_scans(files, progress)):
        raise UsageError(f"{data}: lists no ultrasound to measure on")
    return spelled_as(classes, samples)
