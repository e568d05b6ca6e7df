"""The rules that act along the angle: orbits, angular wavelets and angular averages."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import sparse

from scatgraph.arrays import Complexes, Floats
from scatgraph.errors import SpecError
from scatgraph.filters.angular import AngularBank, GroupFilter, build_circulants, split_complex
from scatgraph.graph.context import Context
from scatgraph.graph.groups import Group, Groups, Label
from scatgraph.graph.limits import check_path_count
from scatgraph.sampling import matrices
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import ExplicitMatrix, Mean
from scatgraph.spec import Orbit, Product, Se2
from scatgraph.steps import ops
from scatgraph.steps.types import COMPLEX, PACKED

# The first wavelet's orientation is the position along a rotation orbit.
ORBIT = "theta1"


def make_angle_labels(axis: str, degrees: Floats, is_relative: bool = False) -> dict[str, Label]:
    name = axis.replace("theta", "relative_angle" if is_relative else "angle")
    return {axis: Label(range(len(degrees)), axis), name: Label(degrees.tolist(), axis)}


def align_with_orbit(group: Group, context: Context) -> Group:
    """Count later orientations from the first, so that a rotation shifts only the first."""
    later_axes = group.rotation_axes[1:]
    if not later_axes:
        return group
    if any(name.startswith("spin") for name in group.labels):
        raise SpecError("paths of `product` do not follow orbits; only `angle: true` or `all` can")
    sizes = {axis: group.path_axes[axis] for axis in group.rotation_axes}
    if len({_count_orientations(group, axis) for axis in sizes}) > 1:
        raise SpecError("the layers of a path must share one number of `orientations` for this")
    first, *relative = np.indices(list(sizes.values()))
    absolute = [first, *(first + angle for angle in relative)]
    indices = np.ravel_multi_index(absolute, list(sizes.values()), mode="wrap")
    shear = ExplicitMatrix(matrices.build_selection(indices, indices.size))
    result = group.apply_operators(
        context.name, Operator(sizes, sizes, shear, ("relative angles",))
    )
    for axis in later_axes:
        result = _mark_as_relative(result, axis)
    return result


def average_angles(group: Group, angle: bool | int | Literal["all"], context: Context) -> Group:
    _check_convention(context)
    if angle == "all" or angle is True:
        group = _average_spins(group, context)
    if angle == "all":
        axes = [axis for axis in group.path_axes if axis.startswith("theta")]
        return group.apply_operators(context.name, *(_make_mean(group, axis) for axis in axes))
    if ORBIT not in group.rotation_axes:
        return group
    group = align_with_orbit(group, context)
    if angle is True:
        return group.apply_operators(context.name, _make_mean(group, ORBIT))
    window = build_circulants(AngularBank(group.path_axes[ORBIT], angle).window).real
    smoothing = Operator.from_matrix(
        ORBIT, sparse.csr_array(np.maximum(window, 0)), "angular window"
    )
    return group.apply_operators(context.name, smoothing)


def apply_orbit(layer: Orbit, groups: Groups, context: Context) -> Groups:
    _check_convention(context)
    # Order 0 has no angle, and so no orbit.
    oriented = [group for group in groups if ORBIT in group.rotation_axes] or groups
    result = []
    for source in oriented:
        bank = make_angular_bank(layer, source, 0)
        check_path_count(sum(group.path_count for group in oriented) * bank.scales, len(oriented))
        order = 1 + sum(name.startswith("orbit_k") for name in source.labels)
        wavelets = build_circulants(bank.wavelets)
        group = _take_moduli(
            align_with_orbit(source, context), wavelets, f"orbit_k{order}", context
        )
        stages = (*group.modulus_stages, (context.name, None))
        result.append(replace(group, origin=context.name, modulus_stages=stages, angular_bank=bank))
    return tuple(result)


def make_angular_bank(layer: Se2 | Product | Orbit, group: Group, orientations: int) -> AngularBank:
    """Return the layer's filters: on the whole circle for `se2`, else on the group's angles."""
    if ORBIT not in group.rotation_axes:
        raise SpecError(f"`{layer.op}` needs an angle to filter along; put it after `spatial`")
    angle_count = group.path_axes[ORBIT]
    if isinstance(layer, Se2):
        if _count_orientations(group, ORBIT) != orientations:
            raise SpecError("`se2` keeps the orientations of what it reads", ("orientations",))
        angle_count = 2 * orientations
    max_scales = AngularBank.get_max_scales(angle_count)
    scales = layer.angular_scales or max_scales - 1
    if scales < 1:
        raise SpecError(f"`{layer.op}` needs more orientations: it has {angle_count} angles, not 4")
    if scales > max_scales:
        raise SpecError(f"{angle_count} angles allow at most {max_scales}", ("angular_scales",))
    return AngularBank(angle_count, scales)


def take_joint_moduli(
    layer: Se2 | Product, responses: Group, bank: AngularBank, context: Context
) -> Group:
    """Filter complex spatial `responses` along the angle, and take the modulus."""
    _check_convention(context)
    orientation_axis, scale_axis = f"theta{responses.order}", f"k{responses.order}"
    group_filter = GroupFilter(bank, responses.path_axes[ORBIT], rotates=isinstance(layer, Se2))
    context.usage.add_filter(group_filter, math.prod(group_filter.shape))
    filtered = ops.AngularConvolution(
        context.name, (responses.step,), group_filter, ORBIT, orientation_axis
    )
    moduli = replace(responses, step=ops.Modulus(context.name, (filtered,)), angular_bank=bank)

    filter_count = group_filter.filter_count
    labels = {scale_axis: Label(range(filter_count), scale_axis)}
    if isinstance(layer, Se2):
        moduli = _with_whole_circle_labels(_mark_as_relative(moduli, orientation_axis), bank)
    else:
        labels = {
            scale_axis: Label([index // 2 for index in range(filter_count)], scale_axis),
            f"spin{moduli.order}": Label([1, -1] * bank.scales + [0], scale_axis),
        }
    # Where the window's modulus repeats after a half turn, only one half was computed.
    indices, packed_count = np.arange(filter_count * bank.angle_count), group_filter.output_count
    indices[packed_count:] -= len(indices) - packed_count
    unpack = Operator(
        {PACKED: packed_count},
        {scale_axis: filter_count, ORBIT: bank.angle_count},
        ExplicitMatrix(matrices.build_selection(indices, packed_count)),
    )
    return moduli.with_labels(**labels).apply_operators(context.name, unpack)


def take_window_moduli(smoothed: Group, bank: AngularBank, context: Context) -> Group:
    """Apply only the angular wavelets, to maps that the spatial window has `smoothed`."""
    _check_convention(context)
    shape = bank.scales, bank.angle_count, -1, smoothed.path_axes[ORBIT]
    periodized = build_circulants(bank.wavelets).reshape(shape).sum(axis=2)
    moduli = _take_moduli(smoothed, periodized, f"k{smoothed.order}", context)
    return _with_whole_circle_labels(moduli, bank)


def _take_moduli(group: Group, filters: Complexes, scale_axis: str, context: Context) -> Group:
    """Return the moduli of real maps after `filters`: (scale, output angle, input angle)."""
    scale_count, output_count, input_count = filters.shape
    operator = Operator(
        {ORBIT: input_count},
        {COMPLEX: 2, scale_axis: scale_count, ORBIT: output_count},
        ExplicitMatrix(sparse.csr_array(split_complex(filters).reshape(-1, input_count))),
        ("angular wavelets",),
    )
    group = group.apply_operators(context.name, operator)
    group = replace(group, step=ops.Modulus(context.name, (group.step,)))
    return group.with_labels(**{scale_axis: Label(range(scale_count), scale_axis)})


def _average_spins(group: Group, context: Context) -> Group:
    """Average the two spins of each `product` filter, which a half turn of the image swaps."""
    for name, label in list(group.labels.items()):
        if name.startswith("spin") and label.axis:
            count = len(label.values)
            pairs = np.minimum(np.arange(count + 1).reshape(-1, 2), count - 1)
            matrix = matrices.build_weighted_sum(pairs, 0.5, count)
            labels = {key: value for key, value in group.labels.items() if key != name}
            labels[label.axis] = Label(range(len(pairs)), label.axis)
            mean = Operator.from_matrix(label.axis, matrix, "angular mean")
            group = replace(group, labels=labels).apply_operators(context.name, mean)
    return group


def _make_mean(group: Group, axis: str) -> Operator:
    count = group.path_axes[axis]
    return Operator({axis: count}, {}, Mean(count), ("angular mean",))


def _mark_as_relative(group: Group, axis: str) -> Group:
    absolute = axis.replace("theta", "angle")
    labels = {name: label for name, label in group.labels.items() if name != absolute}
    labels |= make_angle_labels(axis, np.array(group.labels[absolute].values), is_relative=True)
    rotation_axes = tuple(other for other in group.rotation_axes if other != axis)
    return replace(group, labels=labels, rotation_axes=rotation_axes)


def _with_whole_circle_labels(group: Group, bank: AngularBank) -> Group:
    degrees = np.arange(bank.angle_count) * 360 / bank.angle_count
    return group.with_labels(**make_angle_labels(ORBIT, degrees))


def _count_orientations(group: Group, axis: str) -> int:
    """Return the number of angles in a half turn along the rotation axis `axis`."""
    degrees = group.labels[axis.replace("theta", "angle")].values
    return sum(angle < 180 and not math.isclose(angle, 180) for angle in degrees)


def _check_convention(context: Context) -> None:
    if context.is_kymatio:
        raise SpecError("`convention: kymatio` has nothing along the angle; remove the convention")
