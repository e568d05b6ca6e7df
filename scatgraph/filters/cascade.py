"""The filter bank of the thesis: small wavelets on a cascade of smoothed, halved signals."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from scatgraph.arrays import Floats
from scatgraph.filters.bank import WINDOW_DEVIATION, Wavelet, compute_gaussian_response
from scatgraph.filters.kernel import Kernel, Taps
from scatgraph.filters.morlet import Morlet
from scatgraph.sampling.grid import Axis, Sampling
from scatgraph.sampling.matrices import compute_centered_offsets
from scatgraph.sampling.stencils import Composition, Gaussian, Stencil, make_identity

# The radius of the smallest wavelet, in taps and in deviations: 7x7 taps at a deviation of 0.8.
_MIN_RADIUS, _RADIUS_IN_DEVIATIONS = 3, 3.75


@dataclass(frozen=True)
class Cascade(Morlet):
    family = "filter_bank"

    def make_wavelet(self, scale: int, level: int, stride: int) -> Wavelet:
        stage_count = scale // self.per_octave - level
        return Wavelet(self, scale, level, stage_count - int(math.log2(stride)))

    def make_prefilter(self, scale: int, level: int, sampling: Sampling) -> Stencil | None:
        stage_count = scale // self.per_octave - level
        return _make_cascade(sampling, stage_count) if stage_count > 0 else None

    def make_window(self, level: int, sampling: Sampling) -> Stencil:
        return _make_cascade(sampling, self.octaves - level)

    def build_kernel(self, wavelet: Wavelet, samplings: tuple[Sampling, ...]) -> Kernel:
        size_index = wavelet.scale % self.per_octave
        return self._build_dilated_taps(size_index, _get_tap_spacing(wavelet), self.gain)

    def estimate_tap_count(self, wavelet: Wavelet) -> int:
        radius = self._get_radius(wavelet.scale % self.per_octave)
        return self.orientations * (2 * radius * _get_tap_spacing(wavelet) + 1) ** 2

    def compute_response_before_gain(self, scale: int, rows: Floats, columns: Floats) -> Floats:
        octave, size_index = divmod(scale, self.per_octave)
        low_pass = np.outer(*(_compute_cascade_response(octave, axis) for axis in (rows, columns)))
        taps = self._build_dilated_taps(size_index, 1, 1.0)
        return np.asarray(low_pass * taps.compute_response(rows * 2**octave, columns * 2**octave))

    def compute_window_response(self, frequencies: Floats) -> Floats:
        return _compute_cascade_response(self.octaves, frequencies)

    @lru_cache(maxsize=16)  # noqa: B019 - banks are small values
    def _build_dilated_taps(self, size_index: int, spacing: int, gain: float) -> Taps:
        """Return one of an octave's wavelets, with `spacing - 1` zeros between its taps."""
        radius = self._get_radius(size_index)
        offsets, side = compute_centered_offsets(radius, False), 2 * radius * spacing + 1
        values = np.zeros((self.orientations, side, side), complex)
        dilation = self.compute_dilation(size_index)
        values[:, ::spacing, ::spacing] = gain * self.sample_wavelets(dilation, offsets, offsets)
        return Taps(values)

    def _get_radius(self, size_index: int) -> int:
        deviation = self.sigma * self.compute_dilation(size_index)
        return max(_MIN_RADIUS, round(_RADIUS_IN_DEVIATIONS * deviation))


def _get_tap_spacing(wavelet: Wavelet) -> int:
    """Each smoothing stage that does not halve the signal doubles the spacing of later taps."""
    return 1 << wavelet.skipped_stages


def _make_cascade(sampling: Sampling, stage_count: int) -> Stencil:
    """Return stages that smooth and halve until the stride is reached, then only smooth."""
    halving_count = int(math.log2(sampling.stride))
    axis, cascade = Axis(sampling.input_extent), make_identity(sampling.input_extent)
    for stage in range(stage_count):
        target = axis.downsample(2 if stage < halving_count else 1)
        dilation = 2 ** max(0, stage - halving_count)
        smoothing = Gaussian(axis.sample_at(target, sampling.boundary), WINDOW_DEVIATION, dilation)
        axis, cascade = target, Composition(cascade, smoothing) if stage else smoothing
    return cascade


def _compute_cascade_response(stage_count: int, frequencies: Floats) -> Floats:
    response: Floats = np.ones_like(frequencies)
    for stage in range(stage_count):
        response = response * compute_gaussian_response(WINDOW_DEVIATION, frequencies * 2**stage)
    return response
