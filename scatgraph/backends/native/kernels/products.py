"""Inner products between planes, and their adjoint. A unit is some rows of a set of planes."""

from scatgraph.backends.native.codegen.kernel_builder import KernelBuilder
from scatgraph.backends.native.codegen.values import FloatPointer, Index, IndexPointer, Vector

# A block multiplies this many real planes by both parts of a complex one. Its sums fit in registers
# beside their operands.
BLOCK_PLANE_COUNT = 4


def sum_products(
    builder: KernelBuilder,
    left: FloatPointer,
    left_image_stride: Index,
    left_pitch: Index,
    right: FloatPointer,
    right_image_stride: Index,
    right_pitch: Index,
    units: IndexPointer,
    unit_count: Index,
    blocks: IndexPointer,
    block_count: Index,
    row_weights: FloatPointer,
    column_weights: FloatPointer,
    column_count: Index,
    target: FloatPointer,
    *,
    is_left_complex: bool,
    is_weighted: bool,
    width: int,
) -> None:
    """Write the sums of real `left` planes times a complex `right` plane.

    If `is_left_complex`, they are the parts of complex planes, and `right` is conjugated.

    A unit is its offsets in `left` and `right`, and the start and stop of its rows. A block is the
    offset of each part of the right plane, then those of its left planes. Each of the tasks that
    share a sum writes its own partial sums, `width` columns at a time.
    """
    task_count = builder.machine.partial_sum_count
    vector_length = column_count // width * width
    with builder.loop(builder.count_active_lanes(unit_count)) as lane:
        image, unit = builder.locate_unit(lane, unit_count)
        left_offset, right_offset, start, stop = (
            builder.load_index(units + unit * 4 + field) for field in range(4)
        )
        with builder.parallel_loop(block_count, task_count) as (block, task):
            table = blocks + block * (2 + BLOCK_PLANE_COUNT)
            offsets = [builder.load_index(table + k) for k in range(2 + BLOCK_PLANE_COUNT)]
            rights = [right + (image * right_image_stride + right_offset + x) for x in offsets[:2]]
            lefts = [left + (image * left_image_stride + left_offset + x) for x in offsets[2:]]

            def sum_columns(first: Index, last: Index, size: int) -> list[Vector]:
                def add_row(row: Index, sums: list[Vector]) -> list[Vector]:
                    row_weight = builder.load_broadcast(row_weights + row, size)
                    left_row, right_row = row * left_pitch, row * right_pitch

                    def add_columns(column: Index, sums: list[Vector]) -> list[Vector]:
                        factors = [builder.load(x + right_row + column, size) for x in rights]
                        if is_weighted:
                            weight = builder.load(column_weights + column, size) * row_weight
                            factors = [factor * weight for factor in factors]
                        values = [builder.load(x + left_row + column, size) for x in lefts]
                        products = (value * factor for value in values for factor in factors)
                        return [total + term for total, term in zip(sums, products, strict=True)]

                    return builder.accumulate(
                        last, sums, add_columns, first + task * size, task_count * size
                    )

                zeros = [builder.make_constant(0, size)] * (2 * BLOCK_PLANE_COUNT)
                return list(map(builder.sum_lanes, builder.accumulate(stop, zeros, add_row, start)))

            sums = sum_columns(builder.make_index(0), vector_length, width)
            if width > 1:
                sums = list(
                    map(
                        Vector.__add__,
                        sums,
                        sum_columns(vector_length, column_count, 1),
                        strict=True,
                    )
                )
            if is_left_complex:
                quadruples = (sums[k : k + 4] for k in range(0, len(sums), 4))
                sums = [part for rr, ri, ir, ii in quadruples for part in (rr + ii, ir - ri)]
            row_index = (image * unit_count + unit) * task_count + task
            for index, total in enumerate(sums):
                builder.store(
                    target + ((row_index * block_count + block) * len(sums) + index), total
                )


def combine_planes(
    builder: KernelBuilder,
    source: FloatPointer,
    source_image_stride: Index,
    source_pitch: Index,
    factors: FloatPointer,
    factor_image_stride: Index,
    units: IndexPointer,
    unit_count: Index,
    term_starts: IndexPointer,
    term_offsets: IndexPointer,
    term_signs: FloatPointer,
    plane_offsets: IndexPointer,
    plane_count: Index,
    row_weights: FloatPointer,
    column_weights: FloatPointer,
    column_count: Index,
    target: FloatPointer,
    target_image_stride: Index,
    *,
    width: int,
) -> None:
    """The adjoint of `sum_products`: write weighted planes, each a sum of multiples of others.

    A unit is its offsets in `source`, `factors` and `target`, and the start and stop of its rows.
    A term is the offset of its plane and that of its factor.
    """
    with builder.loop(builder.count_active_lanes(unit_count)) as lane:
        image, unit = builder.locate_unit(lane, unit_count)
        source_offset, factor_offset, target_offset, start, stop = (
            builder.load_index(units + unit * 5 + field) for field in range(5)
        )
        planes = source + (image * source_image_stride + source_offset)
        unit_factors = factors + (image * factor_image_stride + factor_offset)
        outputs = target + (image * target_image_stride + target_offset)
        run_count = column_count.divide_up(width)
        with builder.parallel_loop(stop - start, plane_count, run_count) as (index, plane, run):
            row, column = start + index, builder.locate_run(run, column_count, width)
            inputs = planes + (row * source_pitch + column)

            def add_term(term: Index, sums: list[Vector]) -> list[Vector]:
                plane_offset, offset = (
                    builder.load_index(term_offsets + term * 2 + k) for k in (0, 1)
                )
                factor = builder.load(unit_factors + offset, 1) * builder.load(term_signs + term, 1)
                broadcast = builder.shuffle(factor, factor, [0] * width)
                return [sums[0] + builder.load(inputs + plane_offset, width) * broadcast]

            first, last = (builder.load_index(term_starts + plane + k) for k in (0, 1))
            (total,) = builder.accumulate(last, [builder.make_constant(0, width)], add_term, first)
            weight = builder.load(column_weights + column, width)
            weight *= builder.load_broadcast(row_weights + row, width)
            output = outputs + (
                builder.load_index(plane_offsets + plane) + row * column_count + column
            )
            builder.store(output, total * weight)
