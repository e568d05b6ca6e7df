"""Morlet wavelets as Kymatio 0.3.0 samples, scales and orders them."""

from dataclasses import dataclass, replace

import numpy as np

from scatgraph.arrays import Floats
from scatgraph.filters.bank import Wavelet
from scatgraph.filters.kernel import Kernel, Taps
from scatgraph.filters.morlet import Morlet
from scatgraph.sampling import matrices
from scatgraph.sampling.grid import Sampling
from scatgraph.sampling.length import get_lower_bound
from scatgraph.sampling.matrices import Matrix
from scatgraph.sampling.stencils import NEGLIGIBLE, SampledStencil, Stencil

# Kymatio normalises its filters with 3.1415 for pi.
_PI_RATIO = np.pi / 3.1415


@dataclass(frozen=True)
class Kymatio(Morlet):
    family = "kymatio"

    @property
    def angles(self) -> Floats:
        from_rows = self.orientations // 2 - 1 - np.arange(self.orientations)
        return np.pi / 2 - from_rows * np.pi / self.orientations

    @property
    def gain(self) -> float:
        return _PI_RATIO

    def build_kernel(self, wavelet: Wavelet, samplings: tuple[Sampling, ...]) -> Kernel:
        pixel_taps = self.build_taps(
            self.compute_dilation(wavelet.scale), (False, False), self.gain
        )
        stride = 2**wavelet.level
        if wavelet.level and pixel_taps.compute_bandwidth(1000 * NEGLIGIBLE) * stride > np.pi:
            return _BandLimitedKernel(pixel_taps, stride)
        taps = self.build_taps(wavelet.dilation, (False, False), self.gain)
        return _truncate_to_five_periods(taps, samplings)

    def is_global(self, wavelet: Wavelet) -> bool:
        return wavelet.level > 0 and wavelet.dilation <= 2

    def estimate_min_band_fraction(self, wavelet: Wavelet) -> float:
        return 1  # the global wavelets are those that the band limit truncates

    def make_window(self, level: int, sampling: Sampling) -> Stencil:
        return _BandLimitedGaussian(sampling, self.window_deviation, 2**level)


@dataclass(frozen=True)
class _BandLimitedKernel(Kernel):
    """A filter on a downsampled signal. It keeps the frequencies in the interval [-pi, pi)."""

    pixel_kernel: Kernel
    stride: int

    @property
    def max_frequency(self) -> float:
        return np.pi

    def compute_response(self, rows: Floats, columns: Floats) -> Floats:
        wrapped = (
            np.where(np.isclose(axis, np.pi, 1e-12), -np.pi, axis) for axis in (rows, columns)
        )
        return self.pixel_kernel.compute_response(*(axis / self.stride for axis in wrapped))


@dataclass(frozen=True)
class _BandLimitedGaussian(SampledStencil):
    """A periodic Gaussian on the pixel grid, cut at the Nyquist frequency of `input_stride`."""

    deviation: float
    input_stride: int
    error: float = NEGLIGIBLE

    def build_matrix(self) -> Matrix:
        sampling, offsets = self.sampling, self._offsets
        pixel_taps = np.exp(-((offsets / self.deviation) ** 2) / 2) / self.deviation
        pixel_taps *= np.sqrt(_PI_RATIO / (2 * np.pi))
        frequencies = 2 * np.pi * np.fft.rfftfreq(sampling.length) / self.input_stride
        taps = np.fft.irfft(np.cos(np.outer(frequencies, offsets)) @ pixel_taps, sampling.length)
        (lags,) = np.nonzero(np.abs(taps) > self.error * taps[0] / 10)
        indices = sampling.resolve_positions(sampling.positions.astype(int)[:, None] - lags)
        return matrices.build_weighted_sum(indices, taps[lags], sampling.length)

    def estimate_entry_count(self) -> int:
        return get_lower_bound(self.sampling.input_extent) // 2 * len(self._offsets)

    def with_error(self, error: float) -> Stencil:
        return replace(self, error=error)

    @property
    def _offsets(self) -> Floats:
        return matrices.compute_centered_offsets(10 * self.deviation, False)


def _truncate_to_five_periods(taps: Taps, samplings: tuple[Sampling, ...]) -> Taps:
    """Kymatio periodises a filter from two periods before its centre to three after it.

    Only many orientations on an image barely larger than the window reach that far.
    """
    rows, columns = (
        (taps.get_offsets(axis) >= -2 * sampling.length)
        & (taps.get_offsets(axis) < 3 * sampling.length)
        for axis, sampling in enumerate(samplings)
    )
    if rows.all() and columns.all():
        return taps
    # Keeping the real part of the transform averages a filter with its conjugate mirror image.
    mask = np.outer(rows, columns) / 2
    return taps.with_values(taps.values * (mask + mask[::-1, ::-1]), taps.spacing)
