"""Elementwise functions and sums of planar values. A unit is a contiguous run of elements."""

from collections.abc import Callable

from scatgraph.backends.native.codegen.builder import Builder
from scatgraph.backends.native.codegen.elementary import emit_log
from scatgraph.backends.native.codegen.kernel_builder import KernelBuilder
from scatgraph.backends.native.codegen.values import (
    Complex,
    FloatPointer,
    Index,
    IndexPointer,
    Vector,
)
from scatgraph.backends.native.kernels.spectral import emit_modulus_adjoint
from scatgraph.steps.ops import CENTER_MARGIN

MAX_OPERAND_COUNT = 3


def _emit_abs(builder: Builder, value: Vector) -> Vector:
    return builder.call_intrinsic("fabs", value)


def _emit_signed_root(builder: Builder, value: Vector) -> Vector:
    root = builder.call_intrinsic("sqrt", _emit_abs(builder, value))
    return value.select("olt", 0, -root, root)


def _emit_center(builder: Builder, first: Vector, mean: Vector) -> Vector:
    margin = _emit_abs(builder, mean) * CENTER_MARGIN
    bounded = (first - mean - margin).select("ogt", 0, mean + margin, first)
    return (mean - first - margin).select("ogt", 0, mean - margin, bounded)


_FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "copy": lambda _, x: x,
    "add": lambda _, x, y: x + y,
    "subtract": lambda _, x, y: x - y,
    "multiply": lambda _, x, y: x * y,
    "multiply add": lambda _, x, factor, y: x * factor + y,
    "divide": lambda _, x, y: x / y,
    "select": lambda _, x, weight: weight.select("ogt", 0, x, x.make_constant(0)),
    "center": _emit_center,
    "relu": lambda _, x: x.replace_where("olt", 0, 0),
    "signed root": _emit_signed_root,
    "log": lambda builder, x, floor: emit_log(builder, _emit_abs(builder, x) + floor),
    "ratio": lambda builder, x, parent, floor: x / (_emit_abs(builder, parent) + floor),
    "modulus": lambda builder, real, imag: builder.compute_modulus(Complex(real, imag)),
    "modulus adjoint": lambda builder, part, other, cotangent: (
        emit_modulus_adjoint(builder, Complex(part, other), cotangent).real
    ),
    "squared quotient": lambda _, x, y: (x / y) * (x / y),
    "nonzero multiple": lambda _, x, factor: x.replace_where("oeq", 0, 1) * factor,
}


def map_elements(
    builder: KernelBuilder,
    target: FloatPointer,
    first: FloatPointer,
    second: FloatPointer,
    third: FloatPointer,
    image_strides: IndexPointer,
    unit_offsets: IndexPointer,
    unit_count: Index,
    length: Index,
    *,
    function: str,
    is_scalar: tuple[bool, ...],
    width: int,
) -> None:
    """Apply `function` to runs of `length` elements, `width` at a time.

    `image_strides`, and each unit's row of `unit_offsets`, have an entry for the target and one
    for each operand. An operand that `is_scalar` has one element for the whole run.
    """
    values = [target, first, second, third][: len(is_scalar) + 1]
    with builder.loop(builder.count_active_lanes(unit_count)) as lane:
        image, unit = builder.locate_unit(lane, unit_count)
        outputs, *inputs = (
            value
            + image * builder.load_index(image_strides + index)
            + builder.load_index(unit_offsets + unit * len(values) + index)
            for index, value in enumerate(values)
        )
        with builder.parallel_loop_over_runs(length, width) as start:
            operands = [
                builder.load_broadcast(pointer, width)
                if scalar
                else builder.load(pointer + start, width)
                for pointer, scalar in zip(inputs, is_scalar, strict=True)
            ]
            builder.store(outputs + start, _FUNCTIONS[function](builder, *operands))


def sum_elements(
    builder: KernelBuilder,
    source: FloatPointer,
    image_stride: Index,
    runs: IndexPointer,
    unit_count: Index,
    weight: FloatPointer,
    target: FloatPointer,
    target_image_stride: Index,
    partial_sums: FloatPointer,
    *,
    is_absolute: bool,
) -> None:
    """Sum each run, times `weight`. `runs` holds a unit's offset, length and target offset."""
    width, partial_count = builder.machine.run_widths[0], builder.machine.partial_sum_count
    with builder.loop(builder.count_active_lanes(unit_count)) as lane:
        image, unit = builder.locate_unit(lane, unit_count)
        offset, length, target_offset = (
            builder.load_index(runs + unit * 3 + field) for field in range(3)
        )
        inputs = source + image * image_stride + offset

        def add_elements(index: Index, sums: list[Vector]) -> list[Vector]:
            value = builder.load(inputs + index, sums[0].width)
            term = _emit_abs(builder, value) if is_absolute else value
            return [sums[0] + term * builder.load_broadcast(weight, value.width)]

        vector_length = length // width * width
        with builder.parallel_loop(partial_count) as (part,):
            zero = builder.make_constant(0, width)
            (sums,) = builder.accumulate(
                vector_length, [zero], add_elements, part * width, partial_count * width
            )
            builder.store(partial_sums + part, builder.sum_lanes(sums))
        with builder.parallel_loop(1):
            first, *others = (builder.load(partial_sums + k, 1) for k in range(partial_count))
            (total,) = builder.accumulate(length, [sum(others, first)], add_elements, vector_length)
            builder.store(target + image * target_image_stride + target_offset, total)
