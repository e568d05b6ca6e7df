"""Schedules inner products: partial sums over ranges of rows, and then their total."""

import math
from dataclasses import replace

import numpy as np

from scatgraph.arrays import Integers
from scatgraph.backends.native.kernels.products import (
    BLOCK_PLANE_COUNT,
    combine_planes,
    sum_products,
)
from scatgraph.backends.native.schedule.context import ScheduleContext
from scatgraph.backends.native.schedule.linear import PaddedRows, schedule_plane_sums
from scatgraph.backends.native.schedule.planar import PlanarValue, allocate_intermediate
from scatgraph.steps import ops
from scatgraph.steps.types import COMPLEX, PAIR

# A unit's rows have about this many points, so that all its planes stay in the cache.
_UNIT_POINTS = 2048
_CYCLES_PER_BLOCK = 6


def schedule_inner_products(
    context: ScheduleContext, step: ops.InnerProducts, *operands: PlanarValue
) -> PlanarValue:
    # The kernel's right operand is complex, so a real one goes on the left.
    indices = [0, 1] if (is_left_complex := COMPLEX in operands[1].axes) else [1, 0]
    (left, right), pairs = (operands[index] for index in indices), step.pairs[indices]
    shared_sizes = {axis: left.sizes[axis] for axis in step.shared_axes}
    shared_count, (row_count, column_count) = math.prod(shared_sizes.values()), left.plane_shape
    left_offsets = _arrange_operand(step, indices[0], left)
    right_offsets = _arrange_operand(step, indices[1], right)
    left_planes, right_planes = (x[0] - x[0, 0, 0] for x in (left_offsets, right_offsets))
    members, slots = _group_pairs(pairs, BLOCK_PLANE_COUNT // left_planes.shape[1])
    left_members, right_members = pairs[:, members]
    blocks = [
        right_planes[right_members[:, 0]],
        left_planes[left_members].reshape(len(members), -1),
    ]

    units = _list_units(left.plane_shape, left_offsets[:, 0, 0], right_offsets[:, 0, 0])
    range_count = units.shape[1]
    operations = len(members) * row_count * column_count / range_count
    task_count = context.machine.partial_sum_count
    stage = context.add_stage(
        "inner products",
        shared_count * range_count,
        operations * _CYCLES_PER_BLOCK,
        operations * 2 * BLOCK_PLANE_COUNT,
        len(members) * task_count,
    )
    sum_count = 2 * members.size
    partial_sums = PlanarValue.make_contiguous(
        allocate_intermediate(stage.unit_count * task_count * sum_count),
        {"shared": shared_count, "partial": range_count * task_count},
        (1, sum_count),
    )
    row_weights, column_weights = step.weights
    is_weighted = bool(np.ptp(row_weights) or np.ptp(column_weights))
    stage.add_call(
        sum_products,
        left=left.source,
        left_image_stride=left.image_stride,
        left_pitch=left.pitch,
        right=right.source,
        right_image_stride=right.image_stride,
        right_pitch=right.pitch,
        units=units,
        unit_count=stage.unit_count,
        blocks=np.hstack(blocks),
        block_count=len(members),
        row_weights=row_weights,
        column_weights=column_weights,
        column_count=column_count,
        target=partial_sums.source,
        is_left_complex=is_left_complex,
        is_weighted=is_weighted,
        width=context.choose_run_width(min(column_count, context.lane_count)),
    )
    weight = 1 if is_weighted else row_weights[0] * column_weights[0]
    terms = PaddedRows(partial_sums.offsets, np.full(partial_sums.offsets.shape, float(weight)))
    totals = schedule_plane_sums(context, partial_sums, shared_sizes, terms)
    offsets = totals.offsets[..., None, None] + 2 * slots[:, None] + np.arange(2)
    return replace(
        totals, axes=(*shared_sizes, PAIR, COMPLEX), offsets=offsets, plane_shape=(1, 1), pitch=1
    )


def schedule_inner_products_adjoint(
    context: ScheduleContext,
    step: ops.InnerProducts,
    index: int,
    other: PlanarValue,
    cotangent: PlanarValue,
) -> PlanarValue:
    """Return the cotangent of the operand `index`, given the `other` operand."""
    result = PlanarValue.from_type(step.operands[index].type)
    targets, sources = (
        _arrange_operand(step, index, result),
        _arrange_operand(step, 1 - index, other),
    )
    factors = cotangent.arrange([*step.shared_axes, PAIR, COMPLEX]).offsets.reshape(
        len(targets), -1, 2
    )
    # Each pair has a term for each part of the target and each part of the source.
    pair, part, other_part = np.indices(
        (step.pairs.shape[1], targets.shape[2], sources.shape[2])
    ).reshape(3, -1)
    planes = step.pairs[index, pair] * targets.shape[2] + part
    order, plane_count = np.argsort(planes, kind="stable"), targets[0].size
    offsets = [
        sources[0, step.pairs[1 - index, pair], other_part] - sources[0, 0, 0],
        factors[0, pair, part ^ other_part] - factors[0, 0, 0],
    ]
    # Only real * imaginary, with the imaginary part in the conjugated operand, is subtracted.
    is_negative = (part != other_part) & (part == index)

    units = _list_units(other.plane_shape, sources[:, 0, 0], factors[:, 0, 0], targets[:, 0, 0])
    operations = len(pair) * other.plane_size / units.shape[1]
    stage = context.add_stage(
        "adjoint of inner products", units[..., 0].size, operations, operations, _UNIT_POINTS
    )
    row_weights, column_weights = step.weights
    stage.add_call(
        combine_planes,
        source=other.source,
        source_image_stride=other.image_stride,
        source_pitch=other.pitch,
        factors=cotangent.source,
        factor_image_stride=cotangent.image_stride,
        units=units,
        unit_count=stage.unit_count,
        term_starts=np.searchsorted(planes[order], np.arange(plane_count + 1)),
        term_offsets=np.stack(offsets, axis=1)[order],
        term_signs=np.where(is_negative, -1.0, 1.0)[order],
        plane_offsets=targets[0] - targets[0, 0, 0],
        plane_count=plane_count,
        row_weights=row_weights,
        column_weights=column_weights,
        column_count=other.plane_shape[1],
        target=result.source,
        target_image_stride=result.image_stride,
        width=context.choose_run_width(other.plane_shape[1]),
    )
    return result


def _arrange_operand(step: ops.InnerProducts, index: int, value: PlanarValue) -> Integers:
    """Return the offsets as (shared, plane, part). Their differences agree at each shared index."""
    offsets = value.arrange([*step.shared_axes, *step.get_paired_axes(index), COMPLEX]).offsets
    shared_count = math.prod(offsets.shape[: len(step.shared_axes)])
    return offsets.reshape(shared_count, -1, offsets.shape[-1])


def _list_units(plane_shape: tuple[int, int], *offsets: Integers) -> Integers:
    """Return (shared, range, field): each of `offsets`, and the start and stop of the rows."""
    row_count, column_count = plane_shape
    starts = np.arange(0, row_count, max(1, _UNIT_POINTS // column_count))
    fields = *(each[:, None] for each in offsets), starts, np.append(starts[1:], row_count)
    return np.stack(np.broadcast_arrays(*fields), axis=-1)


def _group_pairs(pairs: Integers, block_size: int) -> tuple[Integers, Integers]:
    """Return padded blocks of pairs that share a right plane, and the slot of each pair."""
    order = np.argsort(pairs[1], kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(pairs[1, order])) + 1)
    members = np.concatenate([np.pad(run, (0, -len(run) % block_size), "edge") for run in runs])
    return members.reshape(-1, block_size), np.unique(members, return_index=True)[1]
