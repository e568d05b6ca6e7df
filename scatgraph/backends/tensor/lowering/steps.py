"""The candidate lowerings of each kind of step."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from scatgraph.backends.tensor.ir import ops as tensor_ops
from scatgraph.backends.tensor.ir.cost import CostModel
from scatgraph.backends.tensor.ir.program import Node, make_node
from scatgraph.backends.tensor.ir.shapes import Batched, Length
from scatgraph.backends.tensor.ir.tensor import BATCH, Tensor
from scatgraph.backends.tensor.ir.values import ParameterValue, StoredValue
from scatgraph.backends.tensor.lowering import linear, pointwise, scores
from scatgraph.backends.tensor.lowering.candidate import LoweringCandidate, StrategyRejection
from scatgraph.backends.tensor.lowering.correlation import generate_correlation_candidates
from scatgraph.backends.tensor.lowering.products import compute_inner_products
from scatgraph.backends.tensor.lowering.value import LoweredValue, compute_modulus
from scatgraph.backends.tensor.lowering.wavelets import convolve_angles, lower_wavelet_convolution
from scatgraph.errors import CompilerError
from scatgraph.sampling.grid import PLANE
from scatgraph.steps import ops
from scatgraph.steps.types import CHANNEL, PATH, ValueType


def lower_step(
    step: ops.Step, operands: Sequence[LoweredValue], cost_model: CostModel, strategy: str | None
) -> Iterator[LoweringCandidate | StrategyRejection]:
    """Yield the ways to compute `step`. `strategy` is forced on it, if it is a wavelet step."""
    match step:
        case ops.WaveletConvolution():
            yield from lower_wavelet_convolution(step, operands[0].apply_scale(), strategy)
        case ops.Linear(operators=operators):
            yield from linear.generate_linear_candidates(operands[0].apply_scale(), operators)
        case ops.Correlation(strides=strides):
            maps, *weights = (operand.materialize_tensor() for operand in operands)
            yield from generate_correlation_candidates(maps, weights, strides)
        case _:
            yield LoweringCandidate.from_value(_lower_directly(step, operands, cost_model), "")


def lower_input(step: ops.Input, cost_model: CostModel) -> Tensor:
    sizes: dict[str, Length] = {BATCH: Batched(), **step.type.sizes}
    return Tensor(make_node(tensor_ops.Input(tuple(sizes.values()), step.name)), sizes, cost_model)


def lower_output(value: LoweredValue, value_type: ValueType) -> Node:
    """Return `value` as a row-major array of the batch and the axes of `value_type`."""
    axes = BATCH, *value_type.axes
    return value.materialize_tensor().arrange(*axes, ...).reshape_node(*([axis] for axis in axes))


def _lower_directly(
    step: ops.Step, operands: Sequence[LoweredValue], cost_model: CostModel
) -> LoweredValue:
    """Lower a step that has only one candidate."""
    tensors = (operand.materialize_tensor() for operand in operands)
    match step:
        case ops.Input():
            return LoweredValue(lower_input(step, cost_model))
        case ops.Parameter():
            return LoweredValue(_lower_parameter(step, cost_model))
        case ops.SelectPaths(indices=indices):
            path_sizes = {axis: step.type.sizes[axis] for axis in step.path_axes}
            return LoweredValue(next(tensors).take(PATH, indices, **path_sizes))
        case ops.Maximum(operators=operators):
            source = operands[0].apply_scale()
            cell_operators = map(source.adapt_operator, operators)
            return LoweredValue(
                functools.reduce(linear.reduce_maximum, cell_operators, source.tensor)
            )
        case ops.AngularConvolution():
            source = operands[0].apply_scale()
            return replace(source, tensor=convolve_angles(source.tensor, step), row_blocks=())
        case ops.Modulus():
            source = operands[0].apply_scale()
            return replace(source, tensor=compute_modulus(source.tensor), row_blocks=())
        case ops.InnerProducts():
            return LoweredValue(compute_inner_products(step, *tensors))
        case ops.Moment():
            return LoweredValue(pointwise.compute_moment(step, list(tensors)))
        case ops.Pointwise(function=function):
            return LoweredValue(pointwise.FUNCTIONS[function](*tensors, *step.constants))
        case ops.Rescale():
            return replace(operands[0].apply_scale(), scale=operands[1].materialize_tensor())
        case ops.Scores(kind=kind):
            features, plane = next(tensors), PLANE if step.is_per_position else ()
            features = features.merge(features.get_other_axes(BATCH, *plane), "feature")
            return LoweredValue(scores.HEADS[kind](features, *tensors).merge([], CHANNEL))
        case ops.ConcatPaths():
            return LoweredValue(_concat_paths(step, operands))
    raise CompilerError(f"{step} has no lowering")


def _lower_parameter(step: ops.Parameter, cost_model: CostModel) -> Tensor:
    # A plan may be made, and printed, before its parameters are fitted.
    array = np.zeros(step.type.shape, int) if step.array is None else step.array
    constant = tensor_ops.Constant(ParameterValue(step.name, StoredValue(array)), step.type.shape)
    return Tensor(make_node(constant), step.type.sizes, cost_model)


def _concat_paths(step: ops.ConcatPaths, operands: Sequence[LoweredValue]) -> Tensor:
    plane = [axis for axis in PLANE if axis in step.type.axes]
    blocks = []
    for operand, axes in zip(operands, step.path_axes, strict=True):
        tensor = operand.gather_samples().arrange(BATCH, CHANNEL, *axes, *plane)
        if operand.scale is not None:
            tensor *= operand.scale
        blocks.append(tensor.merge(axes, PATH).arrange(BATCH, CHANNEL, PATH, *plane))
    paths = blocks[0].concat(*blocks[1:], axis=PATH).take(PATH, step.order, path=len(step.order))
    return paths.arrange(BATCH, CHANNEL, PATH, *plane).merge([CHANNEL, PATH], CHANNEL)
