"""Squared Mahalanobis distance from features to class means under one shared covariance.

With covariance = L L' and the lower triangular whitening W = inv(L):

    distance[n, c] = |W (features[n] - means[c])|^2
"""
