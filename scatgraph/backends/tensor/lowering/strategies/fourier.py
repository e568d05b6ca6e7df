"""Convolution in the real Fourier basis of whole axes. It supports every filter and boundary."""

import math
from collections.abc import Iterator

import numpy as np

from scatgraph.arrays import Floats
from scatgraph.backends.tensor.ir.values import DeferredValue
from scatgraph.backends.tensor.lowering.strategies.basis import Basis
from scatgraph.backends.tensor.lowering.strategies.convolution import (
    Convolution,
    ConvolutionSchedule,
)
from scatgraph.backends.tensor.lowering.strategies.parts import decompose_kernel
from scatgraph.backends.tensor.lowering.strategies.spectral import (
    FREQUENCY_AXES,
    WAVE_AXES,
    SpectralFilter,
)
from scatgraph.filters.kernel import Taps
from scatgraph.sampling import matrices
from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.operator import Operator


def generate_fourier_schedules(convolution: Convolution) -> Iterator[ConvolutionSchedule]:
    bandwidth = convolution.kernel.compute_bandwidth(convolution.error)
    bases, spectrum = [], convolution.tensor
    for axis, (name, sampling) in enumerate(zip(PLANE, convolution.samplings, strict=True)):
        start, period = _choose_period(convolution, axis)
        count = Basis.count_frequencies(bandwidth, period)
        bases.append(
            Basis(sampling, period, origin=sampling.first, wave_count=2, frequency_count=count)
        )
        analysis = DeferredValue(
            _compute_analysis_matrix, (bases[-1], start, convolution.prologue[axis])
        )
        sizes = {FREQUENCY_AXES[axis]: count, WAVE_AXES[axis]: 2, name: spectrum.get_size(name)}
        spectrum = spectrum.contract(spectrum.make_constant(analysis, **sizes), name)
    filtering = SpectralFilter(spectrum, tuple(bases), decompose_kernel(convolution.kernel))
    yield from filtering.generate_part_schedules()
    yield from filtering.generate_orientation_schedules()


def _choose_period(convolution: Convolution, axis: int) -> tuple[int, int]:
    """Return the start and length of an interval of the extended signal to treat as one period."""
    sampling = convolution.samplings[axis]
    if sampling.boundary == "periodic":
        return 0, sampling.length
    if not isinstance(convolution.kernel, Taps):
        return 0, 2 * sampling.length
    # Cover the filters' support, rounded up to a multiple of the stride so that aliases fold.
    taps = convolution.truncate_taps()
    support = taps.shape[axis] * taps.spacing
    stride_count = sampling.count - 1 + math.ceil(support / sampling.stride)
    period = stride_count * sampling.stride
    return math.floor((sampling.length - period) / 2), period


def _compute_analysis_matrix(basis: Basis, start: int, prologue: Operator) -> Floats:
    positions = start + np.arange(basis.period)
    angles = np.outer(basis.frequencies, positions - basis.origin)
    # A sine changes sign where it aliases to a negative frequency.
    signs = np.where(basis.aliases[1] < 0, -1, 1)[:, None]
    is_unpaired = np.isin(2 * np.arange(basis.frequency_count), (0, basis.period))[:, None, None]
    waves = np.stack([np.cos(angles), signs * np.sin(angles)], 1) * (2 - is_unpaired) / basis.period
    extension = matrices.build_extension(basis.sampling, positions) @ prologue.matrix
    return np.asarray(waves.reshape(-1, basis.period) @ extension)
