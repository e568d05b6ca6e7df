"""Reverse-mode differentiation of a tensor program on NumPy arrays."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import assert_never

import numpy as np
from scipy import sparse

from scatgraph.arrays import Array
from scatgraph.backends.tensor.emitters.array_api import ArrayLibrary, Interpreter
from scatgraph.backends.tensor.ir import ops
from scatgraph.backends.tensor.ir.program import Node, Program
from scatgraph.errors import CompilerError

# Maps the cotangent of each output to the cotangents of the inputs that have one, by name.
type Pullback = Callable[[Mapping[str, Array]], dict[str, Array]]

NUMPY_LIBRARY = ArrayLibrary(
    create_constant=lambda _device, array: array,
    read_constant=lambda array: array,
    split_batch=lambda batch, _chunk_size: [batch],
    stop_gradient=lambda array: array,
)


class ReverseModeProgram:
    """Differentiates `program` with respect to the inputs called `variable_names`."""

    def __init__(self, program: Program, variable_names: Collection[str]) -> None:
        self._program = program
        self._interpreter = Interpreter(program, program.dtype, NUMPY_LIBRARY, "cpu", ())
        self._variables = {node for name, node in program.inputs.items() if name in variable_names}
        for node in program.computed_nodes:
            if not self._variables.isdisjoint(node.operands):
                self._variables.add(node)

    def linearize(self, inputs: Mapping[str, Array]) -> tuple[dict[str, Array], Pullback]:
        """Return the outputs for `inputs`, and the pullback at that point."""
        program = self._program
        values = self._interpreter.evaluate_nodes(inputs, keeps_values=True)

        def pull_back(output_cotangents: Mapping[str, Array]) -> dict[str, Array]:
            cotangents: dict[Node, Array] = {}
            for name, node in program.outputs.items():
                accumulate(cotangents, node, output_cotangents[name])
            for node in reversed(program.computed_nodes):
                if (cotangent := cotangents.pop(node, None)) is None:
                    continue
                for index, operand in enumerate(node.operands):
                    if operand in self._variables:
                        operands = [values[each] for each in node.operands]
                        term = _compute_term(node.op, index, operands, values[node], cotangent)
                        accumulate(cotangents, operand, _sum_to_shape(term, operands[index].shape))
            return {name: cotangents[x] for name, x in program.inputs.items() if x in cotangents}

        return {name: values[node] for name, node in program.outputs.items()}, pull_back


def accumulate[Key](sums: dict[Key, Array], key: Key, term: Array) -> None:
    """Add `term` to `sums[key]`, without modifying either array."""
    sums[key] = sums[key] + term if key in sums else term


def _compute_term(
    op: ops.Op, index: int, operands: list[Array], result: Array, cotangent: Array
) -> Array:
    """Return the part of the cotangent of `operands[index]` that passes through `op`."""
    operand = operands[index]
    match op:
        case ops.Reshape():
            return cotangent.reshape(operand.shape)
        case ops.Transpose(order):
            return cotangent.transpose(np.argsort(order))
        case ops.Slice(axis, start, stop):
            term = np.zeros(operand.shape, operand.dtype)
            term.swapaxes(0, axis)[start:stop] = cotangent.swapaxes(0, axis)
            return term
        case ops.Gather(axis):
            return _scatter_add(cotangent, operands[1], axis, operand.shape[axis])
        case ops.Concat(axis):
            start = sum(each.shape[axis] for each in operands[:index])
            return cotangent[(slice(None),) * axis + (slice(start, start + operand.shape[axis]),)]
        case ops.MatMul():
            return np.asarray(operands[0].mT @ cotangent if index else cotangent @ operands[1].mT)
        case ops.Unary(function):
            return cotangent * _differentiate_unary(function, operand, result)
        case ops.Binary(function):
            return _compute_binary_term(function, index, operands, result, cotangent)
        case ops.Max(axis):
            is_maximum = operand == np.expand_dims(result, axis)
            share = cotangent / is_maximum.sum(axis, operand.dtype)
            return np.asarray(is_maximum * np.expand_dims(share, axis))
        case ops.Input() | ops.Constant() | ops.Conv():
            raise CompilerError(f"{op} has no reverse-mode rule")
        case _:
            assert_never(op)


def _differentiate_unary(function: ops.UnaryFunction, operand: Array, result: Array) -> Array:
    match function:
        case "abs":
            return np.asarray(np.sign(operand))
        case "sqrt":  # the interpreter adds this number, which keeps the derivative finite
            return np.asarray(0.5 / np.sqrt(operand + np.finfo(operand.dtype).smallest_normal))
        case "log":
            return 1 / operand
        case "exp":
            return result
        case "relu":
            return operand > 0
        case _:
            assert_never(function)


def _compute_binary_term(
    function: ops.BinaryFunction, index: int, operands: list[Array], result: Array, cotangent: Array
) -> Array:
    match function:
        case "add":
            return cotangent
        case "subtract":
            return -cotangent if index else cotangent
        case "multiply":
            return np.asarray(cotangent * operands[1 - index])
        case "divide":
            quotient: Array = cotangent / operands[1]
            return -quotient * result if index else quotient
        case "or_else":
            return np.where((operands[0] == 0) == bool(index), cotangent, 0)
        case "select":
            return np.where((operands[1] > 0) & (index == 0), cotangent, 0)
        case _:
            assert_never(function)


def _scatter_add(values: Array, indices: Array, axis: int, length: int) -> Array:
    """Return the adjoint of taking `indices` along an `axis` of `length` elements."""
    count, rows = len(indices), np.moveaxis(values, axis, 0)
    matrix = sparse.csr_array(
        (np.ones(count, values.dtype), (indices, np.arange(count))), (length, count)
    )
    sums = matrix @ rows.reshape(count, math.prod(rows.shape[1:]))
    return np.moveaxis(np.asarray(sums).reshape(length, *rows.shape[1:]), 0, axis)


def _sum_to_shape(values: Array, shape: tuple[int, ...]) -> Array:
    """Return the adjoint of broadcasting an array of `shape` to the shape of `values`."""
    padded_shape = (1,) * (values.ndim - len(shape)) + shape
    axes = tuple(axis for axis, length in enumerate(padded_shape) if length != values.shape[axis])
    return (values.sum(axes) if axes else values).reshape(shape)
