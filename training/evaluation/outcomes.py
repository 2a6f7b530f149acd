"""Takes labelled files through the runtime, and keeps what it made of each frame and each clip."""

from dataclasses import dataclass, fields

import numpy as np

from edge_infer.arrays import Flags, Floats, Integers
from edge_infer.backends import load_backend
from edge_infer.errors import InputError
from edge_infer.model_folder import ModelFolder
from edge_infer.progress import Progress
from edge_infer.samples import Sample
from edge_infer.views.classifier import Step, ViewClassifier

_FEATURES_PER_FILE = 8
_MOST_FEATURES = 20_000


@dataclass(frozen=True)
class Outcomes:
    """A row for each frame, or for each clip."""

    files: Integers  # the number of its sample
    nearest: Integers
    scores: Floats
    accepted: Flags

    def rows(self, chosen: Flags) -> "Outcomes":
        return Outcomes(*(getattr(self, field.name)[chosen] for field in fields(self)))


@dataclass(frozen=True)
class Observed:
    samples: list[Sample]
    frames: Outcomes  # unsmoothed, and with no blank frame
    clips: Outcomes
    features: Floats  # (N, D) of a few frames of each file
    feature_files: Integers  # (N,)
    backend: str


def observe(model: ModelFolder, samples: list[Sample], backend: str, progress: Progress) -> Observed:
    frames: list[tuple[int, int, float, bool]] = []
    clips: list[tuple[int, int, float, bool]] = []
    features, feature_files, wanted = list[Floats](), list[int](), set[int]()

    def keep(step: Step) -> None:
        if step.raw.reason != "blank":
            frames.append((len(clips), step.raw.nearest, step.raw.score, step.raw.reason is None))
        if step.frame.index in wanted:
            features.append(step.outputs["embedding"][0])
            feature_files.append(len(clips))

    with ViewClassifier(model, load_backend(model.network(features=True), backend)) as classifier:
        for sample in progress.track(samples, "Scoring", len(samples)):
            wanted = set(sample.spread(max(1, min(_FEATURES_PER_FILE, _MOST_FEATURES // len(samples)))))
            result = classifier.classify(sample.path, keep)
            if result.error:
                raise InputError(sample.path, result.error)
            clips.append((len(clips), classifier.classes.index(result.best_view), result.score, result.accepted))
    by_frame, by_clip = (Outcomes(*map(np.array, zip(*rows, strict=True))) for rows in (frames, clips))
    return Observed(samples, by_frame, by_clip, np.stack(features), np.array(feature_files), classifier.backend)
