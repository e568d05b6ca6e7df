"""The rules of the layers that average a network over resized copies of their input."""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from scatgraph.errors import SpecError
from scatgraph.graph import geometry
from scatgraph.graph.context import Context
from scatgraph.graph.groups import Group, Groups, require_single_grid
from scatgraph.graph.resizing import resize
from scatgraph.sampling.grid import Grid
from scatgraph.sampling.length import divide_rounded, is_shorter, require_fixed
from scatgraph.sampling.stencils import CenterCrop
from scatgraph.spec import Dilations, DomainSizePool
from scatgraph.steps import ops


def make_copies(
    layer: Dilations | DomainSizePool, groups: Groups, context: Context
) -> list[Groups]:
    """Return the input of each copy. At a free size, all dilations are one copy in a loop."""
    if _is_loop(layer, groups):
        inputs = (replace(x, step=ops.CopyInput(context.name, (x.step,))) for x in groups)
        return [tuple(_scale_down(group, context.name, context) for group in inputs)]
    if isinstance(layer, Dilations):
        return [
            tuple(_scale_down(group, factor, context) for group in groups)
            for factor in layer.factors
        ]
    side = layer.resize or min(layer.sizes)
    return [
        tuple(resize(_crop_center(group, size, context), (side, side), context) for group in groups)
        for size in layer.sizes
    ]


def copy_contexts(
    layer: Dilations | DomainSizePool, groups: Groups, context: Context
) -> Iterable[Context]:
    """Return the context of each of `make_copies`, whose weights are resized as `groups` are."""
    if not (weights := context.weights) or not (grid := require_single_grid(groups)):
        return itertools.repeat(context)
    steps = (weights.resample_map(each, grid) for each in (weights.weight, weights.holes))
    copies = make_copies(layer, tuple(Group(step, grid, context.name) for step in steps), context)
    return [
        replace(
            context, weights=replace(weights, weight=x.step, holes=y.step, grid=x.require_grid())
        )
        for x, y in copies
    ]


def average_copies(
    layer: Dilations | DomainSizePool, inputs: Groups, copies: list[Groups], context: Context
) -> Groups:
    shapes = [[group.step.type.axes for group in groups] for groups in copies]
    factors = layer.factors if isinstance(layer, Dilations) and _is_loop(layer, inputs) else ()
    is_free = any(not isinstance(n, int) for axes in shapes[0] for n in axes.values())
    if any(shape != shapes[0] for shape in shapes) or (is_free and len(set(factors)) > 1):
        raise SpecError(
            "the copies give maps of different sizes; end `layers` with a global average or pool",
            ("layers",),
        )
    if context.weights and any(group.grid for group in copies[0]):
        raise SpecError(
            "under `input.weight: true`, end `layers` with a global average or pool", ("layers",)
        )
    result = []
    for groups in zip(*copies, strict=True):
        steps = tuple(group.step for group in groups)
        mean = (
            ops.CopyMean(context.name, steps, factors)
            if factors
            else ops.Pointwise(context.name, steps, "mean")
        )
        result.append(replace(groups[0], step=mean))
    return tuple(result)


def _is_loop(layer: Dilations | DomainSizePool, groups: Groups) -> bool:
    grid = require_single_grid(groups)
    return isinstance(layer, Dilations) and grid is not None and not grid.is_fixed


def _scale_down(group: Group, factor: float | str, context: Context) -> Group:
    extents = tuple(divide_rounded(extent, factor) for extent in group.require_grid().extents)
    return resize(group, extents, context)


def _crop_center(group: Group, size: int, context: Context) -> Group:
    height, width = extents = group.require_grid().extents
    if any(is_shorter(extent, size) for extent in extents):
        raise SpecError(f"a region of {size} does not fit in {height}x{width}", ("sizes",))
    if group.require_grid().is_fixed:
        starts = [(require_fixed(extent) - size) // 2 for extent in extents]
        return geometry.crop(group, starts, (size, size), context)
    stencils = [CenterCrop(extent, size) for extent in extents]
    grid = Grid(*(replace(axis, extent=size) for axis in group.require_grid()))
    return replace(group.resample(context.name, "crop", stencils, grid), unpadded_grid=None)
