"""Fits an affine space to each class, and cross-validates its dimension."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.utils.extmath import randomized_svd

from scatgraph.arrays import Array, Floats, Integers
from scatgraph.learn.training_set import FOLD_COUNT, TrainingSet
from scatgraph.spec import AffinePca

_TARGET_VALIDATION_COUNT = 5000
_MAX_SEARCH_DIMENSION = 300
_MAX_SHARED_COMPONENTS = 500
# The 0-1 loss is too coarse for a few images, so the loss is a sigmoid of the log ratio of squared
# distances. This is the width of that sigmoid.
_LOSS_WIDTH = 0.05


class Components(NamedTuple):
    """Orthonormal directions, and the fraction of the squared distance removed along each."""

    directions: Floats
    attenuations: Floats

    @property
    def basis(self) -> Floats:
        """The matrix B, of at least one row, such that x - x B' B is the residual of x."""
        rows = np.sqrt(1 - np.sqrt(1 - self.attenuations))[:, None] * self.directions
        return rows if len(rows) else np.zeros((1, rows.shape[1]))

    def compute_residuals(self, points: Floats) -> Floats:
        basis = self.basis.astype(points.dtype)
        return np.asarray(points - points @ basis.T @ basis)


class Subspaces(NamedTuple):
    shared: Components | None
    means: list[Floats]
    classes: list[Components]

    @staticmethod
    def fit(layer: AffinePca, copies: Floats, labels: Integers, dimension: int) -> Subspaces:
        """Fit `dimension` components to each class of `copies`, which is (copy, image, feature)."""
        class_points = [
            copies[:, labels == c].reshape(-1, copies.shape[-1]) for c in np.unique(labels)
        ]
        shared = None
        if layer.whiten:
            pooled = np.concatenate([_subtract_mean(points) for points in class_points])
            shared = compute_components(
                pooled, _MAX_SHARED_COMPONENTS, _compute_mean_square([pooled]) / layer.whiten
            )
            class_points = [shared.compute_residuals(points) for points in class_points]
        offsets = [_subtract_mean(points) for points in class_points]
        regularization = layer.soften * _compute_mean_square(offsets)
        means = [points.mean(axis=0, dtype=float) for points in class_points]
        return Subspaces(
            shared, means, [compute_components(o, dimension, regularization) for o in offsets]
        )

    def build_arrays(self) -> dict[str, Array]:
        """Return the layer's parameters. Bases of lower rank are padded with rows of zeros."""
        bases = [components.basis for components in self.classes]
        padded = [np.pad(b, [(0, max(map(len, bases)) - len(b)), (0, 0)]) for b in bases]
        shared = {"shared": self.shared.basis} if self.shared else {}
        return {"means": np.array(self.means), "bases": np.array(padded), **shared}

    def compute_squared_distances(self, points: Floats, max_dimension: int) -> Floats:
        """Return (class, point, dimension), for each dimension from 0 to `max_dimension`."""
        points = self.shared.compute_residuals(points) if self.shared else points
        squares = np.zeros((len(self.classes), len(points), max_dimension + 1))
        for class_squares, mean, (directions, attenuations) in zip(squares, *self[1:], strict=True):
            offsets = points - mean
            class_squares[:, 0] = (offsets**2).sum(axis=1)
            class_squares[:, 1 : len(attenuations) + 1] = (
                -attenuations * (offsets @ directions.T) ** 2
            )
        return np.asarray(np.maximum(squares.cumsum(axis=-1), 1e-12 * squares[..., :1] + 1e-100))


def select_dimension(layer: AffinePca, data: TrainingSet) -> int:
    """Cross-validate the dimension. An image and all its copies belong to one fold."""
    (copies, inference_points), labels, _, folds = data
    # The rank of a class of median size, on the whole training set and within a fold.
    median_count = int(np.median(np.bincount(labels)))
    full_rank = len(copies) * median_count - 1
    fold_rank = full_rank + len(copies) * (-median_count // FOLD_COUNT)
    max_dimension = max(0, min(fold_rank, _MAX_SEARCH_DIMENSION, copies.shape[-1] - 1))

    losses = np.zeros(max_dimension + 1)
    for fold in range(min(FOLD_COUNT, -(-FOLD_COUNT * _TARGET_VALIDATION_COUNT // len(labels)))):
        is_held_out = folds == fold
        subspaces = Subspaces.fit(
            layer, copies[:, ~is_held_out], labels[~is_held_out], max_dimension
        )
        squares = subspaces.compute_squared_distances(inference_points[is_held_out], max_dimension)
        true_indices = labels[is_held_out], np.arange(is_held_out.sum())
        true_squares = squares[true_indices]
        squares[true_indices] = np.inf
        losses += expit(np.log(true_squares / squares.min(axis=0)) / _LOSS_WIDTH).sum(axis=0)

    # If the fold's rank limited the search, scale the dimension to the whole set's rank.
    best = int(losses.argmin())
    return best if max_dimension < fold_rank or best == 0 else round(best * full_rank / fold_rank)


def _subtract_mean(points: Floats) -> Floats:
    return np.asarray(points - points.mean(axis=0, dtype=float).astype(points.dtype))


def _compute_mean_square(arrays: list[Floats]) -> float:
    return float(sum(np.square(a).sum(dtype=float) for a in arrays) / sum(a.size for a in arrays))


def compute_components(offsets: Floats, max_dimension: int, regularization: float) -> Components:
    """Return the principal components. A variance of `regularization` has attenuation 0.5."""
    point_count, feature_count = offsets.shape
    if min(point_count, feature_count) > 3 * max(max_dimension, 200):
        svd_options = {"n_oversamples": max_dimension // 2 + 10, "n_iter": 3, "random_state": 0}
        _, singular_values, directions = randomized_svd(offsets, max_dimension + 1, **svd_options)
        eigenvalues = singular_values.astype(float) ** 2
    else:
        # Diagonalize the smaller of the Gram matrix and the scatter matrix.
        matrix = offsets.astype(float) if point_count < feature_count else offsets.T.astype(float)
        eigenvalues, vectors = (a[..., ::-1] for a in np.linalg.eigh(matrix @ matrix.T))
        directions = (
            vectors.T[:max_dimension] @ matrix if point_count < feature_count else vectors.T
        )
    rank = min(
        max_dimension,
        point_count - 1,
        np.count_nonzero(eigenvalues > 1e-12 * max(eigenvalues[0], 1e-100)),
    )
    directions, variances = directions[:rank], eigenvalues[:rank] / point_count
    unit_directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    return Components(unit_directions, variances / (variances + regularization))
