"""Fits the shrunk Gaussian, and the centres, from which `mahalanobis` measures distances."""

import math

import numpy as np
from sklearn.cluster import KMeans

from scatgraph.arrays import Array, Floats
from scatgraph.learn.subspaces import compute_components
from scatgraph.learn.training_set import compute_mean_and_deviation
from scatgraph.spec import Mahalanobis

_MAX_COMPONENTS = 1024
_MIN_SHRINKAGE = 1e-4
_POINTS_PER_CENTER = 32  # k-means runs on a sample of this size


def fit_gaussian(layer: Mahalanobis, vectors: Floats) -> dict[str, Array]:
    """Return the parameters for the correlation matrix (1 - s) R + s I, with the shrinkage s.

    Its inverse is I / s, less a term for each principal component, as in `affine_pca`.
    """
    mean, deviation = compute_mean_and_deviation(vectors)
    points = (vectors - mean) / deviation
    shrinkage = _estimate_shrinkage(points) if layer.shrinkage == "auto" else layer.shrinkage
    regularization = shrinkage / (1 - shrinkage) if shrinkage < 1 else math.inf
    components = compute_components(points, _MAX_COMPONENTS, regularization)
    unit = math.sqrt(shrinkage * points.shape[1])
    centers = np.zeros((1, points.shape[1]))
    if layer.centers > 1:
        sample = np.random.default_rng(0).permutation(points)[: _POINTS_PER_CENTER * layer.centers]
        whitened = components.compute_residuals(np.unique(sample, axis=0)) / unit
        clustering = KMeans(min(layer.centers, len(whitened)), max_iter=20, random_state=0)
        centers = clustering.fit(whitened).cluster_centers_
    return {"mean": mean, "scale": deviation * unit, "basis": components.basis, "centers": centers}


def _estimate_shrinkage(points: Floats) -> float:
    """Return the estimate of Ledoit and Wolf (2004), from the smaller of the two Gram matrices."""
    count, feature_count = points.shape
    matrix = points if count < feature_count else points.T
    squared_norm = np.square(matrix @ matrix.T / count, dtype=float).sum()
    lengths = np.square(points).sum(axis=1, dtype=float)
    distance = squared_norm - lengths.mean() ** 2 / feature_count
    # The estimate vanishes for two points, which have the same outer product, so it is bounded.
    variance = max((np.square(lengths).mean() - squared_norm) / count, distance / count**2)
    return float(np.clip(variance / distance, _MIN_SHRINKAGE, 1)) if distance > 0 else 1
