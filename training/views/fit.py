"""The view classifier's part in making a model of a checkpoint."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edge_infer.arrays import Flags, Floats, Picture
from edge_infer.backends.onnx_runtime import OnnxSession
from edge_infer.data.samples import Sample
from edge_infer.fitting.features import FileFeatures
from edge_infer.fitting.temperature import fit_temperature
from edge_infer.model_folder import Manifest, ViewHead
from edge_infer.progress import Progress
from edge_infer.scorers import REJECTED, Mahalanobis
from edge_infer.synthetic import draw_probes
from edge_infer.training.fit import Fitter
from edge_infer.training.recipe import Recipe
from edge_infer.training.views.augment import augmented_inputs, vary_simulated
from edge_infer.training.views.checkpoint import ViewCheckpoint
from edge_infer.training.views.splits import Splits

# Bounds the memory that fitting takes. A covariance of 1,536 features is settled long before this.
_MOST_ROWS = 40_000
_MOST_COPIES = 3
_SIMULATED_ROWS = 48  # of each view of each heart
_STORED_UNKNOWNS = 136
# For a model with views that were learnt from simulation alone. Real scans vary in directions in which simulated
# ones hardly do, and the temperature is fitted without a real scan of those views.
_SIMULATED_SHRINKAGE = 0.9
_SIMULATED_ODDS = 3.0
_SIMULATED_BORDERLINE = 1.1  # its threshold is wide already, and unknown pictures lie just beyond it


class ViewFitter(Fitter):
    def __init__(self, trained: ViewCheckpoint, splits: Splits, scorer: str, rate: float, progress: Progress) -> None:
        super().__init__(trained, splits.for_statistics, splits.calibration, rate, progress)
        self.splits, self.scorer = splits, scorer
        # Some augmentations ruin a scan, and a threshold that made room for those would let unknown views through.
        # But to a view learnt from simulation every real scan is from another scanner, so then they count.
        self.augmented_set_threshold = bool(splits.simulated_only)
        if splits.simulated_only:
            self.least_shrinkage = _SIMULATED_SHRINKAGE

    def judged(self, training: FileFeatures) -> Flags:
        return training.original

    def target(self, sample: Sample) -> int:
        return self.trained.classes.index(sample.label)

    def batches(self, sample: Sample, file_count: int, rng: np.random.Generator) -> Iterator[Picture]:
        if sample.simulated:
            for frame in sample.read(sample.spread(_SIMULATED_ROWS)):
                yield vary_simulated(frame.image, self.recipe, rng)[None]
            return
        rows = max(1, _MOST_ROWS // file_count)
        copies = _MOST_COPIES if rows > _MOST_COPIES else 1
        frame_count = min(self.recipe.frames_per_clip, max(1, rows // (1 + copies)))
        for frame in sample.read(sample.spread(frame_count)):
            yield np.stack(augmented_inputs(frame, self.recipe, copies, rng))

    def head(self, scorer: Mahalanobis, backbone: OnnxSession) -> ViewHead:
        if not self.splits.simulated_unknown:
            return ViewHead(scorer)
        pictures = spread_inputs(self.splits.simulated_unknown, self.recipe, _STORED_UNKNOWNS)
        return ViewHead(scorer, backbone.embed_each(pictures).astype(np.float16))

    def complete(self, manifest: Manifest, held_out: FileFeatures, distances: Floats) -> Manifest:
        rule = manifest.scorer
        # Confidence matters only for what set the threshold, and what it accepts.
        near = held_out.original | self.augmented_set_threshold | (rule.decide(distances) != REJECTED)
        rule = replace(rule, temperature=fit_temperature(distances[near], held_out.targets[near]))
        if self.splits.simulated_only:
            rule = replace(rule, least_odds=_SIMULATED_ODDS, borderline=_SIMULATED_BORDERLINE)
        return replace(manifest, classes=self.trained.classes, scorer=rule)

    def probes(self) -> Picture:
        return draw_probes(self.recipe.size_px)


def spread_inputs(samples: list[Sample], recipe: Recipe, count: int, copies: int = 0) -> Iterator[Picture]:
    """The backbone's input for up to `count` frames, spread over `samples`, each followed by its augmented copies."""
    rng = np.random.default_rng(recipe.seed)
    chosen = samples[:: math.ceil(len(samples) / count)]
    for sample in chosen:
        for frame in sample.read(sample.spread(count // len(chosen))):
            yield from augmented_inputs(frame, recipe, copies, rng)
