"""Schedules elementwise functions and sums."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from scatgraph.backends.native.kernels.elementwise import (
    MAX_OPERAND_COUNT,
    map_elements,
    sum_elements,
)
from scatgraph.backends.native.schedule.context import ScheduleContext
from scatgraph.backends.native.schedule.linear import make_contiguous
from scatgraph.backends.native.schedule.planar import PlanarValue, allocate_intermediate
from scatgraph.steps import ops
from scatgraph.steps.types import CHANNEL

# Larger planes are split into runs of this length, which threads share and which keep sums short.
_MAX_RUN_LENGTH = 8192
_UNIT_OVERHEAD_CYCLES = 40


def schedule_map(
    context: ScheduleContext,
    function: str,
    *operands: PlanarValue | float,
    target: PlanarValue | None = None,
) -> PlanarValue:
    """Apply `function` elementwise. The other operands broadcast to the first."""
    values = [
        make_contiguous(context, each) if isinstance(each, PlanarValue) else _make_scalar(each)
        for each in operands
    ]
    target = target or values[0].allocate_like()
    length = min(target.plane_size, _MAX_RUN_LENGTH)
    starts = np.minimum(np.arange(0, target.plane_size, length), target.plane_size - length)
    is_scalar = tuple(value.plane_size < target.plane_size for value in values)

    unit_offsets = np.empty((*target.offsets.shape, len(starts), 1 + len(values)), np.int64)
    for index, (value, scalar) in enumerate(
        zip([target, *values], [False, *is_scalar], strict=True)
    ):
        unit_offsets[..., index] = value.arrange(target.axes).offsets[..., None] + (
            0 if scalar else starts
        )
    unit_count = target.offsets.size * len(starts)
    stage = context.add_stage(
        function, unit_count, length + _UNIT_OVERHEAD_CYCLES * context.lane_count, length, length
    )
    sources = [value.source for value in values]
    first, second, third = sources + sources[:1] * (MAX_OPERAND_COUNT - len(sources))
    stage.add_call(
        map_elements,
        target=target.source,
        first=first,
        second=second,
        third=third,
        image_strides=np.array([value.image_stride for value in (target, *values)]),
        unit_offsets=unit_offsets,
        unit_count=unit_count,
        length=length,
        function=function,
        is_scalar=is_scalar,
        width=context.choose_run_width(min(length, context.lane_count)),
    )
    return target


def schedule_moment(
    context: ScheduleContext, step: ops.Moment, operands: Sequence[PlanarValue]
) -> PlanarValue:
    apply, compute_mean = (
        partial(schedule_map, context),
        partial(_schedule_mean, context, per_channel=step.per_channel),
    )
    match step.kind:
        case "first":
            value = _select_first(operands[0], step.per_channel)
        case "mean":
            value = compute_mean(operands)
        case "center":
            value = apply(
                "center", _select_first(operands[0], step.per_channel), compute_mean(operands)
            )
        case "magnitude":
            return apply(
                "nonzero multiple", compute_mean(operands, is_absolute=True), step.total_factor
            )
        case "root mean square":
            # Squares are taken near 1, where they neither overflow nor underflow.
            unit = apply("nonzero multiple", compute_mean(operands, is_absolute=True), 1)
            squares = [apply("squared quotient", operand, unit) for operand in operands]
            value = apply("multiply", apply("signed root", compute_mean(squares)), unit)
            return apply("nonzero multiple", value, step.total_factor)
    return value if step.total_factor == 1 else apply("multiply", value, step.total_factor)


def _select_first(value: PlanarValue, per_channel: bool) -> PlanarValue:
    offsets = value.move_to_front(CHANNEL).offsets.reshape(value.sizes[CHANNEL], -1)[:, 0]
    axes, offsets = ((CHANNEL,), offsets) if per_channel else ((), offsets[0, ...])
    return replace(value, axes=axes, offsets=offsets, plane_shape=(1, 1))


def _schedule_mean(
    context: ScheduleContext,
    operands: Sequence[PlanarValue],
    per_channel: bool,
    is_absolute: bool = False,
) -> PlanarValue:
    """Return the mean of all `operands` together, for each image or for each of its channels."""
    values = [make_contiguous(context, operand).move_to_front(CHANNEL) for operand in operands]
    sizes = {CHANNEL: values[0].sizes[CHANNEL]} if per_channel else {}
    group_count = sizes.get(CHANNEL, 1)
    element_count = sum(value.offsets.size * value.plane_size for value in values) // group_count
    partial_sums = _sum_runs(context, values, group_count, 1 / element_count, is_absolute)
    while partial_sums.plane_size > 1:
        partial_sums = _sum_runs(context, [partial_sums], group_count, 1, False)
    return replace(
        partial_sums, axes=tuple(sizes), offsets=partial_sums.offsets.reshape(list(sizes.values()))
    )


def _sum_runs(
    context: ScheduleContext,
    values: Sequence[PlanarValue],
    group_count: int,
    weight: float,
    is_absolute: bool,
) -> PlanarValue:
    """Return a row of partial sums for each of `group_count` groups of planes."""
    run_starts = [np.arange(0, value.plane_size, _MAX_RUN_LENGTH) for value in values]
    run_counts = [
        value.offsets.size // group_count * len(starts)
        for value, starts in zip(values, run_starts, strict=True)
    ]
    total_count = sum(run_counts)
    target = allocate_intermediate(group_count * total_count)
    target_offsets = np.arange(group_count * total_count).reshape(group_count, -1)
    blocks = np.split(target_offsets, np.cumsum(run_counts[:-1], dtype=int), axis=1)
    for value, starts, block in zip(values, run_starts, blocks, strict=True):
        runs = np.empty((value.offsets.size, len(starts), 3), np.int64)
        runs[..., 0] = value.offsets.reshape(-1, 1) + starts
        runs[..., 1] = np.minimum(value.plane_size - starts, _MAX_RUN_LENGTH)
        runs[..., 2] = block.reshape(-1, len(starts))
        length = min(value.plane_size, _MAX_RUN_LENGTH)
        cycles, part_count = (
            length + _UNIT_OVERHEAD_CYCLES * context.lane_count,
            context.machine.partial_sum_count,
        )
        stage = context.add_stage("sum", block.size, cycles, length, part_count)
        stage.add_call(
            sum_elements,
            source=value.source,
            image_stride=value.image_stride,
            runs=runs,
            unit_count=block.size,
            weight=np.array([float(weight)]),
            target=target,
            target_image_stride=target.buffer.size,
            partial_sums=stage.allocate_scratch(part_count),
            is_absolute=is_absolute,
        )
    return PlanarValue.make_contiguous(target, {CHANNEL: group_count}, (1, total_count))


def _make_scalar(number: float) -> PlanarValue:
    return PlanarValue.make_contiguous(np.array([float(number)]), {}, (1, 1))
