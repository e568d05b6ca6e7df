"""Lengths and arrays with named axes, in a graph whose image size is known only at run time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx import TensorProto

from scatgraph.backends.dynamic.builder import GraphBuilder, Operand
from scatgraph.sampling.length import Expression, FreeLength, Length


@dataclass(frozen=True)
class Scope:
    """A graph under construction, with the scalar that each symbol of a length stands for."""

    builder: GraphBuilder
    symbols: Mapping[str, str]

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        return self.builder.add_node(operator, *operands, **attributes)

    def enter(self, builder: GraphBuilder, **symbols: str) -> Scope:
        return Scope(builder, {**self.symbols, **symbols})

    def evaluate(self, length: Length) -> str:
        """Return `length` as an int64 scalar."""
        if isinstance(length, int):
            return self.builder.resolve_operand(length)
        value = self._evaluate_expression(length.expression)
        if length.divisor > 1:
            value = self.add("Div", self.add("Add", value, length.divisor - 1), length.divisor)
        return self.add("Add", value, length.offset) if length.offset else value

    def make_vector(self, *lengths: Length) -> Operand:
        """Return `lengths` as an int64 vector."""
        if len(fixed := [each for each in lengths if isinstance(each, int)]) == len(lengths):
            return fixed
        items = [
            [x] if isinstance(x, int) else self.add("Unsqueeze", self.evaluate(x), [0])
            for x in lengths
        ]
        return self.add("Concat", *items, axis=0) if len(items) > 1 else items[0]

    def reshape(self, value: str, *lengths: Length) -> str:
        """Reshape `value` to one inferred length, followed by `lengths`."""
        return self.add("Reshape", value, self.make_vector(-1, *lengths))

    def _evaluate_expression(self, expression: Expression | FreeLength) -> str:
        match expression:
            case FreeLength():
                return self.evaluate(expression)
            case Expression("symbol", (str(name),)):
                return self.symbols[name]
            case Expression("round", (FreeLength() as length, str(factor))):
                numerator = self.add("Cast", self.evaluate(length), to=TensorProto.DOUBLE)
                quotient = self.add("Round", self.add("Div", numerator, self.symbols[factor]))
                return self.add("Max", self.add("Cast", quotient, to=TensorProto.INT64), 1)
        lengths = (self.evaluate(x) for x in expression.operands if not isinstance(x, str))
        return self.add({"+": "Add", "*": "Mul", "//": "Div"}[expression.function], *lengths)


@dataclass(frozen=True)
class Value:
    """A row-major array of the batch axis and `axes`. A parameter's batch axis has length 1."""

    name: str
    axes: Mapping[str, Length]

    def arrange(self, scope: Scope, order: Sequence[str]) -> Value:
        """Return the value with the axes of `order`. An axis that it lacks gets length 1."""
        present, name = [axis for axis in order if axis in self.axes], self.name
        if present != list(self.axes):
            permutation = [0, *(1 + list(self.axes).index(axis) for axis in present)]
            name = scope.add("Transpose", name, perm=permutation)
        if missing := [1 + index for index, axis in enumerate(order) if axis not in self.axes]:
            name = scope.add("Unsqueeze", name, missing)
        return Value(name, {axis: self.axes.get(axis, 1) for axis in order})

    def with_name(self, name: str) -> Value:
        return replace(self, name=name)

    def count_elements(self, *axes: str) -> Length:
        lengths = sorted((self.axes[axis] for axis in axes), key=lambda x: isinstance(x, int))
        return math.prod(lengths[1:], start=lengths[0]) if lengths else 1


def reshape_value(scope: Scope, name: str, axes: Mapping[str, Length]) -> Value:
    return Value(scope.reshape(name, *axes.values()), axes)
