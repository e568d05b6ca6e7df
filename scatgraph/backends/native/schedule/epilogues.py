"""What a wavelet stage does with each tile of moduli: store it, or average it first."""

import math
from typing import NamedTuple

import numpy as np

from scatgraph.backends.native.program import Region, Stage
from scatgraph.backends.native.schedule.context import ScheduleContext
from scatgraph.backends.native.schedule.linear import add_store, schedule_separable
from scatgraph.backends.native.schedule.planar import PlanarValue, allocate_intermediate
from scatgraph.backends.native.schedule.tile_operator import OperatorBlocks, TileOperator

_RESULT_AXES = "source", "slice", "plane"


class TileResults(NamedTuple):
    """A unit yields `slice_count` slices in turn, each of `plane_count` scratch planes."""

    tile_counts: tuple[int, int]
    tile_shape: tuple[int, int]
    source_count: int  # the independent source planes of an image
    slice_count: int
    plane_count: int
    is_complex: bool = False  # the two planes are the interleaved parts of one complex tile


class StoreEpilogue:
    """Stores planes of `plane_shape`, padded to a whole number of tiles."""

    def __init__(
        self,
        context: ScheduleContext,
        stage: Stage,
        results: TileResults,
        plane_shape: tuple[int, int],
    ) -> None:
        self._context, self._stage, self._tile_shape = context, stage, results.tile_shape
        self._is_complex = results.is_complex
        (tile_rows, tile_columns), (height, width) = results.tile_counts, results.tile_shape
        pitch = tile_columns * width
        shape = results.source_count, results.slice_count, results.plane_count
        offsets = np.arange(math.prod(shape)).reshape(shape) * (tile_rows * height * pitch)
        self._target = allocate_intermediate(offsets.size * tile_rows * height * pitch)
        self._value = PlanarValue(self._target, _RESULT_AXES, offsets, plane_shape, pitch)
        corners = np.add.outer(
            np.arange(tile_rows) * height * pitch, np.arange(tile_columns) * width
        )
        self._unit_offsets = np.add.outer(offsets[:, 0, 0], corners)

    def add_commands(
        self, slice_index: int, planes: Region, source_pitch: int | None = None
    ) -> None:
        plane_stride = (
            1 if self._is_complex else math.prod(self._tile_shape)
        ) * self._context.lane_count
        for plane, offset in enumerate(self._value.offsets[0, slice_index].tolist()):
            add_store(
                self._context,
                self._stage,
                planes.shift(plane * plane_stride),
                self._tile_shape,
                self._target.shift(offset),
                self._unit_offsets,
                self._value.pitch,
                source_pitch,
                source_step=1 + self._is_complex,
            )

    def finish(self) -> PlanarValue:
        return self._value


class AverageEpilogue:
    """Applies a separable operator to each tile, so that the moduli never leave the cache.

    Neighbouring tiles contribute to the same outputs. Each stores its own contribution, and a
    later stage adds them, so no two threads write one address.
    """

    def __init__(
        self,
        context: ScheduleContext,
        stage: Stage,
        results: TileResults,
        rows: OperatorBlocks,
        columns: OperatorBlocks,
    ) -> None:
        self._context, self._stage, self._results = context, stage, results
        self._rows, self._columns = rows, columns
        self._operator = TileOperator(
            stage, context.machine, rows.blocks, columns.blocks, results.plane_count
        )
        (tile_rows, row_count), (tile_columns, column_count) = (
            rows.outputs.shape,
            columns.outputs.shape,
        )
        self._tile_shape = results.plane_count * row_count, column_count
        # The target's axes: source, slice, tile row, plane, row, tile column, column.
        self._pitch = tile_columns * column_count
        self._tile_row_size = results.plane_count * row_count * self._pitch
        self._slice_size = tile_rows * self._tile_row_size
        self._target = allocate_intermediate(
            results.source_count * results.slice_count * self._slice_size
        )
        source, tile_row, tile_column = np.indices((results.source_count, tile_rows, tile_columns))
        self._unit_offsets = (
            source * results.slice_count * self._slice_size
            + tile_row * self._tile_row_size
            + tile_column * column_count
        )

    def add_commands(self, slice_index: int, planes: Region) -> None:
        self._operator.add_commands(planes)
        add_store(
            self._context,
            self._stage,
            self._operator.results,
            self._tile_shape,
            self._target.shift(slice_index * self._slice_size),
            self._unit_offsets,
            self._pitch,
        )

    def finish(self) -> PlanarValue:
        results, row_count = self._results, self._rows.outputs.shape[1]
        slices = np.arange(results.source_count * results.slice_count).reshape(
            results.source_count, -1, 1
        )
        offsets = (
            slices * self._slice_size + np.arange(results.plane_count) * row_count * self._pitch
        )
        value = PlanarValue(
            self._target, _RESULT_AXES, offsets, (row_count, self._pitch), self._pitch
        )
        if results.tile_counts == (1, 1):
            return value
        tile_rows, rows = np.divmod(self._rows.total.indices, row_count)
        row_sums = self._rows.total._replace(
            indices=tile_rows * self._tile_row_size + rows * self._pitch
        )
        return schedule_separable(self._context, value, row_sums, self._columns.total)
