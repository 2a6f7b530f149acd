"""Measures what a new model does to whole files, through the runtime that will deploy it."""

import numpy as np

from edge_infer.backends import load_backend
from edge_infer.fitting.threshold import patient_weights
from edge_infer.model_folder import ModelFolder
from edge_infer.progress import Progress
from edge_infer.samples import Sample
from edge_infer.views.classifier import ViewClassifier

# Every frame of these files is run, so a large set is sampled.
_MOST_FILES = 300
_MOST_FRAMES = 5_000


def clip_rates(
    model: ModelFolder, calibration: list[Sample], unknown: list[Sample], progress: Progress
) -> dict[str, float]:
    """Rejection rates after smoothing, with patients weighted equally. The files come in random order."""
    if any(sample.simulated for sample in calibration):  # which have no files
        return {}
    with ViewClassifier(model, load_backend(model.network(), model.manifest.fitted_by)) as classifier:
        frames, clips = _rejected(classifier, calibration, "Measuring held-out files", progress)
        rates = {"smoothed_frames_rejected": frames, "clips_rejected": clips}
        if unknown:
            rates["unknown_clips_rejected"] = _rejected(classifier, unknown, "Measuring unknown views", progress)[1]
    return rates


def _rejected(classifier: ViewClassifier, samples: list[Sample], title: str, progress: Progress) -> tuple[float, float]:
    """The shares of frames and of files that are rejected."""
    within = np.searchsorted(np.cumsum([len(sample.usable) for sample in samples]), _MOST_FRAMES) + 1
    samples = samples[: min(int(within), _MOST_FILES)]
    frames, clips = [], []
    for sample in progress.track(samples, title, len(samples)):
        result = classifier.classify(sample.path)
        rejected = sum(part.end_frame - part.start_frame + 1 for part in result.segments if part.view is None)
        frames.append(rejected / result.frames)
        clips.append(not result.accepted)
    weights = patient_weights(np.array([sample.patient for sample in samples]))
    return float(weights @ frames), float(weights @ clips)
