"""Direct convolution of the padded signal with the taps. It is fastest for small filters."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from scatgraph.backends.tensor.ir.tensor import Tensor
from scatgraph.backends.tensor.lowering.strategies.convolution import (
    ORIENTATION,
    Convolution,
    ConvolutionSchedule,
    UnsupportedConvolutionError,
)
from scatgraph.filters.kernel import Taps
from scatgraph.sampling.grid import PLANE
from scatgraph.steps.types import COMPLEX


def generate_direct_schedules(convolution: Convolution) -> Iterator[ConvolutionSchedule]:
    if not convolution.tensor.cost_model.supports_convolution:
        raise UnsupportedConvolutionError("there is no convolution in float64, or in the array API")
    taps, row_count = convolution.truncate_dense_taps(), convolution.samplings[0].count
    for block_count in convolution.suggest_row_block_counts(len(taps.values)):
        height = math.ceil(row_count / block_count)
        detail = f"{taps.shape[0]}x{taps.shape[1]} taps"
        yield ConvolutionSchedule(
            detail,
            partial(_build_row_block, convolution, taps, height),
            math.ceil(row_count / height),
        )


def _build_row_block(convolution: Convolution, taps: Taps, height: int, index: int) -> Tensor:
    rows, columns = convolution.samplings
    padded = convolution.tensor
    for axis, (first_output, output_count) in enumerate(
        [(index * height, height), (0, columns.count)]
    ):
        sampling, tap_count = convolution.samplings[axis], taps.shape[axis]
        start = sampling.get_first_tap_position(tap_count) + first_output * sampling.stride
        positions = start + np.arange((output_count - 1) * sampling.stride + tap_count)
        padded = convolution.read_extended(padded, axis, positions)
    weights = taps.to_correlation_weights()
    sizes = dict(zip([COMPLEX, ORIENTATION, *PLANE], weights.shape, strict=True))
    return padded.correlate(
        padded.make_constant(weights, **sizes), PLANE, (rows.stride, columns.stride)
    )
