"""The grids on which covariances are computed, so that they stay within 1% of full resolution.

A modulus has a wide spectrum, so it keeps four samples for each period of its scale. A product of
two responses varies slowly, so its mean needs only one.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scatgraph.filters.bank import Bank
from scatgraph.sampling.grid import PLANE, Axis, Grid
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import ExplicitMatrix, Mean, Stencil
from scatgraph.spec import Spec

_MODULUS_OVERSAMPLING = 2
# The fewest samples on a side. A sum over a whole period has only the error of aliasing, which
# averages out over the samples. Any other sum also has that of the midpoint rule at its ends.
_MIN_PERIODIC_SAMPLES, _MIN_PRODUCT_SAMPLES, _MIN_MODULUS_SAMPLES = 16, 32, 64
# The finest default Morlet wavelet is negligible above this frequency, in radians per pixel.
_DEFAULT_BANDWIDTH = 3 * math.pi / 4 + 3 / 0.8


@dataclass(frozen=True)
class CovarianceGrids:
    """The levels, or log2 of the strides, for each scale of `bank` on the grid `field`."""

    field: Grid
    bank: Bank
    spec: Spec

    def get_modulus_level(self, scale: int) -> int:
        """Return the level of the moduli. Its stride divides the sides, so boundaries are kept."""
        level = self._get_level(scale, _MODULUS_OVERSAMPLING, _MIN_MODULUS_SAMPLES)
        return min(level, self._max_dividing_level)

    def get_product_level(self, scale: int) -> int:
        """Return the level of the responses to those moduli."""
        return self._get_level(scale, 0, _MIN_PRODUCT_SAMPLES)

    def get_grid(self, level: int) -> Grid:
        return Grid(*(axis.downsample(2**level) for axis in self.field))

    def make_mean_operators(self, level: int) -> tuple[Operator, ...]:
        """Return the mean over the field along each axis. An outer sample may cover less of it."""
        axes = zip(PLANE, self.field, self.get_grid(level), strict=True)
        return tuple(
            Operator({name: axis.extent}, {}, _make_quadrature(field, axis), ("mean",))
            for name, field, axis in axes
        )

    def _get_level(self, scale: int, oversampling: int, min_samples: int) -> int:
        # Zeros make an edge, whose response would dominate the means and vary within a stride.
        is_exact = self.spec.boundary == "zero" or not self.field.is_fixed
        if is_exact or self.spec.oversampling == "full":
            return 0
        bank = self.bank
        bandwidth = bank.xi + 3 * max(1, bank.slant) / bank.sigma
        octave = math.log2(bank.compute_dilation(scale) * min(1, _DEFAULT_BANDWIDTH / bandwidth))
        max_level = self._get_max_level(min_samples)
        if self.spec.boundary == "periodic":
            periodic_level = self._get_max_level(_MIN_PERIODIC_SAMPLES)
            max_level = max(max_level, min(periodic_level, self._max_dividing_level))
        oversampling += max(0, self.spec.oversampling - _MODULUS_OVERSAMPLING)
        level = math.floor(octave + 1e-9) - oversampling
        return max(0, min(level, max_level))

    def _get_max_level(self, min_samples: int) -> int:
        return (min(self.field.shape) // min_samples).bit_length() - 1

    @property
    def _max_dividing_level(self) -> int:
        divisor = math.gcd(*self.field.shape) if self.field.is_fixed else 1
        return (divisor & -divisor).bit_length() - 1


def _make_quadrature(field: Axis, axis: Axis) -> Stencil:
    if axis == field:
        return Mean(axis.extent)
    edges = np.append(axis.positions - axis.stride / 2, axis.positions[-1] + axis.stride / 2)
    weights = np.diff(edges.clip(-0.5, field.count - 0.5)) / field.count
    return ExplicitMatrix(sparse.csr_array(weights[None]))
