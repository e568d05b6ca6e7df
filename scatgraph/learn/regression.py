"""Fits ridge regression, and cross-validates its penalty for each target."""

import numpy as np

from scatgraph.arrays import Array, Floats
from scatgraph.errors import InputError
from scatgraph.learn.spline import SplineBasis
from scatgraph.learn.training_set import TrainingSet, compute_mean_and_deviation
from scatgraph.spec import Ridge

# The candidates for the penalty, for each example and for each unit of variance.
_RELATIVE_PENALTIES = np.logspace(1, -8, 28)


class _RidgeSolver:
    """The singular value decomposition that gives the solution for any penalty."""

    def __init__(self, data: TrainingSet, standardize: bool) -> None:
        assert data.targets is not None
        vectors, self.target_mean = data.features.vectors, data.targets.mean(axis=0)
        self.mean, self.deviation = (x.astype(float) for x in compute_mean_and_deviation(vectors))
        if not standardize:
            self.deviation = np.ones_like(self.mean)
        left, self._values, self.directions = np.linalg.svd(
            (vectors - self.mean) / self.deviation, full_matrices=False
        )
        offsets = np.tile(data.targets - self.target_mean, (len(data.features.copies), 1))
        self._projections = left.T @ offsets

    def solve(self, penalties: Floats | float) -> Floats:
        """Return the coefficients along `directions`, as (direction, target)."""
        values = self._values[:, None]
        return np.asarray(self._projections * values / (values**2 + penalties))


def fit_ridge(layer: Ridge, data: TrainingSet) -> dict[str, Array]:
    """Return the parameters of `layer` by key."""
    if layer.kernel == "linear":
        return _fit_linear(layer, data, standardize=True)
    basis = SplineBasis(data.features.vectors)
    embedded = data._replace(features=data.features.apply(basis.embed_features))
    arrays = _fit_linear(layer, embedded, standardize=False)
    return arrays | basis.build_arrays(arrays["weight"])


def _fit_linear(layer: Ridge, data: TrainingSet, standardize: bool) -> dict[str, Array]:
    """Return the weights and biases, with the standardisation of the features folded in."""
    solver = _RidgeSolver(data, standardize)
    penalties = _select_penalties(data, standardize) if layer.penalty == "auto" else layer.penalty
    weight = solver.solve(penalties).T @ solver.directions / solver.deviation
    weight = weight.astype(data.features.copies.dtype)
    return {"weight": weight, "bias": solver.target_mean - weight @ solver.mean}


def _select_penalties(data: TrainingSet, standardize: bool) -> Floats:
    if len(data.labels) < 3:
        raise InputError(
            f"{len(data.labels)} images are too few to cross-validate; add some, or set `penalty`"
        )
    vectors = data.features.vectors
    penalties = _RELATIVE_PENALTIES * (vectors.size if standardize else len(vectors))
    losses = []
    for training, held_out in data.split_folds():
        solver, points = _RidgeSolver(training, standardize), held_out.features.inference
        offsets = (points.reshape(len(points), -1) - solver.mean) / solver.deviation
        coordinates, fraction = offsets @ solver.directions.T, 1 - len(points) / len(data.labels)
        predictions = [coordinates @ solver.solve(each * fraction) for each in penalties]
        losses.append(np.square(predictions + solver.target_mean - held_out.targets).sum(axis=1))
    return np.asarray(penalties[np.sum(losses, axis=0).argmin(axis=0)])
