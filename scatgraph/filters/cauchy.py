"""Cauchy wavelets, whose Fourier transforms vanish outside a cone."""

from dataclasses import dataclass

import numpy as np

from scatgraph.arrays import Floats
from scatgraph.filters.bank import Bank, Wavelet
from scatgraph.filters.kernel import Kernel
from scatgraph.sampling.grid import Sampling

# The order to which a wavelet vanishes at the sides of its cone.
_VANISHING_ORDER = 4


@dataclass(frozen=True)
class Cauchy(Bank):
    family = "cauchy"

    def build_kernel(self, wavelet: Wavelet, samplings: tuple[Sampling, ...]) -> Kernel:
        return _CauchyKernel(tuple(self.angles), self.xi / wavelet.dilation, self.gain)

    def is_global(self, wavelet: Wavelet) -> bool:
        return True

    def compute_response_before_gain(self, scale: int, rows: Floats, columns: Floats) -> Floats:
        peak_frequency = self.xi / self.compute_dilation(scale)
        return _CauchyKernel(tuple(self.angles), peak_frequency, 1.0).compute_response(
            rows, columns
        )


@dataclass(frozen=True)
class _CauchyKernel(Kernel):
    """One wavelet for each angle, with a maximum of `gain` at `peak_frequency`.

    Each wavelet's cone extends to the axes of its two neighbours.
    """

    angles: tuple[float, ...]
    peak_frequency: float
    gain: float

    @property
    def max_frequency(self) -> float:
        return min(np.pi, 10 * self.peak_frequency)

    def compute_response(self, rows: Floats, columns: Floats) -> Floats:
        angles = np.array(self.angles)[:, None, None]
        rows, columns = rows[:, None] / self.peak_frequency, columns / self.peak_frequency
        along = np.maximum(columns * np.cos(angles) + rows * np.sin(angles), 0)
        across = (rows * np.cos(angles) - columns * np.sin(angles)) / np.tan(
            np.pi / len(self.angles)
        )
        # The product of the distances to the cone's two sides, which is 1 at the maximum.
        distance_product = np.maximum(along**2 - across**2, 0)
        return np.asarray(
            self.gain
            * distance_product**_VANISHING_ORDER
            * np.exp(2 * _VANISHING_ORDER * (1 - along))
        )
