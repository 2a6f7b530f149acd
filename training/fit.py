"""Makes a model of a checkpoint, in memory: the statistics, threshold and probes for a graph's own features."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from edge_infer.arrays import Flags, Floats, Picture
from edge_infer.backends.onnx_runtime import OnnxRuntimeBackend, OnnxSession
from edge_infer.data.samples import Sample
from edge_infer.fitting.features import FileFeatures, extract_features
from edge_infer.fitting.threshold import fit_threshold, score_percentiles
from edge_infer.model_folder import Manifest, ModelFolder
from edge_infer.model_folder.heads import StoredHead
from edge_infer.model_folder.manifest import Preprocessing
from edge_infer.progress import Progress
from edge_infer.scorers import DecisionRule, Mahalanobis, TrainingSet
from edge_infer.scorers.gaussians import MIN_SHRINKAGE
from edge_infer.system.version import __version__
from edge_infer.training.checkpoint import Checkpoint


@dataclass(frozen=True)
class Fitted:
    """A model, with the pictures that gave its statistics, and the held-out ones that set its threshold."""

    model: ModelFolder[Any]
    training: FileFeatures
    held_out: FileFeatures
    distances: Floats  # of the held-out pictures


class Fitter(ABC):
    """What both tasks share. `export` writes its result, and `evaluate` measures it."""

    scorer = "mahalanobis"
    least_shrinkage = MIN_SHRINKAGE
    augmented_set_threshold = True

    def __init__(
        self,
        trained: Checkpoint[Any, Any],
        training: list[Sample],
        calibration: list[Sample],
        rate: float,
        progress: Progress,
    ) -> None:
        self.trained, self.recipe = trained, trained.recipe
        self.training, self.calibration = training, calibration
        self.rate, self.progress = rate, progress

    def fit(self, graph: bytes, precision: str = "fp32") -> Fitted:
        backbone = OnnxSession(graph, threads=1)
        training = self._extract(backbone, self.training, f"Fitting statistics in {precision}")
        held_out = self._extract(backbone, self.calibration, f"Setting the threshold in {precision}")
        scorer = Mahalanobis.fit(TrainingSet(training.values, training.targets), self.scorer, self.least_shrinkage)
        distances = scorer.distances(held_out.values)

        counted = held_out.original | self.augmented_set_threshold
        scores, patients = distances[counted].min(axis=1), held_out.patients[counted]
        threshold, method = fit_threshold(
            training,
            held_out.rows(counted),
            scores,
            self.rate,
            self.scorer,
            self.judged(training),
            self.least_shrinkage,
        )
        recipe = asdict(self.recipe) | {"start_from": bool(self.recipe.start_from)}  # which is a path
        head = self.head(scorer, backbone)
        manifest = Manifest(
            task=head.TASK,
            classes=[],
            preprocessing=Preprocessing(self.recipe.size_px, self.trained.preprocessing),
            scorer=DecisionRule(threshold, 1.0, self.scorer, floor=min(0.0, 2 * float(scores.min()))),
            calibration={"method": method, "false_rejection_rate": self.rate, "patients": held_out.patient_count},
            fitted_by=OnnxRuntimeBackend.name,
            probe_scores=[],
            provenance={"edge_infer": __version__, "recipe": recipe, "training_patients": training.patient_count},
            precision=precision,
        )
        manifest = self.complete(manifest, held_out, distances)
        model = ModelFolder(manifest, graph, head, score_percentiles(scores, patients), self.probes())
        return Fitted(model.with_new_probes(), training, held_out, distances)

    def _extract(self, backbone: OnnxSession, samples: list[Sample], title: str) -> FileFeatures:
        def batches_of(sample: Sample) -> Iterable[Picture]:
            rng = np.random.default_rng([self.recipe.seed, int(sample.digest, 16)])
            return self.batches(sample, len(samples), rng)

        targets = [self.target(sample) for sample in samples]
        return extract_features(samples, targets, batches_of, backbone.embed, title, self.progress)

    def judged(self, training: FileFeatures) -> Flags | None:
        """The training rows that help to set the threshold if held-out patients are too few, or None for all."""
        return None

    @abstractmethod
    def target(self, sample: Sample) -> int:
        """The Gaussian that a file belongs to."""

    @abstractmethod
    def batches(self, sample: Sample, file_count: int, rng: np.random.Generator) -> Iterable[Picture]:
        """For each picture that is taken from a file, the backbone's input followed by its augmented copies."""

    @abstractmethod
    def head(self, scorer: Mahalanobis, backbone: OnnxSession) -> StoredHead: ...

    @abstractmethod
    def complete(self, manifest: Manifest, held_out: FileFeatures, distances: Floats) -> Manifest: ...

    @abstractmethod
    def probes(self) -> Picture: ...
