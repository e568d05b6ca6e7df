"""Elongated Morlet and Gabor wavelets."""

import math
from dataclasses import astuple, dataclass
from functools import lru_cache

import numpy as np

from scatgraph.arrays import Complexes, Floats
from scatgraph.filters.bank import Bank, Wavelet
from scatgraph.filters.kernel import Kernel, Taps
from scatgraph.sampling.grid import Sampling
from scatgraph.sampling.matrices import compute_centered_offsets, compute_gaussian_radius
from scatgraph.sampling.stencils import NEGLIGIBLE

# The number of standard deviations past which a Gaussian is negligible.
_RADIUS_IN_DEVIATIONS = compute_gaussian_radius(1, NEGLIGIBLE)


@dataclass(frozen=True)
class Morlet(Bank):
    family = "morlet"

    def build_kernel(self, wavelet: Wavelet, samplings: tuple[Sampling, ...]) -> Kernel:
        between_samples = tuple(sampling.between_samples for sampling in samplings)
        return self.build_taps(wavelet.dilation, between_samples, self.gain)

    def estimate_tap_count(self, wavelet: Wavelet) -> int:
        radius, _ = self._compute_support(wavelet.dilation)
        return self.orientations * math.ceil(2 * radius) ** 2

    def compute_response_before_gain(self, scale: int, rows: Floats, columns: Floats) -> Floats:
        taps = self.build_taps(self.compute_dilation(scale), (False, False), 1.0)
        return taps.compute_response(rows, columns)

    @lru_cache(maxsize=32)  # noqa: B019 - banks are small values
    def build_taps(self, dilation: float, between_samples: tuple[bool, ...], gain: float) -> Taps:
        radius, spacing = self._compute_support(dilation)
        rows, columns = (compute_centered_offsets(radius, between) for between in between_samples)
        return Taps(gain * self.sample_wavelets(dilation / spacing, rows, columns), spacing)

    def sample_wavelets(self, dilation: float, rows: Floats, columns: Floats) -> Complexes:
        """Return the wavelets at the offsets `rows` and `columns`, before the gain."""
        sigma, xi = self.sigma * dilation, self.xi / dilation
        cos, sin = np.cos(self.angles)[:, None, None], np.sin(self.angles)[:, None, None]
        rows = rows[:, None]
        along, across = columns * cos + rows * sin, rows * cos - columns * sin
        envelope = np.exp(-(along**2 + (self.slant * across) ** 2) / (2 * sigma**2))
        envelope *= self.slant / (2 * np.pi * sigma**2)
        wave = np.exp(1j * xi * columns * cos) * np.exp(1j * xi * rows * sin)
        if self.has_zero_sum:
            wave -= np.average(wave, axis=(1, 2), weights=envelope, keepdims=True)
        return np.asarray(envelope * wave)

    def _compute_support(self, dilation: float) -> tuple[float, int]:
        """Return the wavelet's radius in taps, and the number of samples between two taps."""
        deviations = self.sigma * dilation, self.sigma * dilation / self.slant
        max_frequency = self.xi / dilation + _RADIUS_IN_DEVIATIONS / min(deviations)
        spacing = 2 ** max(0, math.floor(math.log2(np.pi / max_frequency)))
        return _RADIUS_IN_DEVIATIONS * max(deviations) / spacing, spacing


@dataclass(frozen=True)
class Gabor(Morlet):
    """Morlet without the correction of its mean, and with Morlet's gain."""

    family = "gabor"
    has_zero_sum = False

    @property
    def gain(self) -> float:
        return Morlet(*astuple(self)).gain
