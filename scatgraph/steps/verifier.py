"""Checks that the operands of each step have the types that it requires."""

from collections.abc import Iterable, Iterator, Mapping

from scatgraph.errors import CompilerError
from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.length import Length
from scatgraph.sampling.operator import Operator
from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph
from scatgraph.steps.printer import get_operation_name
from scatgraph.steps.types import CHANNEL, COMPLEX, PATH, ValueType


def verify_steps(graph: StepGraph) -> None:
    """Raise a `CompilerError` that names the first ill-typed step of `graph`."""
    if len({step.name for step in graph.inputs}) < len(graph.inputs):
        raise CompilerError("two inputs of the graph have the same name")
    for step in graph.steps:
        for violation in _find_violations(step, graph):
            raise CompilerError(f"{get_operation_name(step)} of layer {step.layer!r}: {violation}")
    for name, step in graph.outputs.items():
        if not step.type.is_batched:
            raise CompilerError(f"the output {name!r} has no batch axis")


def _find_violations(step: ops.Step, graph: StepGraph) -> Iterator[str]:
    types = [operand.type for operand in step.operands]
    if isinstance(step, ops.Input | ops.Parameter) == bool(types):
        yield f"it cannot have {len(types)} operands"
    match step:
        case ops.Input() if step not in graph.inputs:
            yield f"{step.name!r} is not among the graph's inputs"
        case ops.Linear(operators=operators) | ops.Maximum(operators=operators):
            yield from _check_operators(types[0], operators)
        case ops.WaveletConvolution():
            yield from _check_wavelet_convolution(step, types[0])
        case ops.AngularConvolution():
            yield from _check_axes(types[0], {COMPLEX: 2, step.angle_axis: step.filter.input_count})
        case ops.Modulus():
            yield from _check_axes(types[0], {COMPLEX: 2})
        case ops.InnerProducts(shared_axes=shared_axes, means=means):
            yield from _check_axes(types[0], {COMPLEX: 2})
            yield from _check_axes(types[1], {axis: types[0].axes[axis] for axis in shared_axes})
            for operand in types:
                yield from _check_operators(operand, means)
        case ops.Pointwise() | ops.Rescale():
            for other in types[1:]:
                yield from _check_axes(types[0], other.axes)
        case ops.SelectPaths() if PATH not in types[0].axes:
            yield f"its operand {types[0]} has no axis {PATH!r}"
        case ops.Correlation() if tuple(types[0].axes) != (CHANNEL, *PLANE):
            yield f"its operand {types[0]} must have only a channel and a plane"
        case ops.ConcatPaths():
            other_axes = [
                {axis: length for axis, length in each.axes.items() if axis not in path_axes}
                for each, path_axes in zip(types, step.path_axes, strict=True)
            ]
            if any(axes != other_axes[0] for axes in other_axes):
                yield f"its operands differ outside their path axes: {other_axes}"


def _check_wavelet_convolution(step: ops.WaveletConvolution, operand: ValueType) -> Iterator[str]:
    yield from _check_operators(operand, step.prologue)
    for axis, operator, sampling in zip(PLANE, step.prologue, step.samplings, strict=True):
        if operator.output_axes != {axis: sampling.input_extent}:
            yield f"its prologue gives {operator.output_axes}, not {axis}={sampling.input_extent}"
    if COMPLEX in operand.axes or step.orientation_axis in operand.axes:
        yield f"its operand {operand} is complex or has the axis {step.orientation_axis!r}"
    if isinstance(step, ops.WaveletModulus) and (angular := step.angular):
        yield from _check_axes(operand, {angular.angle_axis: angular.filter.input_count})


def _check_operators(operand: ValueType, operators: Iterable[Operator]) -> Iterator[str]:
    checked: list[Operator] = []
    for operator in operators:
        yield from _check_axes(operand, operator.input_axes)
        if any(map(operator.has_common_axis, checked)):
            yield f"two of its operators act on {list(operator.input_axes)}"
        checked.append(operator)


def _check_axes(operand: ValueType, expected: Mapping[str, Length]) -> Iterator[str]:
    for axis, length in expected.items():
        if operand.axes.get(axis) != length:
            yield f"its operand {operand} needs the axis {axis}={length}"
