"""Takes labelled files through the runtime, and keeps what it made of each frame and each clip."""

from dataclasses import dataclass, fields

import numpy as np

from edge_infer.arrays import Flags, Floats, Integers
from edge_infer.backends import load_backend
from edge_infer.data.reading import read_each
from edge_infer.data.samples import ALL_BLANK, Sample, evenly_spaced
from edge_infer.errors import InputError
from edge_infer.model_folder import ModelFolder, ViewHead
from edge_infer.progress import Progress
from edge_infer.sources import open_video
from edge_infer.system.thinning import ThinnedList
from edge_infer.views.classifier import ViewClassifier
from edge_infer.views.results import NOT_ONE_SCAN
from edge_infer.views.steps import Step

_FEATURES_PER_FILE = 8
_MOST_FEATURES = 20_000
_KEPT_FRAMES = 1_024  # of a clip, to choose those features from


@dataclass(frozen=True)
class Predictions:
    """A row for each frame, or for each clip."""

    files: Integers  # the number of its sample
    nearest: Integers
    scores: Floats
    accepted: Flags

    @staticmethod
    def from_rows(rows: list[tuple[int, int, float, bool]]) -> "Predictions":
        return Predictions(*map(np.array, zip(*rows, strict=True)))

    def rows(self, chosen: Flags) -> "Predictions":
        return Predictions(*(getattr(self, field.name)[chosen] for field in fields(self)))


@dataclass(frozen=True)
class EvaluationRun:
    samples: list[Sample]
    frames: Predictions  # unsmoothed, and with no blank frame
    clips: Predictions
    features: Floats  # (N, D) of a few frames of each file
    feature_files: Integers  # (N,)
    backend: str


def run_model(model: ModelFolder[ViewHead], samples: list[Sample], backend: str, progress: Progress) -> EvaluationRun:
    """Decodes each file once."""
    frames: list[tuple[int, int, float, bool]] = []
    clips: list[tuple[int, int, float, bool]] = []
    features, feature_files = list[Floats](), list[int]()
    features_per_file = max(1, min(_FEATURES_PER_FILE, _MOST_FEATURES // len(samples)))

    def score(sample: Sample) -> None:
        number, embeddings = len(clips), ThinnedList[Floats](_KEPT_FRAMES)

        def keep(step: Step) -> None:
            if step.raw.reason not in NOT_ONE_SCAN:
                frames.append((number, step.raw.nearest, step.raw.score, step.raw.reason is None))
            if not step.blank:
                embeddings.append(step.outputs["embedding"][0])

        result = classifier.verdict(open_video(sample.path), keep)
        if result.error or not embeddings.items:
            raise InputError(sample.path, result.error or ALL_BLANK)
        clips.append((number, classifier.classes.index(result.best_view), result.score, result.accepted))
        for at in evenly_spaced(features_per_file, len(embeddings.items)):
            features.append(embeddings.items[at])
            feature_files.append(number)

    with ViewClassifier(model, load_backend(model.network(features=True), backend)) as classifier:
        read_each(score, samples, "Scoring", progress, parallel=False)
    by_frame, by_clip = Predictions.from_rows(frames), Predictions.from_rows(clips)
    return EvaluationRun(samples, by_frame, by_clip, np.stack(features), np.array(feature_files), classifier.backend)
