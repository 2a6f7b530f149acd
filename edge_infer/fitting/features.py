"""A backbone's features for labelled pictures, and cross-fitting over their patients."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from edge_infer.arrays import Flags, Floats, Integers, Picture
from edge_infer.data.samples import Sample
from edge_infer.progress import Progress
from edge_infer.system.cores import usable_cores
from edge_infer.system.read_ahead import map_ahead

Rows = TypeVar("Rows", bound="Features")


@dataclass(frozen=True)
class Features:
    values: Floats  # (N, D)
    targets: Integers  # (N,) class numbers
    patients: Integers  # (N,)

    def rows(self: Rows, chosen: Flags) -> Rows:
        return replace(self, **{name: column[chosen] for name, column in vars(self).items()})

    @property
    def patient_count(self) -> int:
        return len(np.unique(self.patients))


@dataclass(frozen=True)
class FileFeatures(Features):
    files: Integers  # (N,) positions in the list of samples
    original: Flags  # (N,) false for an augmented copy


def extract_features(
    samples: list[Sample],
    targets: list[int],
    batches_of: Callable[[Sample], Iterable[Picture]],
    embed: Callable[[Picture], Floats],
    title: str,
    progress: Progress,
    workers: int | None = None,
) -> FileFeatures:
    """Spreads the files over the cores. A batch (n, size, size) holds a picture, and then its augmented copies."""

    def run(sample: Sample) -> list[Floats]:
        return [embed(batch) for batch in batches_of(sample)]

    values, owners, original = [], [], []
    results = map_ahead(run, samples, workers or usable_cores())
    for number, batches in enumerate(progress.track(results, title, len(samples))):
        for batch in batches:
            values.append(batch)
            owners += [number] * len(batch)
            original += [row == 0 for row in range(len(batch))]
    files = np.array(owners)
    patients = np.array([sample.patient for sample in samples])
    return FileFeatures(np.concatenate(values), np.array(targets)[files], patients[files], files, np.array(original))


def patient_folds(patients: Integers, count: int = 5) -> Integers:
    """A fold for each frame, such that a patient's frames share one."""
    return np.unique(patients, return_inverse=True)[1] % count


def cross_fit(frames: Rows, folds: Integers, score: Callable[[Rows, Rows], Floats]) -> Floats:
    """Each frame's result from `score(rest, fold)`, which fits to the rest and scores the frames of the fold."""
    results = [score(frames.rows(folds != fold), frames.rows(folds == fold)) for fold in np.unique(folds)]
    by_fold = np.argsort(folds, kind="stable")
    return np.asarray(np.concatenate(results)[np.argsort(by_fold)])
