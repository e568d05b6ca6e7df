"""Passes that merge adjacent steps, so that back ends need not store the values between them."""

from collections.abc import Sequence
from dataclasses import fields, replace

from scatgraph.sampling.operator import Operator
from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph


def fuse_linear_steps(graph: StepGraph) -> StepGraph:
    """Merge each chain of linear steps into one, or into the wavelet convolution that follows it.

    A result with several consumers is computed once, unless it is only a copy of its operand.
    """

    def fuse(original: ops.Step, step: ops.Step) -> ops.Step:
        match step.operands:
            case (ops.Linear() as producer,):
                is_copy = all(operator.stencil.is_selection for operator in producer.operators)
                if is_copy or graph.get_only_consumer(original.operands[0]):
                    return _merge_linear_producer(step, producer)
        return step

    return graph.rewrite(fuse)


def fuse_wavelet_moduli(graph: StepGraph) -> StepGraph:
    """Merge each modulus with the convolutions before it, unless other steps read those."""

    def fuse(original: ops.Step, step: ops.Step) -> ops.Step:
        if not isinstance(step, ops.Modulus) or not graph.get_only_consumer(original.operands[0]):
            return step
        match step.operands[0]:
            case ops.WaveletConvolution() as convolution:
                return _make_wavelet_modulus(convolution, None)
            case (
                ops.AngularConvolution(
                    operands=(ops.WaveletConvolution() as convolution,)
                ) as angular
            ):
                if graph.get_only_consumer(original.operands[0].operands[0]):
                    return _make_wavelet_modulus(convolution, replace(angular, operands=()))
        return step

    return graph.rewrite(fuse)


def _make_wavelet_modulus(
    convolution: ops.WaveletConvolution, angular: ops.AngularConvolution | None
) -> ops.WaveletModulus:
    attributes = {field.name: getattr(convolution, field.name) for field in fields(convolution)}
    return replace(ops.WaveletModulus(**attributes), angular=angular)


def _merge_linear_producer(step: ops.Step, producer: ops.Linear) -> ops.Step:
    match step:
        case ops.Linear():
            operators = _compose_operators(producer.operators, step.operators)
            return replace(step, operands=producer.operands, operators=operators)
        case ops.WaveletConvolution():
            operators = _compose_operators(producer.operators, step.prologue)
            if len(operators) == len(step.prologue):
                return replace(step, operands=producer.operands, prologue=operators)
    return step


def _compose_operators(
    first: Sequence[Operator], second: Sequence[Operator]
) -> tuple[Operator, ...]:
    result = list(first)
    for later in second:
        overlapping = [earlier for earlier in result if earlier.has_common_axis(later)]
        result = [earlier for earlier in result if not earlier.has_common_axis(later)]
        for earlier in overlapping:
            later = earlier.compose(later)
        result.append(later)
    return tuple(result)
