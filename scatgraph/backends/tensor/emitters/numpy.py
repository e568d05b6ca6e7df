"""The NumPy emitter: Python source that runs in this process or as a stand-alone module."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, assert_never

import numpy as np

from scatgraph.arrays import Array
from scatgraph.backends.tensor.ir import ops
from scatgraph.backends.tensor.ir.coefficients import NUMPY
from scatgraph.backends.tensor.ir.program import Node, Program
from scatgraph.backends.tensor.ir.shapes import to_reshape_argument
from scatgraph.backends.tensor.ir.values import PARAMETER_PREFIX, ParameterValue
from scatgraph.errors import CompilerError

CONSTANTS_SUFFIX = ".constants.npz"

_OPERATOR_SYMBOLS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}

CORRELATE_SOURCE = """\
def correlate(image, weights, strides):
    patches = np.lib.stride_tricks.sliding_window_view(image, weights.shape[2:], axis=(2, 3))
    patches = patches[:, :, :: strides[0], :: strides[1]].transpose(0, 1, 4, 5, 2, 3)
    batch, *_, height, width = patches.shape
    columns = patches.reshape(batch, weights[0].size, height * width)
    product = weights.reshape(len(weights), -1) @ columns
    return product.reshape(batch, len(weights), height, width)
"""

_MODULE_TEMPLATE = '''\
"""A scattering network, compiled by scatgraph. Call `run(image)`.

Keep the {suffix} file beside this one. Besides the constants it has `metadata`: the bytes of
JSON that holds the spec and the label of each output channel.
"""

import json
from pathlib import Path

import numpy as np

{size_constants}
DTYPE = np.{dtype}


{definitions}

with np.load(Path(__file__).with_suffix("{suffix}")) as _constants:
    _forward = build(_constants)
    _metadata = json.loads(_constants["metadata"].tobytes())

# The scale of the training images, or None if the network accepts any scale.
PIXEL_SCALE = json.loads(_metadata["scatgraph.input"])["pixel_scale"]


def is_at_model_scale(image):
    """Whether one image is at the scale of the training images, or its type declares its scale."""
    minimum, maximum = PIXEL_SCALE["range"]
    white_level, bit_count = PIXEL_SCALE["white_level"], PIXEL_SCALE["significant_bits"]
    peak, is_training_type = float(image.max()), image.dtype.name in PIXEL_SCALE["dtypes"]
    if image.dtype.kind in "bu":
        if bit_count and is_training_type:
            limit = 2 * 2**bit_count
        elif bit_count or white_level is None:
            return peak == 0
        elif image.itemsize == 2:
            is_full_range = is_training_type or white_level == 65535 or peak >= 2**14
            return is_full_range or not (image % 257).any()
        else:
            return image.itemsize == 1 or not 0 < peak < 2**16
    elif white_level is None:
        if image.min() < 0 or not minimum < -maximum / 4 < 0:
            return True
        limit = 4 * maximum
    elif bit_count:
        limit = 2 * (2**bit_count - 1) / np.iinfo(PIXEL_SCALE["dtypes"][0]).max
    elif white_level > 1 and 0 < peak <= 1.25:
        return (image == np.rint(image)).all()
    else:
        limit = max(4, 2 * white_level)
    return np.count_nonzero(image > np.float64(limit)) <= 0.05 * np.count_nonzero(image)


def find_large_offsets(images):
    """Return the indices of images with a channel whose variations DTYPE would round away."""
    is_wide_type = images.itemsize >= (8 if images.dtype.kind == "f" else 4)
    if DTYPE == np.float64 or not is_wide_type:
        return []
    minima, maxima = (reduce(images, axis=(2, 3)).astype(float) for reduce in (np.min, np.max))
    spreads = maxima - minima
    return np.flatnonzero(((spreads > 0) & (np.abs(maxima) > 100 * spreads)).any(axis=1))


{weight_function}def run_chunk(divisor, images, *weights):
    """Return the outputs for `images / divisor`. Images with a large offset rerun in float64."""
    outputs = _forward(images.astype(DTYPE) / divisor, *(x.astype(DTYPE) for x in weights))
    if len(indices := find_large_offsets(images)):
        images, *weights = (x[indices].astype(np.float64) for x in (images, *weights))
        for name, output in _forward(images / divisor, *weights).items():
            outputs[name][indices] = output
    return outputs


def run({parameters}):
    """Run on `image` (N, C, H, W). An unsigned type's maximum maps to the model's white level."""
    image = np.asanyarray(image)
    if SHAPE[0] == 1 and image.ndim in (2, 3):
        image = image.reshape(len(image) if image.ndim == 3 else 1, 1, *image.shape[-2:])
{shape_check}
{input_conversion}
    divisor = np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1
    if PIXEL_SCALE:
        for index, pixels in enumerate(image):
            if not is_at_model_scale(pixels):
                raise ValueError(
                    f"image {{index}} is {{pixels.dtype}} in {{pixels.min()}}..{{pixels.max()}},"
                    f" but the model was fitted on {{PIXEL_SCALE}}; rescale the image to that"
                )
        if image.dtype.kind in "bu":
            divisor /= PIXEL_SCALE["white_level"] or 1
    starts = range(0, max(len(image), 1), {chunk_size})
    rows = [slice(start, start + {chunk_size}) for start in starts]
    chunks = [run_chunk(float(divisor), *(x[each] for x in inputs)) for each in rows]
    outputs = {{name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}}
    return {result}
'''

_WEIGHT_FUNCTION = '''\
def separate_weight(image, weight):
    """Return `image` without its values in holes, and the weight, which is 0 at missing pixels."""
    weight = np.ma.filled(np.ones(image.shape[2:]) if weight is None else weight, 0).astype(float)
    shape = len(image), 1, *image.shape[2:]
    if weight.shape not in (shape, (1, *shape[1:]), shape[1:], shape[2:], shape[:1] + shape[2:]):
        raise ValueError(f"expected a weight of {shape} or {shape[2:]}, not {weight.shape}")
    if not (np.isfinite(weight) & (weight >= 0)).all():
        raise ValueError("the weight must be finite and not negative")
    is_missing = (np.ma.getmaskarray(image) | np.isnan(np.asarray(image))).any(1, keepdims=True)
    weight = np.where(is_missing, 0, weight.reshape(-1, *shape[1:]))
    if not (peaks := weight.max(axis=(1, 2, 3), keepdims=True)).all():
        raise ValueError(f"image {peaks.argmin()} has no valid pixel of positive weight")
    masked = np.ma.MaskedArray(np.asarray(image), np.broadcast_to(weight == 0, image.shape))
    minima = masked.min(axis=(2, 3), keepdims=True).filled(0)
    return np.where(weight == 0, minima, masked.data), weight / peaks


'''

_WEIGHTED_CONVERSION = "    image, _ = inputs = separate_weight(image, weight)"
_PLAIN_CONVERSION = """\
    if np.ma.is_masked(image):
        raise ValueError("the image has masked values, and the network takes no weight")
    inputs = (image := np.asarray(image),)"""

_FIXED_SIZE_CONSTANTS = """\
SHAPE = {shape}  # channels, height, width
CHUNK = {chunk_size}  # images at a time"""

_FIXED_SHAPE_CHECK = """\
    if image.shape[1:] != SHAPE or image.dtype.kind not in "buif":
        raise ValueError(f"expected real images of {SHAPE}, not {image.dtype} {image.shape}")"""

_FREE_SIZE_CONSTANTS = """\
SHAPE = ({shape[0]}, None, None)  # channels, height, width
MIN_SIZE, MAX_SIZE = {limits[0]}, {limits[1]}  # height, width
CHUNK_SAMPLES = {chunk_samples}  # samples at a time, or one image if that has more"""

_FREE_SHAPE_CHECK = """\
    if image.ndim != 4 or image.shape[1] != SHAPE[0] or image.dtype.kind not in "buif":
        raise ValueError(
            f"expected real images of (N, {SHAPE[0]}, H, W), not {image.dtype} {image.shape}"
        )
    size = image.shape[2:]
    if np.less(size, MIN_SIZE).any() or np.greater(size, MAX_SIZE).any():
        raise ValueError(
            "the image size must be from {}x{} to {}x{}, not {}x{}".format(
                *MIN_SIZE, *MAX_SIZE, *size
            )
        )
    chunk_size = max(1, CHUNK_SAMPLES // (SHAPE[0] * size[0] * size[1]))"""


@dataclass(frozen=True)
class NumpyCode:
    """`definitions` defines `build(constants)`, which returns the function of one chunk."""

    definitions: str
    constants: dict[str, Array]
    dtype: str
    # The smallest and the largest image, if the code takes more than one size.
    size_limits: tuple[tuple[int, int], tuple[int, int]] | None = None

    def compile_function(self) -> Callable[..., dict[str, Array]]:
        namespace: dict[str, Any] = {"np": np}
        exec(compile(self.definitions, "<scatgraph>", "exec"), namespace)
        forward: Callable[..., dict[str, Array]] = namespace["build"](self.constants)
        return forward

    def format_module(
        self,
        shape: tuple[int, ...],
        chunk_size: int,
        only_output: str | None,
        has_weight: bool = False,
    ) -> str:
        """Return the module's source. With `size_limits`, `shape` gives only the channel count."""
        if self.size_limits:
            size_constants = _FREE_SIZE_CONSTANTS.format(
                shape=shape, limits=self.size_limits, chunk_samples=NUMPY.chunk_samples
            )
            shape_check, chunk_variable = _FREE_SHAPE_CHECK, "chunk_size"
        else:
            size_constants = _FIXED_SIZE_CONSTANTS.format(shape=shape, chunk_size=chunk_size)
            shape_check, chunk_variable = _FIXED_SHAPE_CHECK, "CHUNK"
        return _MODULE_TEMPLATE.format(
            suffix=CONSTANTS_SUFFIX,
            size_constants=size_constants,
            shape_check=shape_check,
            weight_function=_WEIGHT_FUNCTION if has_weight else "",
            parameters="image, weight=None" if has_weight else "image",
            input_conversion=_WEIGHTED_CONVERSION if has_weight else _PLAIN_CONVERSION,
            chunk_size=chunk_variable,
            dtype=self.dtype,
            definitions=self.definitions,
            result="outputs" if only_output is None else f"outputs[{only_output!r}]",
        )


def to_numpy(program: Program) -> NumpyCode:
    names = {value: name for name, value in program.inputs.items()}
    constants: dict[str, Array] = {}
    setup: list[str] = []
    body: list[str] = []
    for current in program.computed_nodes:
        name = names[current] = f"c{len(setup)}" if current.is_constant else f"x{len(names)}"
        if isinstance(current.op, ops.Constant):
            value = current.op.value
            key = PARAMETER_PREFIX + value.name if isinstance(value, ParameterValue) else name
            constants[key] = program.materialize_constant(current.op)
            setup.append(f"{name} = constants[{key!r}]")
            continue
        operands = [names[operand] for operand in current.operands]
        line = f"{name} = {_format_expression(current, operands)}"
        if current.is_constant:
            setup.append(line)
            continue
        body.append(f"{line}  # {list(current.shape)}")
        if freed := program.freed_after[current]:
            body.append(f"del {', '.join(names[value] for value in freed)}")
    outputs = {name: names[output] for name, output in program.outputs.items()}
    source = format_build_function(setup, program.inputs, body, outputs)
    if any(isinstance(current.op, ops.Conv) for current in program.nodes):
        source = f"{CORRELATE_SOURCE}\n\n{source}"
    return NumpyCode(source, constants, program.dtype)


def format_build_function(
    setup: Iterable[str], inputs: Iterable[str], body: Iterable[str], outputs: Mapping[str, str]
) -> str:
    """Return the source of `build`: it runs `setup`, and returns the function that runs `body`."""
    results = ", ".join(f"{name!r}: {variable}" for name, variable in outputs.items())
    lines = [
        "def build(constants):",
        *(f"    {line}" for line in setup),
        "",
        f"    def forward({', '.join(inputs)}):",
        *(f"        {line}" for line in [*body, f"return {{{results}}}"]),
        "",
        "    return forward\n",
    ]
    return "\n".join(lines)


def _format_expression(current: Node, operands: list[str]) -> str:
    first = operands[0]
    match op := current.op:
        case ops.Reshape(shape):
            return f"{first}.reshape({to_reshape_argument(shape)})"
        case ops.Transpose(order):
            return f"np.ascontiguousarray({first}.transpose({order}))"
        case ops.Slice(axis, start, stop):
            return f"{first}[{':, ' * axis}{start}:{stop}]"
        case ops.Gather(axis):
            return f"np.take({first}, {operands[1]}, axis={axis})"
        case ops.Concat(axis):
            return f"np.concatenate([{', '.join(operands)}], axis={axis})"
        case ops.MatMul():
            return " @ ".join(operands)
        case ops.Conv(strides):
            return f"correlate({first}, {operands[1]}, {strides})"
        case ops.Unary("relu"):
            return f"np.maximum({first}, 0)"
        case ops.Unary(function):
            return f"np.{function}({first})"
        case ops.Binary("or_else"):
            return f"np.where({first} == 0, {operands[1]}, {first})"
        case ops.Binary("select"):
            return f"np.where({operands[1]} > 0, {first}, 0)"
        case ops.Binary(function):
            return f" {_OPERATOR_SYMBOLS[function]} ".join(operands)
        case ops.Max(axis):
            return f"np.max({first}, axis={axis})"
        case ops.Input() | ops.Constant():
            raise CompilerError(f"{op} has no NumPy expression")
        case _:
            assert_never(op)
