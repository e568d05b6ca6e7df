"""The rule of the `pool` layer."""

from collections.abc import Sequence
from dataclasses import replace

from scatgraph.errors import SpecError
from scatgraph.graph import geometry
from scatgraph.graph.context import Context
from scatgraph.graph.groups import Group, Groups, require_single_grid
from scatgraph.graph.weights import make_global_mean
from scatgraph.sampling.grid import PLANE, Axis, Grid
from scatgraph.sampling.length import divide_up, is_shorter
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import CellMean
from scatgraph.spec import Pool
from scatgraph.spec.fields import to_pair
from scatgraph.steps import ops


def apply_pool(layer: Pool, groups: Groups, context: Context) -> Groups:
    if layer.size == "global":
        if layer.stride is not None:
            raise SpecError("`stride` needs a numeric `size`, but `size` is global", ("stride",))
        return tuple(pool_globally(group, layer.mode, context) for group in groups)
    require_single_grid(groups)
    cell_shape, strides = to_pair(layer.size), to_pair(layer.stride or layer.size)
    return tuple(_pool_cells(group, cell_shape, strides, layer.mode, context) for group in groups)


def pool_globally(group: Group, mode: str, context: Context) -> Group:
    if group.grid is None:
        return group
    group = geometry.remove_padding(group, context)
    cells = make_global_mean(group.require_grid(), f"global {mode}")
    return replace(_reduce_cells(group, cells, mode, context), grid=None)


def _pool_cells(
    group: Group, cell_shape: tuple[int, int], strides: tuple[int, int], mode: str, context: Context
) -> Group:
    group = geometry.remove_padding(group, context)
    source = group.require_grid()
    if any(map(is_shorter, source.extents, cell_shape, strict=True)):
        raise SpecError(
            f"cells of {cell_shape[0]}x{cell_shape[1]} exceed the maps, {source};"
            " use `size: global`",
            ("size",),
        )
    is_centered = strides == cell_shape
    axes, cells = [], []
    for name, axis, size, stride in zip(PLANE, source, cell_shape, strides, strict=True):
        target = axis.downsample(stride) if is_centered else _locate_cells(axis, size, stride)
        stencil = CellMean(axis.sample_at(target, "zero"), size, is_centered)
        axes.append(target)
        cells.append(Operator.from_stencil(name, stencil, "pool"))
    return replace(_reduce_cells(group, cells, mode, context), grid=Grid(*axes))


def _locate_cells(axis: Axis, size: int, stride: int) -> Axis:
    """Return the centres of cells that start at the first sample. The last may be partial."""
    extent = divide_up(axis.extent - max(size - stride, 0), stride)
    return Axis(extent, axis.stride * stride, axis.first + (size - 1) / 2 * axis.stride)


def average_positions(group: Group, operators: Sequence[Operator], context: Context) -> Group:
    """Apply the spatial average `operators`, weighted under `input.weight`. The grid is not set."""
    if context.weights:
        group = context.weights.average(group, operators, context.name)
    else:
        group = group.apply_operators(context.name, *operators)
    return replace(group, envelope_deviation=0)


def _reduce_cells(group: Group, cells: list[Operator], mode: str, context: Context) -> Group:
    if mode == "mean":
        return average_positions(group, cells, context)
    maxima = ops.Maximum(context.name, (group.step,), tuple(cells))
    return replace(group, step=maxima, envelope_deviation=0)
