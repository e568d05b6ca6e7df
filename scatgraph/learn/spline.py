"""The feature map under which linear ridge regression fits a polyharmonic spline.

The kernel -d^1.5 is positive definite for weights that sum to zero. With at most `_MAX_CENTERS`
examples the result is kernel ridge regression, and with more it is Nyström's approximation.
"""

import math

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances

from scatgraph.arrays import Array, Floats
from scatgraph.learn.training_set import compute_mean_and_deviation
from scatgraph.steps.ops import SPLINE_OFFSET

_MAX_CENTERS = 1024
# Smaller eigenvalues come from duplicate centres, and would amplify rounding errors.
_MIN_EIGENVALUE = 1e-4


class SplineBasis:
    def __init__(self, vectors: Floats) -> None:
        self._mean, deviation = compute_mean_and_deviation(vectors)
        self._scale = deviation * math.sqrt(vectors.shape[1])
        sample = vectors[np.random.default_rng(0).permutation(len(vectors))[:_MAX_CENTERS]]
        self._centers = (sample - self._mean) / self._scale
        centering = np.eye(len(sample)) - 1 / len(sample)
        values, directions = np.linalg.eigh(-centering @ self._compute_powers(sample) @ centering)
        gains = (values > _MIN_EIGENVALUE) / np.sqrt(np.maximum(values, _MIN_EIGENVALUE))
        self._projection = directions * gains

    def embed_features(self, features: Floats) -> Floats:
        """Return coordinates whose dot products are the kernel, for each example of `features`."""
        powers = self._compute_powers(features.reshape(len(features), -1))
        return np.asarray(powers @ self._projection)

    def build_arrays(self, weight: Floats) -> dict[str, Array]:
        """Return the parameters of the spline that has `weight` in the embedding's coordinates."""
        return {
            "mean": self._mean,
            "scale": self._scale,
            "centers": self._centers,
            "weight": weight @ self._projection.T,
        }

    def _compute_powers(self, vectors: Floats) -> Floats:
        points = ((vectors - self._mean) / self._scale).astype(float)
        squares = euclidean_distances(points, self._centers.astype(float), squared=True)
        return np.asarray((squares + SPLINE_OFFSET) ** 0.75)
