"""Constructors of sparse matrices that act along one axis, and of Gaussian taps."""

import math

import numpy as np
from scipy import sparse

from scatgraph.arrays import Array, Floats, Integers
from scatgraph.sampling.grid import Sampling

Matrix = sparse.csr_array


def build_weighted_sum(indices: Integers, weights: Array | float, input_count: int) -> Matrix:
    """Return the matrix whose output i is the sum over k of `weights[i, k] * x[indices[i, k]]`.

    An index of -1 reads a zero.
    """
    values = np.broadcast_to(np.asarray(weights, float), indices.shape)
    is_used = (indices >= 0) & (values != 0)
    row_starts = np.concatenate([[0], is_used.sum(axis=1).cumsum()])
    shape = len(indices), input_count
    matrix = sparse.csr_array((values[is_used], indices[is_used], row_starts), shape)
    matrix.sum_duplicates()
    return matrix


def build_selection(indices: Integers, input_count: int) -> Matrix:
    return build_weighted_sum(indices.reshape(-1, 1), 1.0, input_count)


def build_extension(sampling: Sampling, positions: Integers) -> Matrix:
    """Return the matrix that reads the extended signal at integer `positions`."""
    return build_selection(sampling.resolve_positions(positions), sampling.length)


def build_interior_mean(positions: Array, weights: Floats, input_count: int) -> Matrix:
    """Return the weighted mean over those of each output's `positions` that are in range."""
    weights = np.where((positions >= 0) & (positions < input_count), weights, 0)
    weights /= weights.sum(axis=1, keepdims=True)
    return build_weighted_sum(positions.astype(int), weights, input_count)


def compute_gaussian_radius(deviation: float, error: float) -> float:
    """Return the distance at which a Gaussian falls to `error` times its peak."""
    return deviation * math.sqrt(-2 * math.log(error))


def compute_gaussian_taps(deviation: float, error: float, between_samples: bool = False) -> Floats:
    """Return a Gaussian of sum one, truncated where it falls to `error` times its peak."""
    offsets = compute_centered_offsets(compute_gaussian_radius(deviation, error), between_samples)
    taps = np.exp(-((offsets / deviation) ** 2) / 2)
    return np.asarray(taps / taps.sum())


def compute_centered_offsets(radius: float, between_samples: bool) -> Floats:
    """Return the integer or half-integer offsets that cover `-radius` to `radius`."""
    count = 2 * math.ceil(radius) + (not between_samples)
    return np.arange(count) - (count - 1) / 2
