"""Scores an enrolled model on labelled films, each class against the rest. Needs no torch."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edge_infer.arrays import Floats
from edge_infer.data.labels import LabelledFile, read_labels
from edge_infer.data.patients import Identity, patient_keys
from edge_infer.data.reading import file_digest, read_each
from edge_infer.data.splits import with_patients_splits
from edge_infer.errors import InputError, UsageError
from edge_infer.fitting.ranking import auroc
from edge_infer.progress import SILENT, Progress
from edge_infer.sources.films import tagged_patient
from edge_infer.training.bootstrap import bootstrap_one, share
from edge_infer.training.recipe import PREVALENCE
from edge_infer.xray.classifier import XrayClassifier


def evaluate_model(
    model: str | PathLike[str],
    data: str | PathLike[str],
    *,
    prevalence: float = PREVALENCE,
    backend: str = "auto",
    progress: Progress = SILENT,
) -> dict[str, Any]:
    """A table's test rows are used if it has any. A rejected film counts as given no class, and ranks lowest."""
    if not 0 < prevalence < 1:
        raise UsageError(f"the prevalence is {prevalence}; expected a share between 0 and 1, such as 0.05")
    files = with_patients_splits(read_labels(Path(data), progress), progress)
    files = [file for file in files if file.split == "test"] or files
    identified = read_each(_identify, files, "Reading films", progress)
    files = [file for file, _ in identified]
    with XrayClassifier.load(model, backend) as classifier:
        classes = classifier.classes
        if not set(classes) & {file.label for file in files}:
            raise UsageError(f"{data}: has no film of the model's classes, {', '.join(classes)}")
        results = list(progress.track(classifier.stream(file.path for file in files), "Scoring", len(files)))
    for result in results:
        if result.error:
            raise InputError(str(result.source), result.error)
    patients = np.unique(patient_keys([identity for _, identity in identified]), return_inverse=True)[1]
    figures = {}
    for name in classes:
        truth = np.array([file.label == name for file in files])
        given = np.array([result.label == name for result in results])
        scores = np.array([result.probabilities[name] if result.accepted else -1 for result in results])
        measures = {
            "auroc": partial(auroc, truth, scores),
            "sensitivity": partial(share, given, truth),
            "specificity": partial(share, ~given, ~truth),
            "precision": partial(_precision, given, truth, prevalence),
        }
        figures[name] = {"films": int(truth.sum())} | {k: bootstrap_one(m, patients) for k, m in measures.items()}
    rejected = sum(not result.accepted for result in results)
    return {"films": len(files), "rejected": rejected, "prevalence": prevalence, "classes": figures}


def _identify(file: LabelledFile) -> tuple[LabelledFile, Identity]:
    tagged = tagged_patient(file.path)
    return file, Identity(file_digest(file.path), file.patient, tagged)


def _precision(given: Any, truth: Any, prevalence: float, weights: Floats) -> float:
    hits = prevalence * share(given, truth, weights)
    false_alarms = (1 - prevalence) * share(given, ~truth, weights)
    return float(np.divide(hits, hits + false_alarms))
