"""The interface of a wavelet family."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from scatgraph.arrays import Floats
from scatgraph.filters.kernel import Kernel
from scatgraph.sampling import matrices
from scatgraph.sampling.grid import Sampling
from scatgraph.sampling.stencils import NEGLIGIBLE, Gaussian, Stencil

# The standard deviation of the finest window, in pixels.
WINDOW_DEVIATION = 0.8


@dataclass(frozen=True)
class Wavelet:
    """One scale of a bank, for a signal at `level`. Its coefficients are computed on demand."""

    bank: Bank
    scale: int
    level: int
    skipped_stages: int = 0  # smoothing stages of a cascade that did not halve the signal

    @property
    def dilation(self) -> float:
        return self.bank.compute_dilation(self.scale, self.level)


@dataclass(frozen=True)
class Bank(ABC):
    """Wavelets over `octaves` octaves, and the low-pass window above them.

    A signal at `level` has one sample every 2**level pixels. It is convolved with the same
    filters, measured in its own samples.
    """

    family: ClassVar[str]
    has_zero_sum: ClassVar[bool] = True
    octaves: int
    orientations: int
    per_octave: int
    sigma: float
    xi: float
    slant: float

    @property
    def scales(self) -> range:
        return range(self.octaves * self.per_octave)

    @property
    def angles(self) -> Floats:
        """The direction in which each wavelet oscillates, from the column axis to the row axis."""
        return np.arange(self.orientations) * np.pi / self.orientations

    @property
    def gain(self) -> float:
        """The largest factor on the wavelets that keeps the Littlewood-Paley sum within 1."""
        return _compute_largest_gain(self)

    @property
    def window_deviation(self) -> float:
        return WINDOW_DEVIATION * 2.0 ** (self.octaves - 1)

    @abstractmethod
    def build_kernel(self, wavelet: Wavelet, samplings: tuple[Sampling, ...]) -> Kernel:
        """Return the coefficients of `wavelet`, to be evaluated at `samplings`."""

    @abstractmethod
    def compute_response_before_gain(self, scale: int, rows: Floats, columns: Floats) -> Floats:
        """Return the Fourier transforms of one scale's wavelets on the pixel grid."""

    def make_wavelet(self, scale: int, level: int, stride: int) -> Wavelet:
        """Return the wavelet of `scale` for a signal at `level` that is downsampled by `stride`."""
        return Wavelet(self, scale, level)

    def make_prefilter(self, scale: int, level: int, sampling: Sampling) -> Stencil | None:
        """Return the low-pass filter that downsamples before the wavelet, if there is one."""
        return None

    def make_window(self, level: int, sampling: Sampling) -> Stencil:
        return Gaussian(sampling, self.window_deviation / 2.0**level)

    def estimate_tap_count(self, wavelet: Wavelet) -> int:
        """Return about how many taps `build_kernel` stores: none, if the filter is a formula."""
        return 0

    def is_global(self, wavelet: Wavelet) -> bool:
        """Return whether `wavelet` is known, from its parameters, to span the whole signal."""
        return False

    def estimate_min_band_fraction(self, wavelet: Wavelet) -> float:
        """Return a lower bound on a global `wavelet`'s band: twice its peak frequency, over pi."""
        return min(1, 2 * self.xi / wavelet.dilation / np.pi)

    def compute_window_response(self, frequencies: Floats) -> Floats:
        """Return the Fourier transform of the window along one axis."""
        return compute_gaussian_response(self.window_deviation, frequencies)

    def compute_dilation(self, scale: int, level: int = 0) -> float:
        return math.pow(2, (scale - level * self.per_octave) / self.per_octave)

    def compute_envelope_deviation(self, scale: int, level: int = 0) -> float:
        """Return the geometric mean of the envelope's two standard deviations, in samples."""
        return self.sigma * self.compute_dilation(scale, level) / math.sqrt(self.slant)

    def compute_frame_bounds(self) -> tuple[float, float]:
        """Return the minimum and the maximum of the Littlewood-Paley sum."""
        window, wavelets = compute_energies(self)
        total = window + self.gain**2 * wavelets
        return float(total.min()), float(total.max())


def compute_gaussian_response(deviation: float, frequencies: Floats) -> Floats:
    taps = matrices.compute_gaussian_taps(deviation, NEGLIGIBLE)
    return np.cos(np.outer(frequencies, np.arange(len(taps)) - len(taps) // 2)) @ taps


@lru_cache(maxsize=256)
def _compute_largest_gain(bank: Bank) -> float:
    window, wavelets = compute_energies(bank)
    in_band = wavelets > NEGLIGIBLE
    return math.sqrt(np.min((1 - window[in_band]) / wavelets[in_band]))


@lru_cache(maxsize=8)
def compute_energies(bank: Bank) -> tuple[Floats, Floats]:
    """Return the window's and the wavelets' terms of the Littlewood-Paley sum, before the gain.

    They are sampled on a 256x256 DFT grid, and on a grid twice as fine for each octave past five.
    """
    windows, wavelets = [], []
    for zoom in range(max(1, bank.octaves - 4)):
        frequencies = np.linspace(-np.pi, np.pi, 257) / 2**zoom
        window = bank.compute_window_response(frequencies) ** 2
        energy = np.zeros((len(frequencies),) * 2)
        for scale in bank.scales:
            response = bank.compute_response_before_gain(scale, frequencies, frequencies)
            energy += (response**2).sum(axis=0)
        windows.append(np.outer(window, window))
        wavelets.append((energy + energy[::-1, ::-1]) / 2)
    return np.array(windows), np.array(wavelets)
