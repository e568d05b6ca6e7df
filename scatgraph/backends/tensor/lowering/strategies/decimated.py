"""Downsamples the signal with a Gaussian, then runs tiles. For filters octaves above the signal."""

from collections.abc import Iterator
from dataclasses import replace

from scatgraph.backends.tensor.lowering.strategies.convolution import (
    Convolution,
    ConvolutionSchedule,
    UnsupportedConvolutionError,
)
from scatgraph.backends.tensor.lowering.strategies.tiles import generate_tiles_schedules
from scatgraph.filters.decimation import find_decimation
from scatgraph.filters.kernel import Taps
from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.operator import Operator


def generate_decimated_schedules(convolution: Convolution) -> Iterator[ConvolutionSchedule]:
    stride = convolution.samplings[0].stride
    convolution.truncate_taps()
    assert isinstance(convolution.kernel, Taps)
    decimation = find_decimation(convolution.kernel, stride, convolution.error)
    if decimation is None:
        raise UnsupportedConvolutionError("the filters' band is too wide to downsample first")

    prologue, samplings = [], []
    for axis, sampling in enumerate(convolution.samplings):
        prefilter, lattice_sampling = decimation.build_prefilter(sampling, axis)
        prologue.append(
            convolution.prologue[axis].compose(Operator.from_matrix(PLANE[axis], prefilter))
        )
        samplings.append(lattice_sampling)
    on_lattice = replace(
        convolution, prologue=tuple(prologue), kernel=decimation.taps, samplings=tuple(samplings)
    )
    for schedule in generate_tiles_schedules(on_lattice):
        detail = (
            f"{decimation.samples_per_output} samples of {stride}, then tiles {schedule.detail}"
        )
        yield replace(schedule, detail=detail)
