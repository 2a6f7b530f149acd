"""The squared Mahalanobis distance to each class (Lee et al. 2018), and its variants.

Relative (Ren et al. 2021): less the distance to one Gaussian of all frames, which has its own covariance.
Normalised (Mueller and Hein 2025): features are first scaled to length 1.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge_infer.arrays import Floats, Integers
from edge_infer.errors import UsageError
from edge_infer.kernels.mahalanobis import MahalanobisHead
from edge_infer.kernels.mahalanobis.reference import unit_rows
from edge_infer.scorers.base import FeatureScorer, TrainingSet
from edge_infer.scorers.gaussians import MIN_SHRINKAGE, Gaussians, adapt_gaussians, fit_gaussians


class Variant(NamedTuple):
    normalised: bool
    relative: bool

    def rows(self, features: Floats) -> Floats:
        return unit_rows(features) if self.normalised else features


VARIANTS = {
    "mahalanobis": Variant(False, False),
    "relative-mahalanobis": Variant(False, True),
    "normalised-mahalanobis": Variant(True, False),
    "normalised-relative-mahalanobis": Variant(True, True),
}
DEFAULT_SCORER = "normalised-mahalanobis"  # docs/rejection.md compares them


def find_variant(name: str) -> Variant:
    if name not in VARIANTS:
        raise UsageError(f"there is no scorer {name!r} to deploy; choose from {', '.join(VARIANTS)}")
    return VARIANTS[name]


@dataclass(frozen=True)
class Mahalanobis(FeatureScorer):
    classes: Gaussians
    background: Gaussians | None  # one class that holds every frame. Only a relative variant has it.
    variant: Variant

    @staticmethod
    def fit(training: TrainingSet, name: str = "mahalanobis", least_shrinkage: float = MIN_SHRINKAGE) -> "Mahalanobis":
        variant = find_variant(name)
        rows, targets = variant.rows(training.features), training.targets
        if variant.relative and not targets.any():
            raise UsageError(f"{name} needs two views or more: with one, the two distances are the same")
        background = fit_gaussians(rows, np.zeros_like(targets), least_shrinkage) if variant.relative else None
        return Mahalanobis(fit_gaussians(rows, targets, least_shrinkage), background, variant)

    def adapted(self, features: Floats, targets: Integers, weights: Floats) -> "Mahalanobis":
        """Moved towards a site's frames, as `adapt_gaussians` does."""
        rows, background = self.variant.rows(features), self.background
        if background:
            background = adapt_gaussians(background, rows, np.zeros_like(targets), weights)
        return Mahalanobis(adapt_gaussians(self.classes, rows, targets, weights), background, self.variant)

    def distances(self, features: Floats) -> Floats:
        rows = self.variant.rows(features)
        distances = self.classes.distances(rows)
        return distances - self.background.distances(rows) if self.background else distances

    def head(self) -> MahalanobisHead:
        background = (self.background.means[0], self.background.whitening) if self.background else None
        means, whitening = self.classes.means, self.classes.whitening
        return MahalanobisHead(means, whitening, normalise=self.variant.normalised, background=background)
