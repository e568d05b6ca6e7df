"""Kernels that move tiles between planar values and a job's interleaved scratch memory.

Each unit's plane, or tile, starts at `image * image_stride + unit_offsets[unit]`.
"""

from collections.abc import Sequence

from scatgraph.backends.native.codegen.kernel_builder import KernelBuilder
from scatgraph.backends.native.codegen.values import FloatPointer, Index, IndexLike, IndexPointer

# For each unit, `unit_tiles` holds where its entries start in these tables: the rows' offsets,
# the runs' first columns, and the patches. The last field is where its patches stop.
TILE_FIELD_COUNT = 4


def load_tiles(
    builder: KernelBuilder,
    source: FloatPointer,
    image_stride: Index,
    unit_offsets: IndexPointer,
    unit_count: Index,
    unit_tiles: IndexPointer,
    row_offsets: IndexPointer,
    row_count: Index,
    run_starts: IndexPointer,
    column_count: Index,
    target: FloatPointer,
    target_pitch: Index,
) -> None:
    """Interleave tiles from runs of `lane_count` adjacent samples, each at its own column."""
    lane_count, lanes = builder.lane_count, []
    for lane in range(lane_count):
        plane, unit = _locate_plane(builder, source, image_stride, unit_offsets, unit_count, lane)
        rows, runs = (builder.load_index(unit_tiles + unit * TILE_FIELD_COUNT + k) for k in (0, 1))
        lanes.append((plane, row_offsets + rows, run_starts + runs))
    with builder.parallel_loop(row_count, column_count.divide_up(lane_count)) as (row, run):
        sources = [
            plane + builder.load_index(rows + row) + builder.load_index(runs + run)
            for plane, rows, runs in lanes
        ]
        column = builder.locate_run(run, column_count, lane_count)
        emit_interleave(builder, sources, target + (row * target_pitch + column * lane_count))


def patch_tiles(
    builder: KernelBuilder,
    source: FloatPointer,
    image_stride: Index,
    unit_offsets: IndexPointer,
    unit_count: Index,
    unit_tiles: IndexPointer,
    row_offsets: IndexPointer,
    patches: IndexPointer,
    target: FloatPointer,
    target_pitch: Index,
) -> None:
    """Correct the samples that `load_tiles` cannot read, where a run crosses the boundary.

    A patch is a column of the tile, its column in the plane or -1 for zeros, and a range of rows.
    """
    lane_count = builder.lane_count
    with builder.loop(lane_count) as lane:
        plane, unit = _locate_plane(builder, source, image_stride, unit_offsets, unit_count, lane)
        first_row, _, start, stop = (
            builder.load_index(unit_tiles + unit * TILE_FIELD_COUNT + field)
            for field in range(TILE_FIELD_COUNT)
        )
        with builder.parallel_loop(stop - start) as (index,):
            column, sample, first, last = (
                builder.load_index(patches + (start + index) * 4 + field) for field in range(4)
            )
            outputs = target + (column * lane_count + lane)
            with builder.branch(sample < 0), builder.loop(last, first) as row:
                builder.store(outputs + row * target_pitch, builder.make_constant(0, 1))
            with builder.branch(sample >= 0), builder.loop(last, first) as row:
                offset = builder.load_index(row_offsets + first_row + row)
                builder.store(
                    outputs + row * target_pitch, builder.load(plane + sample + offset, 1)
                )


def store_tiles(
    builder: KernelBuilder,
    source: FloatPointer,
    source_pitch: Index,
    row_count: Index,
    column_count: Index,
    target: FloatPointer,
    image_stride: Index,
    unit_offsets: IndexPointer,
    unit_count: Index,
    target_pitch: Index,
    *,
    source_step: int,
    is_narrow: bool,
) -> None:
    """Write each lane to its own tile. `is_narrow` tiles have fewer columns than lanes.

    The columns of `source` lie `source_step` vectors apart.
    """
    lanes, width = range(builder.lane_count), 1 if is_narrow else builder.lane_count
    tiles = [
        _locate_plane(builder, target, image_stride, unit_offsets, unit_count, k)[0] for k in lanes
    ]
    with builder.parallel_loop(row_count, column_count.divide_up(width)) as (row, run):
        column = builder.locate_run(run, column_count, width)
        block = source + (row * source_pitch + column * (source_step * len(lanes)))
        if is_narrow:
            values = [builder.load(block + lane, 1) for lane in lanes]
        else:
            values = builder.transpose(
                [builder.load(block + k * source_step * width) for k in lanes]
            )
        offset = row * target_pitch + column
        for tile, value in zip(tiles, values, strict=True):
            builder.store(tile + offset, value)


def fill_zeros(builder: KernelBuilder, target: FloatPointer, vector_count: Index) -> None:
    with builder.parallel_loop(vector_count) as (index,):
        builder.store(target + index * builder.lane_count, builder.make_constant(0))


def emit_interleave(
    builder: KernelBuilder, runs: Sequence[FloatPointer], target: FloatPointer
) -> None:
    """Write one planar run of `lane_count` samples for each lane as that many vectors."""
    for index, value in enumerate(builder.transpose([builder.load(run) for run in runs])):
        builder.store(target + index * builder.lane_count, value)


def _locate_plane(
    builder: KernelBuilder,
    value: FloatPointer,
    image_stride: Index,
    unit_offsets: IndexPointer,
    unit_count: Index,
    lane: IndexLike,
) -> tuple[FloatPointer, Index]:
    """Return the start of a lane's plane, and its unit."""
    image, unit = builder.locate_unit(lane, unit_count)
    return value + (image * image_stride + builder.load_index(unit_offsets + unit)), unit
