"""Convolution in the cosine basis, in which a symmetric boundary needs no padding."""

import math
from collections.abc import Iterator

import numpy as np

from scatgraph.arrays import Floats
from scatgraph.backends.tensor.ir.coefficients import CostCoefficients
from scatgraph.backends.tensor.ir.tensor import Tensor
from scatgraph.backends.tensor.ir.values import DeferredValue
from scatgraph.backends.tensor.lowering.strategies.basis import Basis, compute_deinterleaved_indices
from scatgraph.backends.tensor.lowering.strategies.convolution import (
    Convolution,
    ConvolutionSchedule,
    UnsupportedConvolutionError,
)
from scatgraph.backends.tensor.lowering.strategies.parts import decompose_kernel
from scatgraph.backends.tensor.lowering.strategies.spectral import (
    FREQUENCY_AXES,
    WAVE_AXES,
    SpectralFilter,
)
from scatgraph.sampling.grid import PLANE, Sampling
from scatgraph.sampling.operator import Operator


def generate_cosine_schedules(convolution: Convolution) -> Iterator[ConvolutionSchedule]:
    if convolution.samplings[0].boundary != "symmetric":
        raise UnsupportedConvolutionError("the boundary is not symmetric")
    coefficients = convolution.tensor.cost_model.coefficients
    parts = decompose_kernel(convolution.kernel)
    # The full spectrum costs more than the filters' band, unless another scale has computed it.
    bandwidths = convolution.kernel.compute_bandwidth(convolution.error), np.pi
    for bases in dict.fromkeys(
        tuple(_make_basis(sampling, bandwidth, coefficients) for sampling in convolution.samplings)
        for bandwidth in bandwidths
    ):
        spectrum = convolution.tensor
        for axis, basis in enumerate(bases):
            spectrum = _transform_axis(convolution, spectrum, axis, basis).merge(
                [], WAVE_AXES[axis]
            )
        yield from SpectralFilter(spectrum, bases, parts).generate_part_schedules()


def _make_basis(sampling: Sampling, bandwidth: float, coefficients: CostCoefficients) -> Basis:
    period = 2 * sampling.length
    count = min(Basis.count_frequencies(bandwidth, period), sampling.length)
    is_centered = sampling.positions[0] + sampling.positions[-1] == sampling.length - 1
    half_count = 1 + (is_centered and sampling.count >= coefficients.min_even_odd_length)
    group_count = 1 + (sampling.length >= coefficients.min_even_odd_length)
    return Basis(sampling, period, -0.5, 1, count, group_count, half_count)


def _transform_axis(convolution: Convolution, tensor: Tensor, axis: int, basis: Basis) -> Tensor:
    name, frequency, length = PLANE[axis], FREQUENCY_AXES[axis], basis.sampling.length
    if basis.group_count == 1:
        sizes = {frequency: basis.frequency_count, name: tensor.get_size(name)}
        analysis = DeferredValue(
            _compute_analysis_matrix, (basis.frequency_count, convolution.prologue[axis])
        )
        return tensor.contract(tensor.make_constant(analysis, **sizes), name)

    # Even frequencies depend on the sum of the signal and its reversal, odd ones on the difference.
    half = np.arange(math.ceil(length / 2))
    halves = convolution.read_extended(tensor, axis, np.concatenate([half, length - 1 - half]))
    halves = halves.split(name, half=2, **{name: len(half)})
    even_and_odd = halves.contract(
        halves.make_constant(np.array([[1.0, 1], [1, -1]]), symmetry=2, half=2), "half"
    )
    sizes = {"symmetry": 2, frequency: math.ceil(basis.frequency_count / 2), name: len(half)}
    analysis = DeferredValue(_compute_even_odd_analysis_matrix, (basis.frequency_count, length))
    return even_and_odd.contract(even_and_odd.make_constant(analysis, **sizes), name).merge(
        ["symmetry", frequency], frequency
    )


def _compute_cosines(count: int, length: int) -> Floats:
    waves = np.cos(np.pi / length * np.outer(np.arange(count), np.arange(length) + 0.5))
    waves[1:] *= 2
    return np.asarray(waves / length)


def _compute_analysis_matrix(count: int, prologue: Operator) -> Floats:
    return np.asarray(_compute_cosines(count, prologue.matrix.shape[0]) @ prologue.matrix)


def _compute_even_odd_analysis_matrix(count: int, length: int) -> Floats:
    matrix = np.zeros((count + count % 2, math.ceil(length / 2)))
    matrix[compute_deinterleaved_indices(count, 2)] = _compute_cosines(count, length)[
        :, : matrix.shape[1]
    ]
    matrix[:, length // 2 :] /= 2  # the middle sample is in both halves
    return matrix
