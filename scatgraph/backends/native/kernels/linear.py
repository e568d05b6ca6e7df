"""Kernels that apply sparse linear operators: windows, resizing, and sums over planes."""

from scatgraph.backends.native.codegen.kernel_builder import KernelBuilder
from scatgraph.backends.native.codegen.values import (
    FloatPointer,
    Index,
    IndexPointer,
    OffsetPointer,
    Vector,
)
from scatgraph.backends.native.kernels.transfer import emit_interleave

# `combine_columns` accumulates this many outputs at once, to hide the latency of additions.
COLUMN_BLOCK_SIZE = 4


def apply_banded(
    builder: KernelBuilder,
    source: FloatPointer,
    source_line_stride: Index,
    source_step: Index,
    line_count: Index,
    bands: OffsetPointer,
    weights: FloatPointer,
    output_count: Index,
    target: FloatPointer,
    target_line_stride: Index,
    target_step: Index,
    plane_count: Index,
    source_plane_stride: Index,
    target_plane_stride: Index,
    *,
    block_size: int,
    has_lane_weights: bool,
) -> None:
    """Apply a banded matrix along each line of an interleaved tile, `block_size` lines at a time.

    For each output, `bands` holds the offset of its first input and the range of its weights.
    With `has_lane_weights` each lane has its own matrix, since tiles differ at the boundary.
    """
    weight_size = builder.lane_count if has_lane_weights else 1
    load_weight = builder.load if has_lane_weights else builder.load_broadcast
    block_count = line_count.divide_up(block_size)
    with builder.parallel_loop(plane_count, block_count, output_count, contiguous_axis=1) as (
        plane,
        block,
        output,
    ):
        offset, first_tap, tap_count = (
            builder.load_index(bands + output * 3 + k) for k in range(3)
        )
        lines = builder.list_block_members(block, block_size, block_count)
        start = source + (plane * source_plane_stride + offset)
        inputs = [start + line.clamp_above(line_count - 1) * source_line_stride for line in lines]
        taps = weights + first_tap * weight_size

        def add_tap(tap: Index, sums: list[Vector]) -> list[Vector]:
            weight, offset = load_weight(taps + tap * weight_size), tap * source_step
            pairs = zip(sums, inputs, strict=True)
            return [total + builder.load(line + offset) * weight for total, line in pairs]

        sums = builder.accumulate(tap_count, [builder.make_constant(0)] * block_size, add_tap)
        outputs = target + (plane * target_plane_stride + output * target_step)
        for line, total in zip(lines, sums, strict=True):
            with builder.branch(line < line_count):
                builder.store(outputs + line * target_line_stride, total)


def combine_rows(
    builder: KernelBuilder,
    source: FloatPointer,
    image_stride: Index,
    unit_count: Index,
    plane_offsets: IndexPointer,
    plane_weights: FloatPointer,
    plane_tap_count: Index,
    row_offsets: IndexPointer,
    row_weights: FloatPointer,
    row_tap_count: Index,
    row_count: Index,
    column_count: Index,
    target: FloatPointer,
    target_pitch: Index,
    *,
    width: int,
    is_staged: bool,
) -> None:
    """Compute each unit, a row of an output plane, as a weighted sum of planar source rows.

    The sum runs over the taps of the output's plane and over those of its row, `width` columns at
    a time. If `is_staged`, `target` holds only this job's rows, one for each lane.
    """
    with builder.loop(
        builder.lane_count if is_staged else builder.count_active_lanes(unit_count)
    ) as lane:
        image, unit = builder.locate_unit(lane, unit_count)
        plane, row = divmod(unit, row_count)
        line = target + (lane if is_staged else image * unit_count + unit) * target_pitch
        first_plane_tap, first_row_tap = plane * plane_tap_count, row * row_tap_count
        with builder.parallel_loop_over_runs(column_count, width) as column:
            columns, zero = (
                source + (image * image_stride + column),
                builder.make_constant(0, width),
            )

            def add_plane(tap: Index, sums: list[Vector]) -> list[Vector]:
                inputs = columns + builder.load_index(plane_offsets + first_plane_tap + tap)

                def add_row(tap: Index, sums: list[Vector]) -> list[Vector]:
                    value = builder.load(
                        inputs + builder.load_index(row_offsets + first_row_tap + tap), width
                    )
                    return [
                        sums[0]
                        + value * builder.load_broadcast(row_weights + first_row_tap + tap, width)
                    ]

                (total,) = builder.accumulate(row_tap_count, [zero], add_row)
                return [
                    sums[0]
                    + total * builder.load_broadcast(plane_weights + first_plane_tap + tap, width)
                ]

            builder.store(line + column, builder.accumulate(plane_tap_count, [zero], add_plane)[0])


def combine_columns(
    builder: KernelBuilder,
    staging: FloatPointer,
    staging_pitch: Index,
    line: FloatPointer,
    offsets: OffsetPointer,
    weights: FloatPointer,
    tap_count: Index,
    block_count: Index,
    target: FloatPointer,
) -> None:
    """Interleave the staged rows into `line`, and apply a sparse matrix along it.

    `offsets` and `weights` are indexed by block of outputs, then tap, then output in the block.
    """
    lane_count, outputs = builder.lane_count, range(COLUMN_BLOCK_SIZE)
    rows = [staging + staging_pitch * lane for lane in range(lane_count)]
    with builder.parallel_loop_over_runs(staging_pitch, lane_count) as column:
        emit_interleave(builder, [row + column for row in rows], line + column * lane_count)
    with builder.parallel_loop(block_count) as (block,):

        def add_tap(tap: Index, sums: list[Vector]) -> list[Vector]:
            first = (block * tap_count + tap) * COLUMN_BLOCK_SIZE
            values = (builder.load(line + builder.load_index(offsets + first + k)) for k in outputs)
            return [
                sums[k] + value * builder.load_broadcast(weights + first + k)
                for k, value in enumerate(values)
            ]

        sums = builder.accumulate(
            tap_count, [builder.make_constant(0)] * COLUMN_BLOCK_SIZE, add_tap
        )
        for output, total in enumerate(sums):
            builder.store(target + (block * COLUMN_BLOCK_SIZE + output) * lane_count, total)
