"""Schedules the adjoint of a wavelet step as one stage, which recomputes each tile's responses."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from scatgraph.backends.native.codegen.fft import get_input_order, get_output_order
from scatgraph.backends.native.kernels.angular import convolve_angles_adjoint
from scatgraph.backends.native.kernels.spectral import (
    compute_modulus_adjoint,
    interleave_conjugates,
    sum_terms,
    transform_lines,
    transform_real_rows_adjoint,
)
from scatgraph.backends.native.kernels.transfer import fill_zeros
from scatgraph.backends.native.program import Region
from scatgraph.backends.native.schedule.angular import AngularMixer
from scatgraph.backends.native.schedule.context import ScheduleContext
from scatgraph.backends.native.schedule.convolution import NO_PHASES, TileConvolution
from scatgraph.backends.native.schedule.epilogues import StoreEpilogue, TileResults
from scatgraph.backends.native.schedule.filter_tables import align_rows, pad_pitch
from scatgraph.backends.native.schedule.linear import schedule_linear
from scatgraph.backends.native.schedule.planar import PlanarValue
from scatgraph.backends.native.schedule.tile_loader import TileLoader
from scatgraph.backends.native.schedule.tile_operator import (
    OperatorBlocks,
    TileOperator,
    split_by_tile,
)
from scatgraph.backends.native.schedule.tiling import AxisTiling
from scatgraph.backends.native.schedule.wavelets import plan_wavelet, start_wavelet_stage
from scatgraph.sampling.operator import Operator
from scatgraph.steps import ops
from scatgraph.steps.types import COMPLEX, PACKED


def schedule_wavelet_adjoint(
    context: ScheduleContext,
    step: ops.WaveletConvolution,
    average: Sequence[Operator],
    source: PlanarValue,
    cotangent: PlanarValue,
) -> PlanarValue:
    """Return the cotangent of `source`, given that of the result or of its `average`."""
    plan = plan_wavelet(step, context.machine, context.chunk_size, is_adjoint=True)
    tiling, orientation_count = plan.tiling, step.wavelet.bank.orientations
    blocks = split_by_tile(average, tiling) if average else None
    if not blocks:
        cotangent = schedule_linear(context, cotangent, [each.transpose() for each in average])
    convolution, angles, sizes = started = start_wavelet_stage(
        context, step, plan, source, tiling.columns.input_size
    )
    stage, adjoint = convolution.stage, _ConvolutionAdjoint(convolution)
    totals = [adjoint.allocate_spectrum() for _ in angles]
    is_modulus = isinstance(step, ops.WaveletModulus)
    cotangent = cotangent.arrange(
        [step.orientation_axis, PACKED if is_modulus else COMPLEX, *sizes]
    )
    spectra = started.add_spectra() if is_modulus else []

    if step.angular:
        mixer = AngularMixer(convolution, step.angular.filter, orientation_count)
        loader = _CotangentLoader(context, convolution, cotangent, blocks, mixer.plane_count)
        for orientation in range(orientation_count):
            stage.add_call(
                convolve_angles_adjoint,
                cotangents=loader.add_load(orientation),
                input_count=len(spectra),
                **mixer.add_responses(spectra, orientation),
            )
            for total, (rotated, responses) in zip(
                totals, mixer.list_responses(orientation), strict=True
            ):
                adjoint.add_filter(responses, rotated, total)
    else:
        loader = _CotangentLoader(context, convolution, cotangent, blocks, 1 if is_modulus else 2)
        responses = stage.allocate_scratch(2 * convolution.plane_size)
        point_count = convolution.plane_size // context.lane_count
        for orientation in range(orientation_count):
            if is_modulus:
                convolution.add_responses(spectra[0], orientation, responses)
                stage.add_call(
                    compute_modulus_adjoint,
                    responses=responses,
                    cotangents=loader.add_load(orientation),
                    point_count=point_count,
                )
            else:
                parts = loader.add_load(orientation)
                stage.add_call(
                    interleave_conjugates, target=responses, parts=parts, point_count=point_count
                )
            adjoint.add_filter(responses, orientation, totals[0])

    # Each unit stores its whole input tile. A last stage adds the samples that tiles share.
    rows, columns = tiling.axes
    results = TileResults(
        tiling.counts,
        (rows.input_size, columns.input_size),
        math.prod(sizes.values()),
        len(totals),
        1,
    )
    epilogue = StoreEpilogue(
        context, stage, results, (rows.count * rows.input_size, columns.count * columns.input_size)
    )
    for angle, total in enumerate(totals):
        adjoint.add_samples(total)
        epilogue.add_commands(angle, total, convolution.tables.pitch)
    tiles = epilogue.finish()
    sizes = sizes | ({step.angular.angle_axis: len(totals)} if step.angular else {})
    tiles = replace(tiles, axes=tuple(sizes), offsets=tiles.offsets.reshape(list(sizes.values())))
    return schedule_linear(
        context, tiles, list(map(_build_overlap_sum, plan.prologue, tiling.axes, strict=True))
    )


def _build_overlap_sum(prologue: Operator, axis: AxisTiling) -> Operator:
    """Return the adjoint of `prologue` followed by the extraction of the tiles."""
    indices = axis.compute_input_indices().ravel()
    (positions,) = np.nonzero(indices >= 0)
    entries = np.ones(len(positions)), (positions, indices[positions])
    extraction = sparse.csr_array(entries, (len(indices), axis.sampling.length))
    (name,) = prologue.input_axes
    return Operator.from_matrix(name, extraction @ prologue.matrix).transpose()


class _CotangentLoader:
    """Loads the cotangents of the moduli. With `blocks`, it expands those of their average."""

    def __init__(
        self,
        context: ScheduleContext,
        convolution: TileConvolution,
        value: PlanarValue,
        blocks: list[OperatorBlocks] | None,
        plane_count: int,
    ) -> None:
        stage, lane_count = convolution.stage, context.lane_count
        rows, columns = (axis.compute_output_indices() for axis in convolution.tiling.axes)
        self._operator = None
        if blocks:
            rows, columns = (each.outputs for each in blocks)
            row_blocks, column_blocks = (each.blocks.swapaxes(1, 2) for each in blocks)
            self._operator = TileOperator(
                stage, context.machine, row_blocks, column_blocks, plane_count
            )
        self._offsets = value.offsets.reshape(*value.offsets.shape[:2], -1)
        self._loader = TileLoader(stage, value, rows, columns, lane_count)
        self._pitch = columns.shape[1] * lane_count
        self._plane_size = rows.shape[1] * self._pitch
        self._planes = stage.allocate_scratch(plane_count * self._plane_size)
        if plane_count > self._offsets.shape[1]:  # no step reads the last moduli
            stage.add_call(
                fill_zeros,
                target=self._planes,
                vector_count=plane_count * self._plane_size // lane_count,
            )

    def add_load(self, orientation: int) -> Region:
        for plane, offsets in enumerate(self._offsets[orientation]):
            self._loader.add_load(
                offsets, self._planes.shift(plane * self._plane_size), self._pitch
            )
        if not self._operator:
            return self._planes
        self._operator.add_commands(self._planes)
        return self._operator.results


class _ConvolutionAdjoint:
    """The passes of a `TileConvolution`, transposed and in reverse order."""

    def __init__(self, convolution: TileConvolution) -> None:
        self._convolution, self._stage = convolution, convolution.stage
        self._stage.job_cycles *= 2
        self._stage.job_operations *= 2
        (rows, columns), tables = convolution.tiling.axes, convolution.tables
        self._complex_size = complex_size = 2 * convolution.lane_count
        self._pitch = pitch = pad_pitch(columns.size) * complex_size
        self._slots = self._stage.allocate_scratch(rows.size * pitch)
        self._column_tables = {
            "input_offsets": rows.locate_outputs(
                get_input_order(rows.size), columns.valid * complex_size
            ),
            "output_offsets": -get_output_order(rows.size) % rows.size * pitch,
        }
        self._row_tables = {
            "input_offsets": columns.locate_outputs(get_input_order(columns.size), complex_size),
            "output_offsets": np.argsort(get_input_order(columns.size))[
                -get_output_order(columns.size)
            ]
            * complex_size,
        }
        self._sums = [tables.build_adjoint_sums(k, pitch) for k in range(len(tables.products))]

        frequencies = get_input_order(rows.input_size)
        self._column_bins = (
            np.argsort(get_output_order(rows.input_size))[frequencies] * tables.pitch
        )
        self._column_samples = get_output_order(rows.input_size) * tables.pitch
        self._phases = tables.build_phases(frequencies)
        # Slot k loads bin k plus the conjugate of bin -k. One is stored, unless they coincide.
        positive = get_input_order(columns.input_size)
        negative = -positive % columns.input_size
        has_bin, has_conjugate = (1.0 * (k < tables.bin_count) for k in (positive, negative))
        self._real_row_tables = {
            "term_offsets": np.minimum(positive, negative).clip(max=tables.bin_count - 1)
            * complex_size,
            "term_weights": np.stack([has_bin + has_conjugate, has_bin - has_conjugate], axis=1),
            "output_offsets": get_output_order(columns.input_size) * convolution.lane_count,
        }

    def allocate_spectrum(self) -> Region:
        """Return a spectrum of zeros, to which `add_filter` adds."""
        size = self._convolution.tables.first_spare
        spectrum = self._stage.allocate_scratch(size)
        self._stage.add_call(
            fill_zeros, target=spectrum, vector_count=size // self._convolution.lane_count
        )
        return spectrum

    def add_filter(self, responses: Region, orientation: int, spectrum: Region) -> None:
        rows, columns = self._convolution.tiling.axes
        for source, line_stride, line_count, size, tables in (
            (responses, self._complex_size, columns.valid, rows.size, self._column_tables),
            (self._slots, self._pitch, rows.size, columns.size, self._row_tables),
        ):
            self._stage.add_call(
                transform_lines,
                source=source,
                source_line_stride=line_stride,
                target=self._slots,
                target_line_stride=line_stride,
                line_count=line_count,
                phases=NO_PHASES,
                work=self._convolution.inverse_work,
                size=size,
                pruned_side="input",
                **tables,
            )
        self._stage.add_call(
            sum_terms,
            source=self._slots,
            target=spectrum,
            accumulates=True,
            **self._sums[orientation],
        )

    def add_samples(self, spectrum: Region) -> None:
        """Replace `spectrum` by the cotangents of the tile's samples."""
        convolution, (rows, columns) = self._convolution, self._convolution.tiling.axes
        convolution.add_column_transform(
            spectrum, self._column_bins, self._column_samples, self._phases, "input"
        )
        self._stage.add_call(
            transform_real_rows_adjoint,
            tile=spectrum,
            pitch=convolution.tables.pitch,
            pair_count=align_rows(rows.input_size) // 2,
            work=convolution.forward_work,
            size=columns.input_size,
            **self._real_row_tables,
        )
