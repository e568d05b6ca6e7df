"""Lowers a wavelet step: the convolution, by any strategy, and the operations fused after it."""

from collections.abc import Iterator

import numpy as np

from scatgraph.backends.tensor.ir.tensor import Tensor
from scatgraph.backends.tensor.lowering.candidate import LoweringCandidate, StrategyRejection
from scatgraph.backends.tensor.lowering.strategies import STRATEGIES
from scatgraph.backends.tensor.lowering.strategies.convolution import (
    ORIENTATION,
    Convolution,
    ConvolutionSchedule,
    UnsupportedConvolutionError,
)
from scatgraph.backends.tensor.lowering.value import (
    LoweredValue,
    compute_modulus,
    merge_plane_subaxes,
    merge_subaxes,
)
from scatgraph.sampling.grid import PLANE, ROW
from scatgraph.steps import ops
from scatgraph.steps.types import COMPLEX, PACKED

_INPUT_PART = "input_part"  # the complex axis of an angular filter's input


def lower_wavelet_convolution(
    step: ops.WaveletConvolution, source: LoweredValue, forced_strategy: str | None
) -> Iterator[LoweringCandidate | StrategyRejection]:
    growth = 1.0
    if isinstance(step, ops.WaveletModulus) and step.angular:
        growth = step.angular.filter.output_count / step.angular.filter.input_count
    tensor, prologue = (
        merge_plane_subaxes(source.tensor),
        tuple(map(source.adapt_operator, step.prologue)),
    )
    convolution = Convolution(
        tensor, prologue, step.kernel, step.samplings, step.error, growth, source.row_blocks
    )
    for name in sorted(STRATEGIES, key=lambda name: name != forced_strategy):
        try:
            for schedule in STRATEGIES[name](convolution):
                yield _make_candidate(name, schedule, step)
            if name == forced_strategy:
                return
        except UnsupportedConvolutionError as rejection:
            yield StrategyRejection(name, str(rejection))


def convolve_angles(responses: Tensor, step: ops.AngularConvolution) -> Tensor:
    responses = responses.rename(**{COMPLEX: _INPUT_PART})
    axes = COMPLEX, step.orientation_axis, PACKED, _INPUT_PART, step.angle_axis
    sizes = dict(zip(axes, step.filter.shape, strict=True))
    if step.filter.rotates:
        # At angle t, the wavelet of relative orientation r has the orientation r + t.
        gathered_sizes = {
            axis: sizes[axis] for axis in (step.orientation_axis, _INPUT_PART, step.angle_axis)
        }
        relative, part, angle = np.indices(list(gathered_sizes.values()))
        storage_axes = [_INPUT_PART, step.orientation_axis, step.angle_axis]
        lengths = [responses.get_size(axis) for axis in storage_axes]
        indices = np.ravel_multi_index((part, relative + angle, angle), lengths, mode="wrap")
        # With the plane last, each pair of angles is one long contiguous copy.
        layouts = (
            layout.arrange(*storage_axes, ...)
            for layout in (responses, responses.arrange(..., *PLANE))
        )
        responses = (
            responses.select_cheapest(layouts)
            .merge(storage_axes, "pair")
            .take("pair", indices, **gathered_sizes)
        )
    else:
        del sizes[step.orientation_axis]
    weights = responses.make_constant(step.filter.build_weights(), **sizes)
    return responses.contract(weights, _INPUT_PART, step.angle_axis)


def _make_candidate(
    strategy: str, schedule: ConvolutionSchedule, step: ops.WaveletConvolution
) -> LoweringCandidate:
    def build_row_block(index: int) -> Tensor:
        block = schedule.build_row_block(index).rename(**{ORIENTATION: step.orientation_axis})
        if isinstance(step, ops.WaveletModulus):
            block = compute_modulus(convolve_angles(block, step.angular) if step.angular else block)
        return merge_subaxes(block, ROW) if schedule.row_block_count > 1 else block

    def assemble(blocks: list[Tensor]) -> LoweredValue:
        identity_indices = (np.arange(sampling.count) for sampling in step.samplings)
        sample_indices = dict(zip(PLANE, schedule.sample_indices or identity_indices, strict=True))
        tensor = blocks[0].concat(*blocks[1:], axis=ROW)
        return LoweredValue(tensor, None, sample_indices, tuple(blocks) if len(blocks) > 1 else ())

    detail = schedule.detail + (
        f", in {schedule.row_block_count} row blocks" if schedule.row_block_count > 1 else ""
    )
    return LoweringCandidate(strategy, detail, build_row_block, assemble, schedule.row_block_count)
