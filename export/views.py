"""The view classifier's part in an export."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edge_infer.arrays import Picture
from edge_infer.backends import load_backend
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.data.samples import Sample, count_patients
from edge_infer.export.check import check_against_checkpoint
from edge_infer.export.margin import Scored
from edge_infer.export.pipeline import Exporter, ExportOptions, run_export
from edge_infer.fitting.threshold import patient_weights, rejected_share
from edge_infer.model_folder import Manifest, ModelFolder, ViewHead
from edge_infer.progress import Progress
from edge_infer.scorers.mahalanobis import DEFAULT_SCORER
from edge_infer.system.cores import usable_cores
from edge_infer.training.fit import Fitted
from edge_infer.training.views.augment import as_same_scanner
from edge_infer.training.views.checkpoint import ViewCheckpoint
from edge_infer.training.views.fit import ViewFitter, spread_inputs
from edge_infer.training.views.splits import find_splits
from edge_infer.training.views.unknowns import scramble
from edge_infer.views.classifier import ViewClassifier

_CHECKED_FRAMES = 128
_RANGE_FRAMES = 128  # each also augmented once
_UNKNOWN_FRAMES = 256
# Every frame of the measured files is run, so a large set is sampled.
_MOST_FILES = 300
_MOST_FRAMES = 5_000


def export_views(checkpoint: str | PathLike[str], out: str | PathLike[str], **options: Any) -> Manifest:
    """Write the model folder `out` from a view checkpoint. `options` are the fields of `ExportOptions`."""
    return run_export(ViewExporter, checkpoint, out, ExportOptions(**options))


class ViewExporter(Exporter):
    def __init__(self, checkpoint: Path, options: ExportOptions) -> None:
        trained = ViewCheckpoint.read(checkpoint)
        self._recipe, self._tolerance, self._progress = trained.recipe, options.tolerance, options.progress
        network, best_epoch = trained.best_network(checkpoint, options.progress)
        self._splits = splits = find_splits(trained, options.data, options.progress, options.hearts)
        self._has_files = not any(sample.simulated for sample in splits.calibration)
        if not self._has_files:
            advice = "Set it on real scans with `edge-infer calibrate`."
            options.progress.note(f"The threshold is set on simulated views. {advice}")
        scorer = options.scorer or DEFAULT_SCORER
        self.backbone = network.backbone
        self.fitter = ViewFitter(trained, splits, scorer, options.false_rejection_rate, options.progress)
        self.unknowns = "labelled" if splits.unknown else "synthetic"
        self.provenance = {"best_epoch": best_epoch}
        if trained.hearts:
            self.provenance["simulated_only"] = splits.simulated_only
            self.provenance["training_hearts"] = count_patients(s for s in splits.training if s.simulated)
            self.provenance["training_patients"] = count_patients(s for s in splits.training if not s.simulated)

    def calibration_inputs(self) -> Iterator[Picture]:
        return spread_inputs(self._splits.training, self._recipe, _RANGE_FRAMES, copies=1)

    def check(self, model: ModelFolder[ViewHead]) -> dict[str, Any]:
        inputs = spread_inputs(self._splits.calibration + self._splits.unknown, self._recipe, _CHECKED_FRAMES)
        tracked = self._progress.track(inputs, "Checking", None)
        return check_against_checkpoint(model, self.backbone, tracked, self._tolerance)

    def score(self, fitted: Fitted) -> Scored:
        """The unknowns are the data's own, or else held-out frames that are scrambled into no view."""
        pictures = spread_inputs(self._splits.unknown or self._splits.calibration, self._recipe, _UNKNOWN_FRAMES)
        if not self._splits.unknown:
            rng = np.random.default_rng(self._recipe.seed)
            pictures = (as_same_scanner(picture, rng, scramble) for picture in pictures)
        model, known = fitted.model, fitted.distances
        unknown = model.head.scorer.distances(OnnxSession(model.backbone, usable_cores()).embed_each(pictures))
        return Scored(known, known.argmin(axis=1), fitted.held_out.targets, unknown, model.manifest.scorer)

    def measure(self, fitted: Fitted) -> dict[str, float]:
        model, frames, original = fitted.model, fitted.held_out, fitted.held_out.original
        decisions = model.manifest.scorer.decide(fitted.distances)
        right = fitted.distances.argmin(axis=1) == frames.targets
        rates = {
            "right_view": float(patient_weights(frames.patients[original]) @ right[original]),
            "frames_rejected": rejected_share(decisions[original], frames.patients[original]),
            "frames_rejected_with_augmentation": rejected_share(decisions, frames.patients),
        }
        return rates | self._file_rates(model) if self._has_files else rates

    def _file_rates(self, model: ModelFolder[ViewHead]) -> dict[str, float]:
        """Through the runtime that will deploy it, and so after smoothing."""
        with ViewClassifier(model, load_backend(model.network(), model.manifest.fitted_by)) as classifier:
            frames, clips = _rejected(classifier, self._splits.calibration, "Measuring held-out files", self._progress)
            rates = {"smoothed_frames_rejected": frames, "clips_rejected": clips}
            if unknown := self._splits.unknown:
                _, clips = _rejected(classifier, unknown, "Measuring unknown views", self._progress)
                rates["unknown_clips_rejected"] = clips
        return rates


def _rejected(classifier: ViewClassifier, samples: list[Sample], title: str, progress: Progress) -> tuple[float, float]:
    """The shares of frames and of files that are rejected. The files come in random order."""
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
