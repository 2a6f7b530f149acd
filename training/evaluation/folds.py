"""Cross-validation by patient: each fold's checkpoint is tested on patients that it never saw."""

import json
from collections import Counter, defaultdict
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from edge_infer.data.samples import Sample, read_samples
from edge_infer.errors import UsageError
from edge_infer.progress import SILENT, Progress
from edge_infer.system import atomic
from edge_infer.training import distributed
from edge_infer.training.evaluation.predictions import EvaluationRun, Predictions
from edge_infer.training.evaluation.views import ViewEvaluation, evaluate_checkpoint, summarise
from edge_infer.training.recipe import Recipe
from edge_infer.training.splits import stated_roles
from edge_infer.training.views import train_views
from edge_infer.training.views.checkpoint import ViewCheckpoint

REPORT = "report"
_MOST_FOLDS = 20


def cross_validate(
    data: str | PathLike[str],
    out: str | PathLike[str],
    folds: int,
    recipe: Recipe | None = None,
    *,
    hearts: str | PathLike[str] | None = None,
    workers: int | None = None,
    force: bool = False,
    progress: Progress = SILENT,
) -> ViewEvaluation:
    """Write `out`/fold-1 and so on, and report.json and report.html for all folds together. Called again, it resumes.

    A table's test patients take no part, and its other splits are set aside.
    """
    out, recipe = Path(out), recipe or Recipe()
    if not 2 <= folds <= _MOST_FOLDS:
        raise UsageError(f"folds is {folds}; expected 2 to {_MOST_FOLDS}")
    if recipe.start_from and ViewCheckpoint.read(Path(recipe.start_from)).data:
        raise UsageError(f"{recipe.start_from}: has seen real patients, who could end up in a test; start elsewhere")
    if distributed.world_size() > 1:
        raise UsageError("cross-validation runs in one process; start it without torchrun")
    names = [f"fold-{number + 1}" for number in range(folds)]
    with atomic.claim_folder(out, [*names, f"{REPORT}.json", f"{REPORT}.html"], force=True):
        samples = read_samples(Path(data), progress)
        reserved = {patient for patient, split in stated_roles(samples).items() if split == "test"}
        fold_of = assign_folds([sample for sample in samples if sample.patient not in reserved], folds, recipe.seed)
        parts = {}
        for number, name in enumerate(names):
            progress.note(f"Fold {number + 1} of {folds}")
            split = [replace(s, split="test" if fold_of.get(s.patient, number) == number else None) for s in samples]
            train_views(
                data, out / name, recipe, hearts=hearts, workers=workers, force=force, samples=split, progress=progress
            )
            tested = [sample for sample in samples if fold_of.get(sample.patient) == number]
            parts[name] = evaluate_checkpoint(out / name, tested, "auto", progress)
        found = _pooled(parts)
        atomic.write_file(out / f"{REPORT}.json", json.dumps(found.figures, indent=1).encode())
        atomic.write_file(out / f"{REPORT}.html", found.page().encode())
    return found


def assign_folds(samples: list[Sample], folds: int, seed: int) -> dict[int, int]:
    """By patient, a fold. Patients are dealt in turn, those with the rarest label first, so each label is spread."""
    labels: dict[int, set[str]] = defaultdict(set)
    for sample in sorted(samples, key=lambda sample: sample.digest):
        labels[sample.patient].add(sample.label)
    if len(labels) < folds:
        raise UsageError(f"{len(labels)} patients are too few for {folds} folds")
    counts = Counter(label for theirs in labels.values() for label in theirs)
    shuffled = np.random.default_rng(seed).permutation(list(labels)).tolist()
    dealt = sorted(shuffled, key=lambda patient: min((counts[label], label) for label in labels[patient]))
    return {patient: at % folds for at, patient in enumerate(dealt)}


def _pooled(parts: dict[str, ViewEvaluation]) -> ViewEvaluation:
    """Each fold's scores are scaled to the first's threshold. Features cannot be mixed, so they are the first's."""
    first, every = next(iter(parts.values())), [part.run for part in parts.values()]
    starts = np.cumsum([0, *(len(run.samples) for run in every)])[:-1]
    scales = [first.model.manifest.scorer.threshold / part.model.manifest.scorer.threshold for part in parts.values()]

    def join(rows: list[Predictions]) -> Predictions:
        moved = [
            (part.files + start, part.nearest, part.scores * scale, part.accepted)
            for part, start, scale in zip(rows, starts, scales, strict=True)
        ]
        return Predictions(*map(np.concatenate, zip(*moved, strict=True)))

    run: EvaluationRun = replace(
        first.run,
        samples=[sample for part in every for sample in part.samples],
        frames=join([part.frames for part in every]),
        clips=join([part.clips for part in every]),
    )
    folds = {name: part.figures["frames"] | {"scorers": part.figures["scorers"]} for name, part in parts.items()}
    return ViewEvaluation(summarise(run, first.model) | {"folds": folds}, run, first.model)
