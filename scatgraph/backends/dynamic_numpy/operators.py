"""The NumPy expression of each ONNX operator, and the functions that those expressions call."""

from collections.abc import Callable, Sequence

import onnx
from onnx import TensorProto, helper

from scatgraph.backends.tensor.emitters.numpy import CORRELATE_SOURCE
from scatgraph.errors import CompilerError

INPUT_VARIABLE = "image"

# After the first, the operands of these operators are lengths or axes, which may be tuples.
TUPLE_OPERATORS = {"Expand", "Pad", "ReduceSum", "Reshape", "Slice", "Squeeze", "Unsqueeze"}

_CAST_TYPES = {
    TensorProto.INT64: "np.int64",
    TensorProto.DOUBLE: "np.float64",
    TensorProto.FLOAT: f"{INPUT_VARIABLE}.dtype",  # float64 when a large offset needs it
}

# A function precedes those that it calls.
FUNCTION_SOURCES = {
    "correlate_groups": """\
def correlate_groups(image, weights, strides, group_count):
    groups = zip(np.split(image, group_count, axis=1), np.split(weights, group_count))
    return np.concatenate([correlate(*group, strides) for group in groups], axis=1)
""",
    "correlate": CORRELATE_SOURCE,
    "divide": '''\
def divide(dividend, divisor):
    """Divide floats, or divide integers and round toward zero."""
    if np.asarray(dividend).dtype.kind == "f":
        return dividend / divisor
    return (dividend - np.fmod(dividend, divisor)) // divisor
''',
    "reshape_array": '''\
def reshape_array(array, shape):
    """Reshape `array`. A 0 in `shape` keeps the length of that axis."""
    return np.reshape(array, [length or array.shape[axis] for axis, length in enumerate(shape)])
''',
    "slice_axes": """\
def slice_axes(array, starts, stops, axes):
    index = [slice(None)] * array.ndim
    for start, stop, axis in zip(starts, stops, axes):
        index[axis] = slice(start, stop)
    return array[tuple(index)]
""",
}


def _format_tuple(vector: str) -> str:
    return vector if vector.startswith("(") else f"tuple({vector})"


def _format_reduction(function: str, x: str, axes: str | None, keepdims: int) -> str:
    return f"np.{function}({x}, axis={axes and _format_tuple(axes)}, keepdims={bool(keepdims)})"


def _format_correlation(
    x: str, weights: str, *, strides: Sequence[int] = (1, 1), group: int = 1
) -> str:
    if group == 1:
        return f"correlate({x}, {weights}, {strides})"
    return f"correlate_groups({x}, {weights}, {strides}, {group})"


# Positional parameters are the operands' expressions, and keyword parameters are the attributes.
EXPRESSIONS: dict[str, Callable[..., str]] = {
    "Abs": lambda x: f"np.abs({x})",
    "Add": lambda x, y: f"{x} + {y}",
    "Cast": lambda x, *, to: f"np.asarray({x}, {_CAST_TYPES[to]})",
    "Clip": lambda x, minimum, maximum: f"np.clip({x}, {minimum}, {maximum})",
    "Concat": lambda *xs, axis: f"np.concatenate([{', '.join(xs)}], axis={axis})",
    "Conv": _format_correlation,
    "Div": lambda x, y: f"divide({x}, {y})",
    "Equal": lambda x, y: f"{x} == {y}",
    "Exp": lambda x: f"np.exp({x})",
    "Expand": lambda x, shape: f"{x} * np.ones({shape}, np.result_type({x}))",
    "Flatten": lambda x, *, axis: f"{x}.reshape(np.prod({x}.shape[:{axis}], dtype=int), -1)",
    "Gather": lambda x, indices, *, axis=0: f"np.take({x}, {indices}, axis={axis})",
    "Greater": lambda x, y: f"{x} > {y}",
    "Identity": lambda x: x,
    "Less": lambda x, y: f"{x} < {y}",
    "Log": lambda x: f"np.log({x})",
    "MatMul": lambda x, y: f"{x} @ {y}",
    "Max": lambda x, y: f"np.maximum({x}, {y})",
    "Min": lambda x, y: f"np.minimum({x}, {y})",
    "Mod": lambda x, y: f"{x} % {y}",
    "Mul": lambda x, y: f"{x} * {y}",
    "Or": lambda x, y: f"{x} | {y}",
    "Pad": lambda x, widths: f"np.pad({x}, np.reshape({widths}, (2, -1)).T)",
    "Pow": lambda x, y: f"np.power({x}, {y})",
    "Range": lambda start, stop, step: f"np.arange({start}, {stop}, {step})",
    "ReduceMax": lambda x, *, axes, keepdims=1: _format_reduction(
        "max", x, str(tuple(axes)), keepdims
    ),
    "ReduceMean": lambda x, *, axes, keepdims=1: _format_reduction(
        "mean", x, str(tuple(axes)), keepdims
    ),
    "ReduceSum": lambda x, axes=None, *, keepdims=1: _format_reduction("sum", x, axes, keepdims),
    "Relu": lambda x: f"np.maximum({x}, 0)",
    "Reshape": lambda x, shape: f"reshape_array({x}, {shape})",
    "Round": lambda x: f"np.rint({x})",
    "Shape": lambda x, *, start=0: f"np.array({x}.shape[{start}:])",
    "Sign": lambda x: f"np.sign({x})",
    "Slice": lambda x, starts, stops, axes: f"slice_axes({x}, {starts}, {stops}, {axes})",
    "Sqrt": lambda x: f"np.sqrt({x})",
    "Squeeze": lambda x, axes: f"np.squeeze({x}, {_format_tuple(axes)})",
    "Sub": lambda x, y: f"{x} - {y}",
    "Sum": lambda *xs: " + ".join(xs),
    "Transpose": lambda x, *, perm: f"np.ascontiguousarray({x}.transpose({perm}))",
    "Unsqueeze": lambda x, axes: f"np.expand_dims({x}, {_format_tuple(axes)})",
    "Where": lambda condition, x, y: f"np.where({condition}, {x}, {y})",
}


def format_expression(node: onnx.NodeProto, operands: Sequence[str]) -> str:
    """Return the NumPy expression of `node`, given the expressions of its `operands`."""
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    try:
        return EXPRESSIONS[node.op_type](*operands, **attributes)
    except KeyError, TypeError:
        raise CompilerError(
            f"the operator {node.op_type} with {len(operands)} operands and the attributes"
            f" {attributes} has no NumPy expression"
        ) from None
