"""The rules of the layers that preprocess images or condition features."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from scatgraph.errors import SpecError
from scatgraph.graph.context import Context
from scatgraph.graph.groups import Group, Groups, require_single_grid
from scatgraph.graph.paths import compute_path_order, sort_path_axes
from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.length import multiply_lengths
from scatgraph.sampling.operator import Operator
from scatgraph.spec import Color, Normalize, Standardize
from scatgraph.steps import ops
from scatgraph.steps.types import CHANNEL

LUMA = np.array([0.299, 0.587, 0.114])
_YUV = np.array([LUMA, ([0, 0, 1] - LUMA) * 0.436 / 0.886, ([1, 0, 0] - LUMA) * 0.615 / 0.701])


def convert_color(layer: Color, group: Group, context: Context) -> Group:
    if (group.channel_count, layer.to) == (1, "grey"):
        return group
    if group.channel_count != 3:
        raise SpecError(
            f"it needs the 3 channels of RGB, not {group.channel_count}; see `input.channels`"
        )
    matrix = sparse.csr_array(_YUV[: 1 if layer.to == "grey" else 3])
    return group.apply_operators(context.name, Operator.from_matrix(CHANNEL, matrix, layer.to))


def apply_log(epsilon: float, groups: Groups, context: Context) -> Groups:
    floor = _make_moment("magnitude", groups, context, epsilon)
    return apply_pointwise("log", groups, context, floor)


def standardize(layer: Standardize, groups: Groups, context: Context) -> Groups:
    if layer.per == "feature":
        groups = _apply_fitted("subtract", "mean", groups, context, per_position=True)
        return _apply_fitted("divide", "deviation", groups, context, per_position=True)
    # Subtracting one of its values first makes a constant image exactly zero.
    for kind in ("first", "mean"):
        groups = apply_pointwise("subtract", groups, context, _make_moment(kind, groups, context))
    deviation = _make_moment("root mean square", groups, context)
    return apply_pointwise("divide", groups, context, deviation)


def normalize(layer: Normalize, groups: Groups, context: Context) -> Groups:
    match layer.by:
        case "sqrt":
            return apply_pointwise("signed root", groups, context)
        case "l1":
            norm = _make_moment("magnitude", groups, context, count_exponent=1)
            return apply_pointwise("divide", groups, context, norm)
        case "l2":
            norm = _make_moment("root mean square", groups, context, count_exponent=0.5)
            return apply_pointwise("divide", groups, context, norm)
        case "path_norm":
            return _apply_fitted("divide", "norm", groups, context, per_position=False)
        case "parent":
            require_single_grid(groups)
            floor = _make_moment("magnitude", groups, context, layer.epsilon)
            return tuple(_divide_by_parent(group, groups, floor, context) for group in groups)


def apply_pointwise(
    function: ops.PointwiseFunction, groups: Groups, context: Context, *operands: ops.Step
) -> Groups:
    """Apply `function` to each group, with further `operands` that all groups share."""
    return tuple(
        replace(group, step=ops.Pointwise(context.name, (group.step, *operands), function))
        for group in groups
    )


def _make_moment(
    kind: ops.MomentKind,
    groups: Groups,
    context: Context,
    factor: float = 1,
    count_exponent: float = 0,
) -> ops.Step:
    return ops.Moment(
        context.name,
        tuple(_weight_moment_operand(kind, group, context) for group in groups),
        kind,
        factor,
        count_exponent=count_exponent,
    )


def _weight_moment_operand(kind: ops.MomentKind, group: Group, context: Context) -> ops.Step:
    """Return the step whose plain moment of `kind` is the weighted moment of `group`."""
    if not context.weights or group.grid is None or kind == "first":
        return group.step
    weight = context.weights.get_relative_weight(group.grid, group.envelope_deviation)
    if kind == "root mean square":
        weight = ops.Pointwise(context.name, (weight,), "signed root")
    return ops.Pointwise(context.name, (group.step, weight), "multiply", is_detached=True)


def _divide_by_parent(group: Group, groups: Groups, floor: ops.Step, context: Context) -> Group:
    """Order 0 may have either sign, so order 1 is not divided."""
    if len(group.modulus_stages) < 2:
        return group
    key = group.modulus_stages[:-1], group.branch
    parent = next((other for other in groups if (other.modulus_stages, other.branch) == key), None)
    if parent is None:
        raise SpecError(
            f"the paths of {group.origin!r} lack their parents; keep the lower order too"
        )
    if not parent.path_axes.items() <= group.path_axes.items():
        raise SpecError("paths and their parents have different angles; `average` them first")
    return apply_pointwise("ratio", (group,), context, parent.step, floor)[0]


def _apply_fitted(
    function: ops.PointwiseFunction, key: str, groups: Groups, context: Context, per_position: bool
) -> Groups:
    """Combine each group with its slice of a parameter that is laid out like the layer's output."""
    grid = require_single_grid(groups)
    plane = dict(zip(PLANE, grid.extents, strict=True)) if grid and per_position else {}
    axes_by_group = [{axis: g.step.type.axes[axis] for axis in sort_path_axes(g)} for g in groups]
    path_count = sum(multiply_lengths(axes.values()) for axes in axes_by_group)
    channel_count = groups[0].channel_count
    parameter = context.make_parameter(key, None, channel=channel_count, path=path_count, **plane)
    stops = np.cumsum([group.path_count for group in groups])
    indices_by_group = np.split(np.argsort(compute_path_order(groups)), stops[:-1])
    result: list[Group] = []
    for group, indices, axes in zip(groups, indices_by_group, axes_by_group, strict=True):
        values = ops.SelectPaths(context.name, (parameter,), indices, axes)
        result += apply_pointwise(function, (group,), context, values)
    return tuple(result)
