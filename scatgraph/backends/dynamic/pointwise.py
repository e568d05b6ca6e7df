"""Lowers elementwise functions and per-image statistics of values with a free size."""

from collections.abc import Callable, Sequence
from itertools import groupby

from scatgraph.backends.dynamic.values import Scope, Value, reshape_value
from scatgraph.steps import ops
from scatgraph.steps.types import COMPLEX

type Add = Callable[..., str]

# OpenVINO miscomputes an elementwise operator whose shape is dynamic and has more axes than this.
_MAX_RANK = 6


def _replace_zeros(add: Add, values: str) -> str:
    return add("Where", add("Equal", values, 0.0), 1.0, values)


def _square_ratio(add: Add, numerator: str, denominator: str) -> str:
    ratio = add("Div", numerator, denominator)
    return add("Mul", ratio, ratio)


FUNCTIONS: dict[ops.PointwiseFunction, Callable[..., str]] = {
    "add": lambda add, x, y: add("Add", x, y),
    "subtract": lambda add, x, y: add("Sub", x, y),
    "multiply": lambda add, x, y: add("Mul", x, y),
    "divide": lambda add, x, y: add("Div", x, y),
    "select": lambda add, x, weight: add("Where", add("Greater", weight, 0.0), x, 0.0),
    "relu": lambda add, x: add("Relu", x),
    "signed root": lambda add, x: add("Mul", add("Sign", x), add("Sqrt", add("Abs", x))),
    "log": lambda add, x, floor: add("Log", add("Add", add("Abs", x), floor)),
    "ratio": lambda add, x, parent, floor: add("Div", x, add("Add", add("Abs", parent), floor)),
    "mean": lambda add, *copies: add("Div", add("Sum", *copies), float(len(copies))),
}


def apply_function(scope: Scope, function: Callable[..., str], operands: Sequence[Value]) -> Value:
    """Return `function(add, *operands)`. The other operands broadcast to the first."""
    first = operands[0]
    values = [operand.arrange(scope, list(first.axes)) for operand in operands]
    if 1 + len(first.axes) <= _MAX_RANK:
        return first.with_name(function(scope.add, *(value.name for value in values)))
    # Adjacent axes merge if the same operands broadcast along them.
    runs = groupby(first.axes, lambda axis: [value.axes[axis] == 1 for value in values])
    groups = [list(axes) for _, axes in runs]
    names = (scope.reshape(x.name, *(x.count_elements(*axes) for axes in groups)) for x in values)
    return reshape_value(scope, function(scope.add, *names), first.axes)


def compute_modulus(scope: Scope, value: Value) -> Value:
    """Return the modulus along the complex axis. The other axes merge, for `_MAX_RANK`."""
    axes = list(value.axes)
    parts = scope.reshape(value.name, 2, value.count_elements(*axes[axes.index(COMPLEX) + 1 :]))
    moduli = scope.add("Sqrt", scope.add("ReduceSum", scope.add("Mul", parts, parts), [1]))
    return reshape_value(scope, moduli, {x: n for x, n in value.axes.items() if x != COMPLEX})


def compute_moment(scope: Scope, step: ops.Moment, operands: Sequence[Value]) -> Value:
    add, kept = scope.add, list(step.type.axes)
    reduced = [[axis for axis in operand.axes if axis not in kept] for operand in operands]
    values = [x.arrange(scope, [*kept, *axes]) for x, axes in zip(operands, reduced, strict=True)]
    counts = [value.count_elements(*axes) for value, axes in zip(values, reduced, strict=True)]
    terms = (add("Cast", scope.evaluate(count), to=scope.builder.float_type) for count in counts)
    count = add("Sum", *terms)

    def flatten(name: str) -> str:
        return add("Reshape", name, [0] * (1 + len(kept)) + [-1])

    def compute_mean(function: Callable[[Value], str]) -> str:
        # Summing along the last axis first keeps the sums short, and their rounding errors small.
        sums = (
            flatten(add("ReduceSum", function(value), [-1]) if axes else function(value))
            for value, axes in zip(values, reduced, strict=True)
        )
        return add("Div", add("ReduceSum", add("Concat", *sums, axis=-1), [-1], keepdims=0), count)

    def compute_magnitude() -> str:
        def compute_absolute(value: Value) -> str:
            return apply_function(scope, lambda add, x: add("Abs", x), [value]).name

        return _replace_zeros(add, compute_mean(compute_absolute))

    def select_first() -> str:
        return add("Gather", flatten(values[0].name), 0, axis=-1)

    match step.kind:
        case "first":
            result = select_first()
        case "mean":
            result = compute_mean(lambda value: value.name)
        case "center":
            mean = compute_mean(lambda value: value.name)
            margin = add("Mul", add("Abs", mean), ops.CENTER_MARGIN)
            result = add(
                "Min",
                add("Max", select_first(), add("Sub", mean, margin)),
                add("Add", mean, margin),
            )
        case "magnitude":
            result = compute_magnitude()
        case "root mean square":
            unit = Value(compute_magnitude(), step.type.axes)

            def square(value: Value) -> str:
                return apply_function(scope, _square_ratio, [value, unit]).name

            result = _replace_zeros(add, add("Mul", add("Sqrt", compute_mean(square)), unit.name))
    if step.count_exponent:
        result = add("Mul", result, add("Pow", count, float(step.count_exponent)))
    return Value(
        result if step.factor == 1 else add("Mul", result, float(step.factor)), step.type.axes
    )
