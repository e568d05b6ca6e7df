"""Applies linear operators and maxima to values whose planes have a free size."""

from collections.abc import Callable, Sequence
from functools import reduce

from scatgraph.backends.dynamic.stencils import apply_stencil
from scatgraph.backends.dynamic.values import Scope, Value, reshape_value
from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.operator import Operator, split_operators
from scatgraph.sampling.stencils import Stencil, is_identity

type StencilFunction = Callable[[Scope, str, Stencil], str]


def apply_operators(scope: Scope, value: Value, operators: Sequence[Operator]) -> Value:
    spatial, others = split_operators(operators)
    reducing = [each for each in others if each.matrix.shape[0] <= each.matrix.shape[1]]
    expanding = [each for each in others if each.matrix.shape[0] > each.matrix.shape[1]]
    value = reduce(lambda x, operator: _mix_planes(scope, x, operator), reducing, value)
    value = apply_spatial(scope, value, spatial, apply_stencil)
    return reduce(lambda x, operator: _mix_planes(scope, x, operator), expanding, value)


def apply_spatial(
    scope: Scope, value: Value, operators: Sequence[Operator], apply: StencilFunction
) -> Value:
    """Apply the operators along the rows and along the columns."""
    if all(is_identity(operator.stencil) for operator in operators):
        return value
    planes = scope.reshape(value.name, *(value.axes[axis] for axis in PLANE))
    axes = {axis: length for axis, length in value.axes.items() if axis not in PLANE}
    for operator in operators:
        planes = transpose_planes(scope, apply(scope, planes, operator.stencil))
        axes |= operator.output_axes
    return reshape_value(scope, planes, axes)


def transpose_planes(scope: Scope, planes: str) -> str:
    return scope.add("Transpose", planes, perm=[0, 2, 1])


def _mix_planes(scope: Scope, value: Value, operator: Operator) -> Value:
    plane = {axis: value.axes[axis] for axis in PLANE if axis in value.axes}
    kept = {axis: n for axis, n in value.axes.items() if axis not in {*plane, *operator.input_axes}}
    arranged = value.arrange(scope, [*kept, *operator.input_axes, *plane])
    columns = scope.reshape(arranged.name, operator.matrix.shape[1], value.count_elements(*plane))
    if (indices := operator.selected_indices) is None:
        result = scope.add("MatMul", scope.builder.add_constant(operator.to_dense()), columns)
    else:
        result = scope.add("Gather", columns, indices.tolist(), axis=1)
    return reshape_value(scope, result, {**kept, **operator.output_axes, **plane})
