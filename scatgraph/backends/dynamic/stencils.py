"""Applies stencils along the second-to-last axis of an array, whose length is free."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Floats
from scatgraph.backends.dynamic.builder import GraphBuilder
from scatgraph.backends.dynamic.values import Scope
from scatgraph.errors import FreeSizeError
from scatgraph.sampling import stencils
from scatgraph.sampling.grid import Sampling
from scatgraph.sampling.length import Length, divide_up
from scatgraph.sampling.matrices import Matrix

# The number of strides whose outputs share one patch of inputs.
_BLOCK_SIZE = 8
# Farther than any stencil reaches, so that a band is built without its boundary.
_MARGIN = 1 << 24


class Band(NamedTuple):
    """One block of a stencil that repeats every `_BLOCK_SIZE` strides."""

    weights: Floats  # (0 or 1 half samples of offset, output, input)
    start: int  # of the inputs, from the sample at or before the first output


def apply_stencil(scope: Scope, values: str, stencil: stencils.Stencil) -> str:
    """Return `stencil` applied to `values`, which has three axes."""
    match stencil:
        case stencils.Composition(first, second):
            return apply_stencil(scope, apply_stencil(scope, values, first), second)
        case stencils.Mean():
            return scope.add("ReduceMean", values, axes=[1])
        case stencils.Interpolation(input_extent, output_extent):
            lengths = scope.evaluate(input_extent), scope.evaluate(output_extent)
            return interpolate_rows(scope.builder, values, 1, *lengths)
        case stencils.Upsampling(first=None):
            return _upsample(scope, values, stencil)
        case stencils.CenterCrop(input_extent, size):
            start = (input_extent - size) // 2
            return scope.add(
                "Slice", values, scope.make_vector(start), scope.make_vector(start + size), [1]
            )
        case stencils.Extension(sampling):
            if stencils.is_identity(stencil):
                return values
            indices = scope.add("Range", 0, scope.evaluate(sampling.output_extent), 1)
            positions = scope.add("Add", indices, int(sampling.first))
            return gather_extended(scope, values, 1, positions, sampling)
        case stencils.Gaussian(sampling):
            return _apply_centered(scope, values, stencil, sampling)
        case stencils.CellMean(sampling):
            centered = _get_centered_sampling(stencil)
            padding = Sampling(sampling.input_extent, "zero", 0, 1, centered.input_extent)
            ones = scope.add("Expand", 1.0, scope.make_vector(1, sampling.input_extent, 1))
            padded = (apply_stencil(scope, x, stencils.Extension(padding)) for x in (values, ones))
            return scope.add("Div", *(_apply_centered(scope, x, stencil, centered) for x in padded))
    raise FreeSizeError(f"{type(stencil).__name__} needs a fixed size")


def reduce_maximum(scope: Scope, values: str, stencil: stencils.Stencil) -> str:
    """Return the largest of the inputs that each output of the mean `stencil` reads."""
    if isinstance(stencil, stencils.CellMean):
        sampling, size, stride = stencil.sampling, stencil.size, stencil.sampling.stride
        center = locate_first_output(scope, _get_centered_sampling(stencil))
        # `Div` truncates toward zero, so the members are `size` samples too high until `cells`.
        first = scope.add("Add", center, size + 1)
        # In half samples, a cell that starts between two samples covers one more.
        members = scope.add(
            "Div", scope.add("Add", first, [*range(0, 2 * size, 2), 2 * size - 1]), 2
        )
        cells = scope.add(
            "Range", -size, scope.evaluate(sampling.output_extent * stride - size), stride
        )
        indices = scope.add("Add", scope.add("Unsqueeze", cells, [1]), members)
        indices = scope.add("Clip", indices, 0, scope.evaluate(sampling.input_extent - 1))
        return scope.add(
            "ReduceMax", scope.add("Gather", values, indices, axis=1), axes=[2], keepdims=0
        )
    return scope.add("ReduceMax", values, axes=[1])


def _upsample(scope: Scope, values: str, stencil: stencils.Upsampling) -> str:
    """Positions are integers in half pixels, so they are exact."""
    add, unit, last = scope.add, 2 * stencil.stride, scope.evaluate(stencil.input_extent - 1)
    sampling = Sampling(stencil.output_extent, "zero", 0, stencil.stride, stencil.input_extent)
    pixels = add("Range", 0, scope.evaluate(stencil.output_extent * 2), 2)
    positions = add("Sub", pixels, locate_first_output(scope, sampling))
    positions = add("Clip", positions, 0, add("Mul", last, unit))
    indices = add("Div", positions, unit)
    before = add("Gather", values, indices, axis=1)
    after = add("Gather", values, add("Min", add("Add", indices, 1), last), axis=1)
    remainders = scope.builder.cast_to_float(add("Unsqueeze", add("Mod", positions, unit), [1]))
    return add(
        "Add", before, add("Mul", add("Sub", after, before), add("Div", remainders, float(unit)))
    )


def _get_centered_sampling(stencil: stencils.CellMean) -> Sampling:
    """Return the sampling of an input, padded or cropped at its end, with the cells' centre."""
    sampling = stencil.sampling
    if stencil.is_centered:
        return sampling
    span = sampling.output_extent * sampling.stride + (stencil.size - sampling.stride)
    return replace(sampling, input_extent=span)


def _apply_centered(
    scope: Scope, values: str, stencil: stencils.SampledStencil, sampling: Sampling
) -> str:
    band = build_band(lambda each: replace(stencil, sampling=each).build_matrix(), sampling)
    return apply_band(scope, values, band, sampling, sampling.output_extent)


def build_band(
    build_matrix: Callable[[Sampling], Matrix], sampling: Sampling, rate: int = 1
) -> Band:
    """Return the first block of a matrix that has `rate` rows for each stride of `sampling`."""
    samplings = (
        Sampling(2 * _MARGIN, "zero", _MARGIN + x, sampling.stride, _BLOCK_SIZE + 1)
        for x in (0, 0.5)
    )
    blocks = [build_matrix(each)[: _BLOCK_SIZE * rate] for each in samplings]
    columns = np.concatenate([block.indices for block in blocks])
    start, stop = int(columns.min()), int(columns.max()) + 1
    return Band(np.stack([block[:, start:stop].toarray() for block in blocks]), start - _MARGIN)


def apply_band(
    scope: Scope, values: str, band: Band, sampling: Sampling, output_count: Length
) -> str:
    _, block_size, patch_size = band.weights.shape
    block_count = divide_up(output_count, block_size)
    positions = list_patches(scope, sampling, block_count, _BLOCK_SIZE, band.start, patch_size)
    patches = gather_extended(scope, values, 1, positions, sampling)
    weights = scope.add(
        "Gather", scope.builder.add_constant(band.weights), get_parity(scope, sampling)
    )
    blocks = scope.add("MatMul", weights, patches)
    merged = scope.add("Reshape", blocks, scope.make_vector(0, block_count * block_size, -1))
    return scope.add("Slice", merged, [0], scope.make_vector(output_count), [1])


def locate_first_output(scope: Scope, sampling: Sampling) -> str:
    """Return twice the position of the first output of a grid with the centre of its input."""
    span = scope.evaluate(sampling.output_extent * sampling.stride + (1 - sampling.stride))
    return scope.add("Sub", scope.evaluate(sampling.input_extent), span)


def get_parity(scope: Scope, sampling: Sampling) -> str:
    """Return 1 if the outputs lie between samples, or 0."""
    return scope.add("Mod", locate_first_output(scope, sampling), 2)


def list_patches(
    scope: Scope, sampling: Sampling, count: Length, output_step: int, start: int, size: int
) -> str:
    """Return the positions (patch, sample) of `count` patches, which lie `output_step` apart."""
    first, step = (
        scope.add("Div", locate_first_output(scope, sampling), 2),
        output_step * sampling.stride,
    )
    starts = scope.add("Range", first, scope.add("Add", first, scope.evaluate(count * step)), step)
    return scope.add("Add", scope.add("Unsqueeze", starts, [1]), range(start, start + size))


def resolve_positions(scope: Scope, positions: str, sampling: Sampling) -> str:
    """Return the index of each position. For a zero it is the length, where `extend` puts one."""
    length = scope.evaluate(sampling.input_extent)
    if sampling.boundary == "zero":
        return scope.add(
            "Where", scope.add("Less", positions, 0), length, scope.add("Min", positions, length)
        )
    if sampling.boundary != "symmetric":
        raise FreeSizeError(f"the {sampling.boundary} boundary needs a fixed size")
    wrapped = scope.add("Mod", positions, scope.evaluate(sampling.input_extent * 2))
    return scope.add(
        "Min", wrapped, scope.add("Sub", scope.evaluate(sampling.input_extent * 2 - 1), wrapped)
    )


def extend(scope: Scope, values: str, axis: int, sampling: Sampling) -> str:
    """Return `values`, which has three axes, with the zero that its boundary may need."""
    if sampling.boundary != "zero":
        return values
    return scope.add("Pad", values, [int(index == 3 + axis) for index in range(6)])


def gather_extended(
    scope: Scope, values: str, axis: int, positions: str, sampling: Sampling
) -> str:
    indices = resolve_positions(scope, positions, sampling)
    return scope.add("Gather", extend(scope, values, axis, sampling), indices, axis=axis)


def interpolate_rows(
    builder: GraphBuilder, values: str, axis: int, input_length: str, output_length: str
) -> str:
    """Apply the stencil `Interpolation` along the second-to-last `axis`.

    Positions are integers in units of 1 / (2 `output_length`) rows, so they are exact.
    """
    add, to_float = builder.add_node, builder.cast_to_float
    unit, radius = (
        add("Mul", output_length, 2),
        add("Mul", add("Max", input_length, output_length), 2),
    )
    odd_numbers = add("Unsqueeze", add("Range", 1, unit, 2), [1])
    centers = add("Sub", add("Mul", odd_numbers, input_length), output_length)
    starts = add("Div", add("Max", add("Sub", centers, radius), 0), unit)
    rows = add("Add", starts, add("Range", 0, add("Add", add("Div", radius, output_length), 2), 1))
    distances = add("Abs", to_float(add("Sub", add("Mul", rows, unit), centers)))
    weights = add(
        "Mul",
        add("Relu", add("Sub", to_float(radius), distances)),
        to_float(add("Less", rows, input_length)),
    )
    weights = add("Div", weights, add("ReduceSum", weights, [1]))
    windows = add("Gather", values, add("Min", rows, add("Sub", input_length, 1)), axis=axis)
    return add("Squeeze", add("MatMul", add("Unsqueeze", weights, [1]), windows), [axis + 1])
