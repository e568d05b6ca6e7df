"""The sampling grid of each scale, under either convention."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from scatgraph.errors import SpecError
from scatgraph.graph.context import Context
from scatgraph.graph.groups import FilterBankConfig, Group
from scatgraph.sampling.grid import Axis, Boundary, Grid, Sampling
from scatgraph.sampling.length import Length, divide_up
from scatgraph.sampling.stencils import Extension


def check_scale_count(grid: Grid, config: FilterBankConfig) -> None:
    if not grid.is_fixed:
        return
    pairs = zip(grid, config.pixel_strides, strict=True)
    height, width = (math.ceil(axis.count * axis.stride / stride) for axis, stride in pairs)
    octaves, max_octaves = config.fields["scales"], min(height, width).bit_length() - 1
    if octaves > max_octaves:
        raise SpecError(
            f"{octaves} scales need sides of at least {2**octaves} pixels;"
            f" {height}x{width} allows at most {max_octaves}",
            ("scales",),
        )


def get_level(grid: Grid, config: FilterBankConfig) -> int:
    """Return log2 of the grid's stride, in the pixels of the bank."""
    pairs = zip(grid, config.pixel_strides, strict=True)
    rows, columns = (math.log2(axis.stride / stride) for axis, stride in pairs)
    if rows != columns or not rows.is_integer():
        raise SpecError("between wavelet layers, pool by the same power of two along both axes")
    return int(rows)


def downsample_grid(
    grid: Grid, level: int, octave: int, context: Context
) -> tuple[Grid, tuple[Sampling, ...]]:
    """Return the output grid of a filter of `octave`, and its positions on `grid`."""
    oversampling = context.spec.oversampling
    target_level = 0 if oversampling == "full" else max(0, octave - oversampling)
    if target_level < level:
        raise SpecError(
            f"scale {octave} is finer than the maps that it reads, at stride {2**level}, and would"
            " alias; set `oversampling: full`"
        )
    axes = [axis.downsample(2 ** (target_level - level)) for axis in grid]
    if context.is_kymatio:
        axes = [replace(target, first=axis.first) for target, axis in zip(axes, grid, strict=True)]
    pairs = zip(grid, axes, strict=True)
    return Grid(*axes), tuple(axis.sample_at(target, context.boundary) for axis, target in pairs)


def record_period(grid: Grid, level: int, octave: int, context: Context) -> None:
    """Record that the stride of `octave` must divide the sides of a periodic signal."""
    if context.spec.boundary == "periodic" and grid.is_fixed:
        height, width = (count << max(level, 0) for count in grid.shape)
        context.periods.add(context.location, (height, width), octave)


def pad_for_kymatio(group: Group, octaves: int, context: Context) -> Group:
    """Return the group, padded once for all later layers if the convention is Kymatio's."""
    grid, window = group.require_grid(), 2**octaves
    if not context.is_kymatio:
        return group
    if group.unpadded_grid:
        if group.bank_config and group.bank_config.fields["scales"] != octaves:
            raise SpecError("`convention: kymatio` pads for one number of scales", ("scales",))
        return group
    if group.bank_config:
        raise SpecError("under `convention: kymatio`, no filter can follow an `average`")
    extents = [(axis.extent // window + 2) * window for axis in grid]
    starts = [
        -((extent - axis.count) // 2) if isinstance(extent, int) else -window
        for axis, extent in zip(grid, extents, strict=True)
    ]
    return replace(
        _read_window(group, starts, extents, "reflect", "pad", context), unpadded_grid=grid
    )


def mark_as_padded(image: Group, unpadded_shape: tuple[int, int]) -> Group:
    """Return `image` as a centred image of `unpadded_shape` that has Kymatio's padding."""
    pairs = zip(image.require_grid().shape, unpadded_shape, strict=True)
    grid = Grid(*(Axis(count, first=-((count - inner) // 2)) for count, inner in pairs))
    return replace(image, grid=grid, unpadded_grid=Grid(*map(Axis, unpadded_shape)))


def pad_with_zeros(group: Group, margins: Sequence[tuple[int, int]], context: Context) -> Group:
    """Return the group with `margins` zeros before and after each axis."""
    pairs = zip(group.require_grid(), margins, strict=True)
    extents = [axis.extent + before + after for axis, (before, after) in pairs]
    return _read_window(group, [-before for before, _ in margins], extents, "zero", "pad", context)


def crop(group: Group, starts: Sequence[int], extents: Sequence[Length], context: Context) -> Group:
    cropped = _read_window(group, starts, extents, "symmetric", "crop", context)
    return replace(cropped, unpadded_grid=None)


def remove_padding(group: Group, context: Context) -> Group:
    """Return the group without the samples that lie on Kymatio's padding."""
    if group.unpadded_grid is None:
        return group
    starts: list[int] = []
    extents: list[Length] = []
    for axis, image in zip(group.require_grid(), group.unpadded_grid, strict=True):
        starts.append(math.ceil((image.first - axis.first) / axis.stride))
        if isinstance(image.extent, int):
            end = image.first + image.extent * image.stride
            extents.append(int(np.searchsorted(axis.positions, end)) - starts[-1])
        else:
            extents.append(divide_up(image.extent, axis.stride // image.stride))
    return crop(group, starts, extents, context)


def _read_window(
    group: Group,
    starts: Sequence[int],
    extents: Sequence[Length],
    boundary: Boundary,
    description: str,
    context: Context,
) -> Group:
    """Return `extents` samples from the indices `starts` of the signal, extended by `boundary`."""
    source = group.require_grid()
    axes = [
        Axis(extent, axis.stride, axis.first + start * axis.stride)
        for axis, start, extent in zip(source, starts, extents, strict=True)
    ]
    pairs = zip(source, axes, strict=True)
    stencils = [Extension(axis.sample_at(target, boundary)) for axis, target in pairs]
    return group.resample(context.name, description, stencils, Grid(*axes))
