"""Squared Mahalanobis distance from features to class means under one shared covariance.

With covariance = L L' and the lower triangular whitening W = inv(L):

    distance[n, c] = |W (features[n] - means[c])|^2

The normalised variant first scales each row of features to length 1. The relative variant subtracts the distance to
one background Gaussian, which has a covariance of its own (Ren et al. 2021).
"""

from edge_infer.kernels.mahalanobis.head import Distances, MahalanobisHead, mahalanobis

__all__ = ["Distances", "MahalanobisHead", "mahalanobis"]
