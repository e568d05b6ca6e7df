"""Scales the input of each wavelet cascade to about 1, and restores the scale afterwards.

Squares then neither overflow nor underflow, and an offset does not swamp the variations around it.
"""

from dataclasses import replace
from functools import cache

from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph, with_operands
from scatgraph.steps.types import CHANNEL


def normalize_wavelet_inputs(graph: StepGraph) -> StepGraph:
    """Divide before each first wavelet, and move the matching `Rescale` as late as it commutes."""
    normalize = cache(normalize_channels)

    def move_rescale(_original: ops.Step, step: ops.Step) -> ops.Step:
        match step.operands:
            case (ops.Rescale(operands=(operand, scale)), *others) if _is_homogeneous(step):
                operands = operand, *others
            case (ops.Rescale() as first, ops.Rescale() as second) if _is_sum(step, first, second):
                operands, scale = (first.operands[0], second.operands[0]), first.operands[1]
            case (operand,) if isinstance(step, ops.WaveletConvolution) and not step.is_normalized:
                operand, scale = normalize(operand, _is_offset_invariant(step))
                operands = (operand,)
            case _:
                return step
        return ops.Rescale(step.layer, (with_operands(step, operands), scale))

    return graph.rewrite(move_rescale)


def normalize_channels(value: ops.Step, should_center: bool) -> tuple[ops.Step, ops.Step]:
    """Return `value` with a mean magnitude of 1 in each channel, and what it was divided by."""
    center = ops.Moment(value.layer, (value,), "center", per_channel=True, is_detached=True)
    if should_center:
        value = ops.Pointwise(value.layer, (value, center), "subtract")
    scale = replace(center, operands=(value,), kind="magnitude")
    return ops.Pointwise(value.layer, (value, scale), "divide"), scale


def _is_offset_invariant(step: ops.WaveletConvolution) -> bool:
    return step.wavelet.bank.has_zero_sum and step.samplings[0].boundary != "zero"


def _is_sum(step: ops.Step, first: ops.Rescale, second: ops.Rescale) -> bool:
    """Return whether `step` adds `first` and `second`, and they have one scale."""
    is_addition = isinstance(step, ops.Pointwise) and step.function == "add"
    return is_addition and first.operands[1] is second.operands[1]


def _is_homogeneous(step: ops.Step) -> bool:
    """Return whether a positive factor on a channel of the first operand scales the result."""
    if isinstance(step, ops.Pointwise):
        return step.is_detached and step.function in ("multiply", "divide")
    if isinstance(step, ops.Linear):
        return not any(CHANNEL in operator.input_axes for operator in step.operators)
    return isinstance(
        step, ops.WaveletConvolution | ops.AngularConvolution | ops.Modulus | ops.Maximum
    )
