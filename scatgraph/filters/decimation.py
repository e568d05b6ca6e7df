"""Factors a wide wavelet into a downsampling Gaussian and a small filter on the coarser lattice.

The second factor is found by least squares, and is used only if the two reproduce the wavelet.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from scatgraph.filters.kernel import Taps
from scatgraph.sampling import matrices
from scatgraph.sampling.grid import Sampling
from scatgraph.sampling.matrices import Matrix

# Lattice samples for each output, and the Gaussian's deviation in those samples; cheapest first.
_DESIGNS = ((3, 1.1), (4, 1.1), (4, 1.5))


class Decimation(NamedTuple):
    taps: Taps  # on the lattice
    samples_per_output: int
    deviation: float  # of the Gaussian, in lattice samples
    error: float

    def get_halo(self, axis: int) -> int:
        """Return the number of lattice samples before the first output."""
        return self.taps.truncate(self.error).shape[axis] // 2

    def build_prefilter(self, sampling: Sampling, axis: int) -> tuple[Matrix, Sampling]:
        """Return the Gaussian from the signal to the lattice, and the outputs' positions on it."""
        halo, rate = self.get_halo(axis), self.samples_per_output
        lattice = np.arange(-halo, rate * (sampling.count - 1) + halo + 1)
        centers = (sampling.first + lattice * sampling.stride / rate)[:, None]
        deviation = self.deviation * sampling.stride / rate
        radius = matrices.compute_gaussian_radius(deviation, self.error / 10)
        positions = np.ceil(centers - radius).astype(int) + np.arange(int(2 * radius) + 1)
        weights = np.exp(-(((positions - centers) / deviation) ** 2) / 2)
        weights /= weights.sum(axis=1, keepdims=True)
        indices = sampling.resolve_positions(positions)
        # No output reads past the lattice's ends, so its boundary is arbitrary.
        outputs = Sampling(len(lattice), "symmetric", halo, rate, sampling.count)
        return matrices.build_weighted_sum(indices, weights, sampling.length), outputs


@lru_cache(maxsize=32)
def find_decimation(kernel: Taps, stride: int, error: float) -> Decimation | None:
    """Return the cheapest factorisation of `kernel` at `stride` that is within `error`."""
    for rate, deviation in _DESIGNS:
        if rate < stride and (taps := _fit_lattice_taps(kernel, stride / rate, deviation, error)):
            return Decimation(taps, rate, deviation, error)
    return None


def _fit_lattice_taps(kernel: Taps, step: float, width: float, error: float) -> Taps | None:
    """Return the filters, a tap every `step` samples, that give `kernel` after the Gaussian."""
    # The residual is also measured between the lattice's taps, where aliasing shows, and past the
    # kernel's ends, which the outermost Gaussians reach.
    resolution, deviation = min(kernel.spacing, max(1, step / 3)), width * step
    interpolations, bases = [], []
    for offsets in map(kernel.get_offsets, range(2)):
        margin = math.ceil(8 * deviation / resolution) * resolution
        points = np.arange(offsets[0] - margin, offsets[-1] + margin, resolution)
        centers = np.arange(-(offsets[-1] // step), offsets[-1] // step + 1) * step
        sincs = np.sinc(np.subtract.outer(points, offsets) / kernel.spacing)
        interpolations.append(sincs / kernel.spacing)
        gaussians = np.exp(-((np.subtract.outer(points, centers) / deviation) ** 2) / 2)
        bases.append(gaussians / (deviation * np.sqrt(2 * np.pi)))
    row_basis, column_basis = bases
    row_inverse, column_inverse = map(np.linalg.pinv, bases)
    fitted = []
    for values in kernel.values:
        target = interpolations[0] @ values @ interpolations[1].T
        fitted.append(row_inverse @ target @ column_inverse.T)
        residual = row_basis @ fitted[-1] @ column_basis.T - target
        if np.linalg.norm(residual) > error * np.linalg.norm(target):
            return None
    return kernel.with_values(np.array(fitted))
