"""The array API target: an interpreter for PyTorch's and JAX's arrays, with finite gradients."""

from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, assert_never

import numpy as np
from array_api_compat import array_namespace

from scatgraph.arrays import Array
from scatgraph.backends.tensor.ir import ops
from scatgraph.backends.tensor.ir.program import Node, Program
from scatgraph.backends.tensor.ir.shapes import resolve_length
from scatgraph.backends.tensor.ir.values import ParameterValue
from scatgraph.errors import CompilerError
from scatgraph.steps.graph import DType

# An array of any library that follows the standard.
type StandardArray = Any


class ArrayLibrary(NamedTuple):
    """The operations that the array API standard does not define."""

    # Copies a NumPy array to a device. The result is cached, so it must never be a tracer.
    create_constant: Callable[[Hashable, Array], StandardArray]
    # Makes a cached constant known to the tracer of the current call, if there is one.
    read_constant: Callable[[StandardArray], StandardArray]
    # Splits a batch into chunks of the given size, where that is faster.
    split_batch: Callable[[StandardArray, int], Sequence[StandardArray]]
    stop_gradient: Callable[[StandardArray], StandardArray]


class Interpreter:
    """Runs a program whose constants are on `device`. Trainable weights are passed to each call."""

    def __init__(
        self,
        program: Program,
        dtype: DType,
        library: ArrayLibrary,
        device: Hashable,
        trainable: Container[str],
    ) -> None:
        self._program = program = replace(program, dtype=dtype)
        self._library = library
        self._weights: dict[str, Node] = {}
        constant_values: dict[Node, Array] = {}
        for current in program.computed_nodes:
            match current.op:
                case ops.Constant(ParameterValue(name)) if name in trainable:
                    self._weights[name] = current
                case ops.Constant():
                    constant_values[current] = program.materialize_constant(current.op)
                case _ if all(operand in constant_values for operand in current.operands):
                    constant_values[current] = _evaluate_node(
                        np, current, [constant_values[operand] for operand in current.operands], 0
                    )
        self._runtime_nodes = [
            constant
            for constant in program.computed_nodes
            if constant not in constant_values and constant.operands
        ]
        used_nodes = {operand for current in self._runtime_nodes for operand in current.operands}
        self._constants = {
            constant: library.create_constant(device, array)
            for constant, array in constant_values.items()
            if constant in used_nodes
        }

    def __call__(self, inputs: Mapping[str, StandardArray]) -> dict[str, StandardArray]:
        """Return the outputs for `inputs`, which names the inputs and the trainable parameters."""
        values = self.evaluate_nodes(inputs)
        return {name: values[output] for name, output in self._program.outputs.items()}

    def evaluate_nodes(
        self, inputs: Mapping[str, StandardArray], keeps_values: bool = False
    ) -> dict[Node, StandardArray]:
        """Return the value of each output node and, with `keeps_values`, of all their operands."""
        program = self._program
        image = inputs[next(iter(program.inputs))]
        xp = array_namespace(image)
        values = {
            constant: self._library.read_constant(array)
            for constant, array in self._constants.items()
        }
        values |= {node: inputs[name] for name, node in program.inputs.items()}
        values |= {
            constant: xp.reshape(inputs[name], constant.shape)
            for name, constant in self._weights.items()
        }
        for current in self._runtime_nodes:
            operands = [values[operand] for operand in current.operands]
            if current.op == ops.Binary("divide") and not current.operands[1].is_constant:
                values[current] = self._divide(xp, *operands)
            else:
                values[current] = _evaluate_node(xp, current, operands, image.shape[0])
            for value in () if keeps_values else program.freed_after[current]:
                del values[value]
        return values

    def _divide(self, xp: Any, dividend: StandardArray, divisor: StandardArray) -> StandardArray:
        """Divide with a finite gradient, also where the divisor's square is out of range.

        Both operands are first divided by the divisor's value, held constant. The derivative is
        then taken at a divisor of 1. XLA would merge a quotient of the two quotients again.
        """
        detached_divisor = self._library.stop_gradient(divisor)
        return dividend / detached_divisor * xp.reciprocal(divisor / detached_divisor)


def _evaluate_node(
    xp: Any, current: Node, operands: list[StandardArray], batch_size: int
) -> StandardArray:
    first = operands[0]
    match op := current.op:
        case ops.Reshape(shape):
            return xp.reshape(first, tuple(resolve_length(length, batch_size) for length in shape))
        case ops.Transpose(order):
            return xp.permute_dims(first, order)
        case ops.Slice(axis, start, stop):
            return first[(slice(None),) * axis + (slice(start, stop), ...)]
        case ops.Gather(axis):
            return xp.take(first, operands[1], axis=axis)
        case ops.Concat(axis):
            return xp.concat(operands, axis=axis)
        case ops.MatMul():
            return first @ operands[1]
        case ops.Unary("relu"):
            return xp.where(first < 0, 0, first)
        case ops.Unary("sqrt"):
            # The derivative is infinite at zero. Adding the smallest normal number, whose square
            # root is exact, keeps it finite.
            smallest_normal = float(xp.finfo(first.dtype).smallest_normal)
            return xp.sqrt(first + smallest_normal) - smallest_normal**0.5
        case ops.Unary(function):
            return getattr(xp, function)(first)
        case ops.Binary("or_else"):
            return xp.where(first == 0, operands[1], first)
        case ops.Binary("select"):
            return xp.where(operands[1] > 0, first, 0)
        case ops.Binary("multiply") if first is operands[1]:
            return xp.square(first)  # its gradient is one product, not two and a sum
        case ops.Binary(function):
            return getattr(xp, function)(*operands)
        case ops.Max(axis):
            return xp.max(first, axis=axis)
        case ops.Input() | ops.Constant() | ops.Conv():
            raise CompilerError(f"{op} has no array API equivalent")
        case _:
            assert_never(op)
