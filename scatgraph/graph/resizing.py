"""The rules of the `resize` and `crop` layers."""

from dataclasses import replace

from scatgraph.errors import SpecError
from scatgraph.graph import geometry
from scatgraph.graph.context import Context
from scatgraph.graph.groups import Group, Groups, require_single_grid
from scatgraph.sampling.grid import PLANE, Axis, Grid
from scatgraph.sampling.length import Length, is_shorter
from scatgraph.sampling.stencils import CellMean, Interpolation, Upsampling
from scatgraph.spec import Crop, Resize
from scatgraph.spec.fields import to_pair
from scatgraph.steps import ops
from scatgraph.steps.graph import sort_steps
from scatgraph.steps.types import CHANNEL


def apply_resize(layer: Resize, groups: Groups, context: Context) -> Groups:
    require_single_grid(groups)
    if layer.size == "input":
        return tuple(_upsample_to_input(group, context) for group in groups)
    return tuple(resize(group, to_pair(layer.size), context) for group in groups)


def resize(group: Group, extents: tuple[Length, ...], context: Context) -> Group:
    """Return the group as a new image of `extents`, in whose pixels later layers count."""
    group = geometry.remove_padding(group, context)
    if group.require_grid().extents == extents or CHANNEL not in group.step.type.axes:
        return _interpolate(group, extents, context)  # a map of weights has no channel
    # A constant stays exact. `standardize` and `normalize` would magnify its rounding errors.
    center = ops.Moment(context.name, (group.step,), "center", per_channel=True, is_detached=True)
    variation = replace(group, step=ops.Pointwise(context.name, (group.step, center), "subtract"))
    resized = _interpolate(variation, extents, context)
    step = ops.Pointwise(context.name, (resized.step, center), "add", is_detached=True)
    return replace(resized, step=step)


def _interpolate(group: Group, extents: tuple[Length, ...], context: Context) -> Group:
    source_extents = group.require_grid().extents
    if source_extents == extents:
        return group
    stencils = list(map(Interpolation, source_extents, extents, strict=True))
    resized = group.resample(context.name, "resize", stencils, Grid(*map(Axis, extents)))
    return replace(resized, bank_config=None)


def crop_margin(layer: Crop, group: Group, context: Context) -> Group:
    group = geometry.remove_padding(group, context)
    grid, margin = group.require_grid(), layer.margin
    if any(is_shorter(extent, 2 * margin + 1) for extent in grid.extents):
        raise SpecError(f"a margin of {margin} leaves nothing of the maps, {grid}", ("margin",))
    extents = [extent - 2 * margin for extent in grid.extents]
    return geometry.crop(group, (margin, margin), extents, context)


def get_image_extents(group: Group) -> tuple[Length, ...]:
    """Return the size of the image whose pixels the grid of `group` counts."""
    return _get_plane_extents(next(filter(_is_image, reversed(_list_first_operands(group.step)))))


def _upsample_to_input(group: Group, context: Context) -> Group:
    group = geometry.remove_padding(group, context)
    grid, extents = group.require_grid(), get_image_extents(group)
    # At a free size, the position of a grid is known only if it has the image's centre.
    is_centered = not context.is_kymatio and all(map(_preserves_center, sort_steps([group.step])))
    stencils = [
        Upsampling(axis.extent, extent, axis.stride, None if is_centered else axis.first)
        for axis, extent in zip(grid, extents, strict=True)
    ]
    upsampled = group.resample(context.name, "upsample", stencils, Grid(*map(Axis, extents)))
    input_extents = _get_plane_extents(_list_first_operands(group.step)[0])
    return _interpolate(replace(upsampled, bank_config=None), input_extents, context)


def _list_first_operands(step: ops.Step) -> list[ops.Step]:
    """Return the chain of first operands from the graph's input to `step`."""
    chain = [step]
    while chain[-1].operands:
        chain.append(chain[-1].operands[0])
    return chain[::-1]


def _get_plane_extents(step: ops.Step) -> tuple[Length, ...]:
    return tuple(step.type.axes[axis] for axis in PLANE)


def _is_image(step: ops.Step) -> bool:
    if isinstance(step, ops.Linear):
        return any("resize" in operator.descriptions for operator in step.operators)
    return isinstance(step, ops.Input)


def _preserves_center(step: ops.Step) -> bool:
    match step:
        case ops.Correlation(strides=strides, operands=(_, weights, *_)):
            return strides == (1, 1) and all(side % 2 for side in weights.type.shape[2:])
        case ops.Linear(operators=operators) | ops.Maximum(operators=operators):
            cells = (each.stencil for each in operators if isinstance(each.stencil, CellMean))
            return all(cell.is_centered or cell.sampling.stride == 1 for cell in cells)
    return True
