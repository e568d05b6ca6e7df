"""Dispatches each primitive layer to its rule, which maps input groups to output groups."""

from dataclasses import replace
from typing import assert_never

from scatgraph import spec
from scatgraph.graph import (
    angles,
    averages,
    centering,
    conditioning,
    heads,
    learned,
    pooling,
    resizing,
    wavelets,
)
from scatgraph.graph.context import Context
from scatgraph.graph.groups import Group, Groups, Label, require_single_grid
from scatgraph.graph.statistics.covariance import apply_covariance
from scatgraph.graph.statistics.ratios import apply_ratios
from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import make_identity
from scatgraph.spec.catalogue import Primitive
from scatgraph.steps.types import CHANNEL


def apply_layer(layer: Primitive, sources: dict[str, Groups], context: Context) -> Groups:
    groups = gather_groups(sources, context, as_branches=isinstance(layer, spec.Concat))
    match layer:
        case spec.Spatial() | spec.Se2() | spec.Product():
            return wavelets.apply_wavelet_layer(layer, groups, context)
        case spec.Orbit():
            return angles.apply_orbit(layer, groups, context)
        case spec.Average():
            return averages.apply_average(layer, groups, context)
        case spec.Pool():
            return pooling.apply_pool(layer, groups, context)
        case spec.Log():
            return conditioning.apply_log(layer.epsilon, groups, context)
        case spec.Relu():
            return conditioning.apply_pointwise("relu", groups, context)
        case spec.Standardize():
            return conditioning.standardize(layer, groups, context)
        case spec.Normalize():
            return conditioning.normalize(layer, groups, context)
        case spec.Color():
            return tuple(conditioning.convert_color(layer, group, context) for group in groups)
        case spec.Resize():
            return resizing.apply_resize(layer, groups, context)
        case spec.Crop():
            return tuple(resizing.crop_margin(layer, group, context) for group in groups)
        case spec.Center():
            return tuple(centering.subtract_local_mean(layer, group, context) for group in groups)
        case spec.Conv() | spec.SeparableConv():
            return learned.apply_convolution(layer, groups, context)
        case spec.AffinePca() | spec.Nearest() | spec.Linear() | spec.Ridge() | spec.Mahalanobis():
            return heads.apply_head(layer, groups, context)
        case spec.Calibrate():
            return heads.apply_calibration(groups, context)
        case spec.Covariance():
            return apply_covariance(layer, groups, context)
        case spec.Ratios():
            return apply_ratios(groups, context)
        case spec.Concat():
            require_single_grid(groups)
            return groups
        case spec.Flatten():
            require_single_grid(groups)
            return tuple(map(_flatten, groups))
        case _:
            assert_never(layer)


def gather_groups(
    sources: dict[str, Groups], context: Context, as_branches: bool = False
) -> Groups:
    """Return the groups of all `sources`, with one channel count and with distinct labels."""
    keys = [
        (group.branch, *(scale for _, scale in group.modulus_stages))
        for source in sources.values()
        for group in source
    ]
    as_branches |= len(set(keys)) < len(keys)
    groups = tuple(
        replace(group, branch=((index, name), *group.branch)) if as_branches else group
        for index, (name, source) in enumerate(sources.items())
        for group in source
    )
    if len({group.channel_count for group in groups}) > 1:
        return tuple(_move_channels_to_paths(group, context) for group in groups)
    return groups


def _move_channels_to_paths(group: Group, context: Context) -> Group:
    """Turn the channel into the label `plane`, for layers that differ in their channel counts."""
    input_axes = {CHANNEL: group.channel_count}
    if "plane" in group.path_axes:
        input_axes["plane"] = group.path_axes["plane"]
    count = group.channel_count * input_axes.get("plane", 1)
    operator = Operator(input_axes, {CHANNEL: 1, "plane": count}, make_identity(count))
    return group.apply_operators(context.name, operator).with_labels(
        plane=Label(range(count), "plane")
    )


def _flatten(group: Group) -> Group:
    """Turn rows and columns into path axes, which needs no step."""
    if group.grid is None:
        return group
    flat = replace(group, grid=None, rotation_axes=())
    return flat.with_labels(**{axis: Label(range(flat.path_axes[axis]), axis) for axis in PLANE})
