"""The passes of a convolution by FFT, and of its adjoint, on interleaved tiles.

The offset tables give the address of each FFT slot in a line. They hold the FFT's permutation,
the boundary's repeated samples, and the choice of the outputs that are kept.

A *term* is a complex bin with one weight for each part, so that it can be conjugated.
The cotangent of a complex value z is the w for which the loss changes by Re(w dz). The DFT matrix
is symmetric, so the adjoint of a pass is the same FFT with its inputs and outputs exchanged.
"""

from contextlib import nullcontext
from typing import Literal

from scatgraph.backends.native.codegen.builder import Builder
from scatgraph.backends.native.codegen.fft import list_fft_passes
from scatgraph.backends.native.codegen.kernel_builder import KernelBuilder, Line, Pass
from scatgraph.backends.native.codegen.values import (
    Complex,
    FloatPointer,
    Index,
    IndexLike,
    OffsetPointer,
    SlotPointer,
    Vector,
)


def transform_real_rows(
    builder: KernelBuilder,
    tile: FloatPointer,
    pitch: Index,
    pair_count: Index,
    input_offsets: SlotPointer,
    bin_slots: SlotPointer,
    bin_count: Index,
    work: FloatPointer,
    *,
    size: int,
) -> None:
    """Replace each real row by twice its first `bin_count` frequencies.

    Two rows are transformed as one complex row. `bin_slots` gives the slots of each frequency and
    of its negative, from which the two spectra are separated.
    """

    def load(line: Line, slot: IndexLike) -> Complex:
        first, offset = tile + line.position * pitch * 2, builder.load_index(input_offsets + slot)
        return Complex(builder.load(first + offset), builder.load(first + pitch + offset))

    def separate_bin(line: Line, index: IndexLike) -> None:
        positive, negative = (
            line.load_work(builder.load_index(bin_slots + index * 2 + sign)) for sign in (0, 1)
        )
        first = tile + line.position * pitch * 2 + index * builder.complex_size
        builder.store_complex(first, positive + negative.conjugate())
        builder.store_complex(first + pitch, (negative.conjugate() - positive).multiply_by_i())

    passes = [*list_fft_passes(builder, size, load, Line.store_work), Pass(bin_count, separate_bin)]
    builder.run_passes(passes, pair_count, size, work)


def transform_real_rows_adjoint(
    builder: KernelBuilder,
    tile: FloatPointer,
    pitch: Index,
    pair_count: Index,
    term_offsets: SlotPointer,
    term_weights: FloatPointer,
    output_offsets: SlotPointer,
    work: FloatPointer,
    *,
    size: int,
) -> None:
    """Replace each row of bins by real samples. Each slot loads one term from each of two rows."""

    def load(line: Line, slot: IndexLike) -> Complex:
        first = tile + line.position * pitch * 2
        low, high = (
            _load_term(builder, row, term_offsets, term_weights, slot)
            for row in (first, first + pitch)
        )
        return low + high.multiply_by_i()

    def store(line: Line, slot: IndexLike, value: Complex) -> None:
        first = tile + line.position * pitch * 2 + builder.load_index(output_offsets + slot)
        builder.store(first, value.real)
        builder.store(first + pitch, value.imag)

    builder.run_passes(list_fft_passes(builder, size, load, store), pair_count, size, work)


def transform_lines(
    builder: KernelBuilder,
    source: FloatPointer,
    source_line_stride: Index,
    input_offsets: SlotPointer,
    target: FloatPointer,
    target_line_stride: Index,
    output_offsets: SlotPointer,
    line_count: Index,
    phases: FloatPointer,
    work: FloatPointer,
    *,
    size: int,
    phased_side: Literal["input", "output"] | None = None,
    pruned_side: Literal["input", "output"] | None = None,
    takes_modulus: bool = False,
) -> None:
    """Transform complex lines. Values on the `phased_side` are multiplied by `phases`.

    On the `pruned_side`, an offset of -1 reads a zero, or discards the output.
    """

    def apply_phase(line: Line, slot: IndexLike, value: Complex) -> Complex:
        entry = builder.locate_line_entry(line, slot, line_count, size)
        return value * builder.load_complex_broadcast(phases + entry * 2)

    def load(line: Line, slot: IndexLike) -> Complex:
        inputs = source + line.position * source_line_stride
        offset = builder.load_index(input_offsets + slot)
        if pruned_side == "input":
            value = builder.load_complex(inputs + offset.replace_unless(is_kept := offset >= 0, 0))
            return Complex(value.real.zero_unless(is_kept), value.imag.zero_unless(is_kept))
        value = builder.load_complex(inputs + offset)
        return apply_phase(line, slot, value) if phased_side == "input" else value

    def store(line: Line, slot: IndexLike, value: Complex) -> None:
        outputs = target + line.position * target_line_stride
        offset = builder.load_index(output_offsets + slot)
        if phased_side == "output":
            value = apply_phase(line, slot, value)
        is_pruned = pruned_side == "output"
        with (
            builder.guard_store(outputs, offset)
            if is_pruned
            else nullcontext(outputs + offset) as output
        ):
            if takes_modulus:
                builder.store(output, builder.compute_modulus(value))
            else:
                builder.store_complex(output, value)

    builder.run_passes(list_fft_passes(builder, size, load, store), line_count, size, work)


def filter_rows(
    builder: KernelBuilder,
    spectrum: FloatPointer,
    row_count: Index,
    term_offsets: OffsetPointer,
    term_weights: FloatPointer,
    target: FloatPointer,
    target_pitch: Index,
    output_offsets: SlotPointer,
    work: FloatPointer,
    *,
    size: int,
) -> None:
    """Apply one filter to `spectrum`, and transform each row back. An offset of -1 is discarded.

    Each slot loads one term. Where aliases meet, it reads a spare bin that `sum_terms` filled.
    """

    def load(line: Line, slot: IndexLike) -> Complex:
        entry = builder.locate_line_entry(line, slot, row_count, size)
        return _load_term(builder, spectrum, term_offsets, term_weights, entry)

    def store(line: Line, slot: IndexLike, value: Complex) -> None:
        outputs = target + line.position * target_pitch
        with builder.guard_store(outputs, builder.load_index(output_offsets + slot)) as output:
            builder.store_complex(output, value)

    builder.run_passes(list_fft_passes(builder, size, load, store), row_count, size, work)


def sum_terms(
    builder: KernelBuilder,
    source: FloatPointer,
    term_starts: OffsetPointer,
    term_offsets: OffsetPointer,
    term_weights: FloatPointer,
    target: FloatPointer,
    target_offsets: OffsetPointer,
    *,
    accumulates: bool,
) -> None:
    """Write sums of two or more terms or, if it `accumulates`, add sums of one or more.

    `term_starts` holds the number of sums, and then the bounds of their terms.
    """
    with builder.parallel_loop(builder.load_index(term_starts)) as (index,):
        start, stop = (builder.load_index(term_starts + index + k) for k in (1, 2))
        output = target + builder.load_index(target_offsets + index)

        def load(term: Index) -> Complex:
            return _load_term(builder, source, term_offsets, term_weights, term)

        def add_term(term: Index, sums: list[Vector]) -> list[Vector]:
            total = Complex(*sums) + load(term)
            return [total.real, total.imag]

        first = load(start) + (builder.load_complex(output) if accumulates else load(start + 1))
        sums = builder.accumulate(
            stop, [first.real, first.imag], add_term, start + (2 - accumulates)
        )
        builder.store_complex(output, Complex(*sums))


def compute_modulus_adjoint(
    builder: KernelBuilder, responses: FloatPointer, cotangents: FloatPointer, point_count: Index
) -> None:
    """Replace `responses` by their cotangents, given those of their moduli."""
    with builder.parallel_loop(point_count) as (point,):
        pointer = responses + point * builder.complex_size
        cotangent = builder.load(cotangents + point * builder.lane_count)
        builder.store_complex(
            pointer, emit_modulus_adjoint(builder, builder.load_complex(pointer), cotangent)
        )


def interleave_conjugates(
    builder: KernelBuilder, target: FloatPointer, parts: FloatPointer, point_count: Index
) -> None:
    """Write the cotangents of complex values, given a tile of those of each of their parts."""
    with builder.parallel_loop(point_count) as (point,):
        real, imag = (
            builder.load(parts + (point + point_count * k) * builder.lane_count) for k in (0, 1)
        )
        builder.store_complex(target + point * builder.complex_size, Complex(real, -imag))


def emit_modulus_adjoint(builder: Builder, value: Complex, cotangent: Vector) -> Complex:
    """Return the cotangent of `value`, given that of its modulus. At zero it is zero."""
    modulus = builder.compute_modulus(value)
    return value.conjugate().scale(cotangent / modulus.replace_where("oeq", 0, 1))


def _load_term(
    builder: Builder,
    bins: FloatPointer,
    offsets: OffsetPointer,
    weights: FloatPointer,
    index: IndexLike,
) -> Complex:
    value = builder.load_complex(bins + builder.load_index(offsets + index))
    weight = builder.load_complex_broadcast(weights + index * 2)
    return Complex(value.real * weight.real, value.imag * weight.imag)
