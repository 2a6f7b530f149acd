"""Class means and one shared covariance (Lee et al. 2018), fitted in float64."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_infer.arrays import Floats, Integers
from edge_infer.errors import ModelError
from edge_infer.kernels.mahalanobis.reference import squared_distances

# Frames of one patient are alike, which Ledoit and Wolf's estimate mistakes for ample data.
MIN_SHRINKAGE = 0.01
_PRIOR_FOR_A_MEAN = 20


@dataclass(frozen=True)
class Gaussians:
    """A Gaussian for each class, all with one covariance."""

    counts: Integers  # (C,) frames behind each mean
    means: Floats  # (C, D) float64
    whitening: Floats  # (D, D) float32, the inverse of the covariance's Cholesky factor

    def distances(self, features: Floats) -> Floats:
        """Squared distances (N, C), in float64."""
        return squared_distances(features, self.means, self.whitening)

    @cached_property
    def covariance(self) -> Floats:
        root = _invert_triangle(self.whitening.astype(np.float64))
        return root @ root.T


def fit_gaussians(features: Floats, targets: Integers, least_shrinkage: float = MIN_SHRINKAGE) -> Gaussians:
    """Fit features (N, D). There is one class for each value in `targets` (N,), in ascending order.

    The covariance is shrunk towards a multiple of the identity with the same trace, so the distances
    do not depend on the features' scale, and exist with fewer samples than features.
    """
    if not np.isfinite(features).all():
        raise ModelError("the backbone gives features that are not finite; train it again")
    _, members, counts = np.unique(targets, return_inverse=True, return_counts=True)
    means = np.stack([features[members == at].mean(axis=0, dtype=np.float64) for at in range(len(counts))])
    residuals = features - means[members]
    covariance = residuals.T @ residuals / len(residuals)
    variance = np.trace(covariance) / len(covariance)
    if variance <= 1e-12 * np.square(means).mean():
        raise ModelError("the features do not vary within a class; add more scans, or train for longer")
    shrinkage = max(least_shrinkage, _ledoit_wolf(residuals, covariance, variance))
    shrunk = (1 - shrinkage) * covariance + shrinkage * variance * np.eye(len(covariance))
    return Gaussians(counts.astype(np.int64), means, _whitening(shrunk))


def adapt_gaussians(base: Gaussians, features: Floats, targets: Integers, weights: Floats) -> Gaussians:
    """Refit to a site's features (N, D), which may be far fewer than D. Targets past the base's are new classes.

    A mean settles within tens of samples, and a covariance takes about D. The base counts as that many in each,
    and a site's frame counts as its weight.
    """
    known, width = base.means.shape
    added = max(0, int(targets.max()) + 1 - known)
    members = np.eye(known + added)[targets] * weights[:, None]
    prior = np.pad(np.full((known, 1), _PRIOR_FOR_A_MEAN), ((0, added), (0, 0)))
    sums = members.T @ features + prior * np.pad(base.means, ((0, added), (0, 0)))
    means = sums / (members.sum(axis=0)[:, None] + prior)
    residuals = (features - means[targets]) * np.sqrt(weights)[:, None]
    covariance = (width * base.covariance + residuals.T @ residuals) / (width + weights.sum())
    counts = np.pad(base.counts, (0, added)) + np.bincount(targets, minlength=known + added)
    return Gaussians(counts, means, _whitening(covariance))


def _whitening(covariance: Floats) -> Floats:
    return _invert_triangle(np.linalg.cholesky(covariance)).astype(np.float32)


def _invert_triangle(lower: Floats) -> Floats:
    """By halves, since NumPy's own inverse ignores the zeros and takes four times as long."""
    if len(lower) <= 64:
        return np.tril(np.linalg.inv(lower))
    half = len(lower) // 2
    top, bottom = _invert_triangle(lower[:half, :half]), _invert_triangle(lower[half:, half:])
    return np.block([[top, np.zeros((half, len(bottom)))], [-bottom @ lower[half:, :half] @ top, bottom]])


def _ledoit_wolf(residuals: Floats, covariance: Floats, variance: float) -> float:
    """The covariance's sampling error as a share of its distance from the target (Ledoit and Wolf 2004)."""
    energy = np.square(covariance).sum()
    spread = energy - len(covariance) * variance**2
    error = (np.square(np.einsum("nd,nd->n", residuals, residuals)).mean() - energy) / len(residuals)
    return 1.0 if spread <= error else float(error / spread)
