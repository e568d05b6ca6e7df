"""Schedules linear operators on planar values."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Floats, Integers
from scatgraph.backends.native.kernels.linear import (
    COLUMN_BLOCK_SIZE,
    combine_columns,
    combine_rows,
)
from scatgraph.backends.native.kernels.transfer import store_tiles
from scatgraph.backends.native.program import Region, Stage, align_size
from scatgraph.backends.native.schedule.context import ScheduleContext
from scatgraph.backends.native.schedule.planar import PlanarValue, allocate_intermediate
from scatgraph.sampling.matrices import Matrix
from scatgraph.sampling.operator import Operator, split_operators

# A contiguous plane up to this size is summed as one long row.
_MAX_MERGED_PLANE_SIZE = 4096


class PaddedRows(NamedTuple):
    """A sparse matrix with the same number of taps in each row. Padding has zero weight."""

    indices: Integers
    weights: Floats

    @staticmethod
    def from_matrix(matrix: Matrix) -> PaddedRows:
        counts = np.diff(matrix.indptr)
        taps = np.arange(max(counts.max(), 1))
        # Padding repeats an entry, so that it reads nothing that the matrix does not.
        entries = np.minimum(
            matrix.indptr[:-1, None] + np.minimum(taps, counts[:, None] - 1).clip(0), matrix.nnz - 1
        )
        return PaddedRows(
            matrix.indices[entries].astype(np.int64),
            matrix.data[entries] * (taps < counts[:, None]),
        )

    @staticmethod
    def from_selection(indices: Integers) -> PaddedRows:
        return PaddedRows(indices.reshape(-1, 1), np.ones((indices.size, 1)))


def schedule_linear(
    context: ScheduleContext, value: PlanarValue, operators: Sequence[Operator]
) -> PlanarValue:
    spatial, others = split_operators(operators)
    reducing = [each for each in others if each.matrix.shape[0] <= each.matrix.shape[1]]
    value = _mix_planes(context, value, reducing)
    if spatial:
        rows, columns = map(_get_padded_rows, spatial)
        value = schedule_separable(
            context, value, rows._replace(indices=rows.indices * value.pitch), columns
        )
    return _mix_planes(context, value, [each for each in others if each not in reducing])


def make_contiguous(context: ScheduleContext, value: PlanarValue) -> PlanarValue:
    if value.has_contiguous_planes:
        return value
    return schedule_plane_sums(
        context, value, value.sizes, PaddedRows.from_selection(value.offsets)
    )


def schedule_separable(
    context: ScheduleContext, value: PlanarValue, rows: PaddedRows, columns: PaddedRows
) -> PlanarValue:
    """Apply `rows`, whose indices are offsets within a plane, and then `columns`."""
    lane_count, shape = context.lane_count, (len(rows.indices), len(columns.indices))
    input_width, unit_count = value.plane_shape[1], value.offsets.size * shape[0]
    operations = input_width * rows.indices.shape[1] + columns.indices.size
    stage = context.add_stage(
        "separable operator",
        unit_count,
        operations + 5 * input_width + 500,
        operations,
        input_width,
    )
    staging_pitch = max(input_width, lane_count)
    staging, line = (stage.allocate_scratch(staging_pitch * lane_count) for _ in range(2))
    _add_row_sums(
        context,
        stage,
        value,
        PaddedRows.from_selection(value.offsets),
        rows,
        staging,
        staging_pitch,
    )

    padded_count = align_size(shape[1], COLUMN_BLOCK_SIZE)
    outputs = np.minimum(np.arange(padded_count), shape[1] - 1).reshape(-1, COLUMN_BLOCK_SIZE)
    results = stage.allocate_scratch(padded_count * lane_count)
    stage.add_call(
        combine_columns,
        staging=staging,
        staging_pitch=staging_pitch,
        line=line,
        offsets=columns.indices[outputs].swapaxes(1, 2) * lane_count,
        weights=columns.weights[outputs].swapaxes(1, 2),
        tap_count=columns.indices.shape[1],
        block_count=len(outputs),
        target=results,
    )
    target = allocate_intermediate(unit_count * shape[1])
    add_store(
        context, stage, results, (1, shape[1]), target, np.arange(unit_count) * shape[1], shape[1]
    )
    return PlanarValue.make_contiguous(target, value.sizes, shape)


def add_store(
    context: ScheduleContext,
    stage: Stage,
    source: Region,
    shape: tuple[int, int],
    target: Region,
    unit_offsets: Integers,
    target_pitch: int,
    source_pitch: int | None = None,
    source_step: int = 1,
) -> None:
    """Write each unit's tile of `shape`, contiguous by default, to its offset in `target`."""
    is_contiguous = target_pitch == shape[1] and not source_pitch
    row_count, column_count = (1, math.prod(shape)) if is_contiguous else shape
    stage.add_call(
        store_tiles,
        source=source,
        source_pitch=source_pitch or column_count * source_step * context.lane_count,
        row_count=row_count,
        column_count=column_count,
        target=target,
        image_stride=target.buffer.size,
        unit_offsets=unit_offsets,
        unit_count=stage.unit_count,
        target_pitch=target_pitch,
        source_step=source_step,
        is_narrow=column_count < context.lane_count,
    )


@lru_cache(maxsize=64)
def _get_padded_rows(operator: Operator) -> PaddedRows:
    return PaddedRows.from_matrix(operator.matrix)


def _mix_planes(
    context: ScheduleContext, value: PlanarValue, operators: Sequence[Operator]
) -> PlanarValue:
    for operator in operators:
        kept = {axis: size for axis, size in value.sizes.items() if axis not in operator.input_axes}
        offsets = value.arrange([*kept, *operator.input_axes]).offsets.reshape(
            math.prod(kept.values()), -1
        )
        sizes, (indices, weights) = kept | operator.output_sizes, _get_padded_rows(operator)
        sources = offsets[:, indices].reshape(-1, indices.shape[1])
        if operator.selected_indices is None:
            value = schedule_plane_sums(
                context, value, sizes, PaddedRows(sources, np.tile(weights, (len(offsets), 1)))
            )
        else:
            value = replace(value, axes=tuple(sizes), offsets=sources.reshape(list(sizes.values())))
    return value


def schedule_plane_sums(
    context: ScheduleContext, value: PlanarValue, sizes: dict[str, int], planes: PaddedRows
) -> PlanarValue:
    """Return new planes, each a weighted sum of the planes at the offsets `planes.indices`."""
    target = allocate_intermediate(len(planes.indices) * value.plane_size)
    result = PlanarValue.make_contiguous(target, sizes, value.plane_shape)
    if value.has_contiguous_planes and value.plane_size <= _MAX_MERGED_PLANE_SIZE:
        value = replace(value, plane_shape=(1, value.plane_size))
    row_count, column_count = value.plane_shape
    operations = column_count * planes.indices.shape[1]
    stage = context.add_stage(
        "sum of planes",
        len(planes.indices) * row_count,
        2 * operations + 500,
        operations,
        column_count,
    )
    rows = PaddedRows.from_selection(np.arange(row_count) * value.pitch)
    _add_row_sums(context, stage, value, planes, rows, target, column_count)
    return result


def _add_row_sums(
    context: ScheduleContext,
    stage: Stage,
    value: PlanarValue,
    planes: PaddedRows,
    rows: PaddedRows,
    target: Region,
    pitch: int,
) -> None:
    column_count = value.plane_shape[1]
    stage.add_call(
        combine_rows,
        source=value.source,
        image_stride=value.image_stride,
        unit_count=stage.unit_count,
        plane_offsets=planes.indices,
        plane_weights=planes.weights,
        plane_tap_count=planes.indices.shape[1],
        row_offsets=rows.indices,
        row_weights=rows.weights,
        row_tap_count=rows.indices.shape[1],
        row_count=len(rows.indices),
        column_count=column_count,
        target=target,
        target_pitch=pitch,
        width=context.choose_run_width(column_count),
        is_staged=target.buffer.kind == "scratch",
    )
