"""The tensor operations and their shape inference. They follow NumPy's semantics."""

from dataclasses import dataclass, field
from typing import Literal, assert_never

from scatgraph.backends.tensor.ir.shapes import (
    Batched,
    Shape,
    broadcast_shapes,
    compute_volume,
    require_fixed_length,
)
from scatgraph.backends.tensor.ir.values import ConstantValue
from scatgraph.errors import CompilerError

type UnaryFunction = Literal["abs", "sqrt", "log", "exp", "relu"]
type BinaryFunction = Literal["add", "subtract", "multiply", "divide", "or_else", "select"]


@dataclass(frozen=True)
class Input:
    shape: Shape = field(repr=False)
    name: str = "image"


@dataclass(frozen=True)
class Constant:
    value: ConstantValue = field(repr=False)
    shape: tuple[int, ...] = field(repr=False)


@dataclass(frozen=True)
class Reshape:
    shape: Shape = field(repr=False)


@dataclass(frozen=True)
class Transpose:
    order: tuple[int, ...]


@dataclass(frozen=True)
class Slice:
    axis: int
    start: int
    stop: int


@dataclass(frozen=True)
class Gather:
    """Operands: the data, and a constant vector of indices."""

    axis: int


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class MatMul:
    """Multiplies the last two axes and broadcasts the others."""


@dataclass(frozen=True)
class Conv:
    """Correlates (N, in, H, W) with (out, in, h, w), without padding."""

    strides: tuple[int, int]


@dataclass(frozen=True)
class Unary:
    function: UnaryFunction


@dataclass(frozen=True)
class Binary:
    """Broadcasts. `or_else` gives its left operand, or the right one where that is zero.

    `select` gives its left operand where the right one is positive, and 0 elsewhere.
    """

    function: BinaryFunction


@dataclass(frozen=True)
class Max:
    """The maximum along `axis`, which is removed."""

    axis: int


Op = (
    Input
    | Constant
    | Reshape
    | Transpose
    | Slice
    | Gather
    | Concat
    | MatMul
    | Conv
    | Unary
    | Binary
    | Max
)


def infer_shape(op: Op, operands: tuple[Shape, ...]) -> Shape:
    """Return the shape of `op`'s result, or raise `CompilerError` for invalid operand shapes."""

    def require(condition: bool) -> None:
        if not condition:
            raise CompilerError(f"{op} cannot take operands of shapes {list(operands)}")

    def replace_axis(shape: Shape, axis: int, *lengths: int) -> Shape:
        require(0 <= axis < len(shape) and not isinstance(shape[axis], Batched))
        return (*shape[:axis], *lengths, *shape[axis + 1 :])

    require(len(operands) == _ARITY.get(type(op), len(operands) or 1))
    match op:
        case Input(shape) | Constant(_, shape):
            return shape
        case Reshape(shape):
            require(compute_volume(shape) == compute_volume(operands[0]))
            return shape
        case Transpose(order):
            require(sorted(order) == list(range(len(operands[0]))))
            return tuple(operands[0][axis] for axis in order)
        case Slice(axis, start, stop):
            result = replace_axis(operands[0], axis, stop - start)
            require(0 <= start < stop <= require_fixed_length(operands[0][axis]))
            return result
        case Gather(axis):
            require(len(operands[1]) == 1)
            return replace_axis(operands[0], axis, require_fixed_length(operands[1][0]))
        case Concat(axis):
            require(len({replace_axis(shape, axis, 0) for shape in operands}) == 1)
            return replace_axis(
                operands[0], axis, sum(require_fixed_length(shape[axis]) for shape in operands)
            )
        case MatMul():
            left, right = operands
            require(min(len(left), len(right)) >= 2 and left[-1] == right[-2])
            return (*broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1])
        case Conv(strides):
            image, weights = operands
            require(len(image) == len(weights) == 4 and image[1] == weights[1])
            spans = [
                require_fixed_length(length) - require_fixed_length(tap_count)
                for length, tap_count in zip(image[2:], weights[2:], strict=True)
            ]
            require(min(spans) >= 0)
            return (image[0], weights[0], spans[0] // strides[0] + 1, spans[1] // strides[1] + 1)
        case Unary():
            return operands[0]
        case Binary():
            return broadcast_shapes(*operands)
        case Max(axis):
            return replace_axis(operands[0], axis)
        case _:
            assert_never(op)


_ARITY: dict[type[Op], int] = {
    **dict.fromkeys((Input, Constant), 0),
    **dict.fromkeys((Reshape, Transpose, Slice, Unary, Max), 1),
    **dict.fromkeys((Gather, MatMul, Conv, Binary), 2),
}
