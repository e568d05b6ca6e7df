"""Schedules the FFTs of a wavelet convolution, on one tile in each lane."""

from collections.abc import Sequence

import numpy as np

from scatgraph.arrays import Floats, Integers
from scatgraph.backends.native.codegen.fft import get_input_order, get_output_order
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.kernels.spectral import (
    filter_rows,
    sum_terms,
    transform_lines,
    transform_real_rows,
)
from scatgraph.backends.native.program import Command, Region, Stage, call_kernel
from scatgraph.backends.native.schedule.filter_tables import (
    AxisSpectrum,
    align_rows,
    build_filter_tables,
    pad_pitch,
)
from scatgraph.backends.native.schedule.planar import PlanarValue
from scatgraph.backends.native.schedule.tile_loader import TileLoader
from scatgraph.backends.native.schedule.tiling import Tiling
from scatgraph.filters.kernel import Kernel

NO_PHASES = np.zeros(1)


class TileConvolution:
    """Adds to `stage` a forward transform for each source plane, and an inverse for each filter.

    `selections` holds, for each axis, the sample of `source` at each index of the signal.
    """

    def __init__(
        self,
        stage: Stage,
        source: PlanarValue,
        selections: Sequence[Integers],
        kernel: Kernel,
        tiling: Tiling,
        error: float,
        machine: Machine,
        min_width: int = 0,
    ) -> None:
        self.stage, self.tiling, self.lane_count = stage, tiling, machine.lane_count
        rows, columns = tiling.axes
        (row_samples, row_positions), (column_samples, column_positions) = (
            _remove_repeats(np.append(selection, -1)[axis.compute_input_indices()])
            for axis, selection in zip(tiling.axes, selections, strict=True)
        )
        row_count = align_rows(row_samples.shape[1])
        row_samples = row_samples.take(range(row_count), axis=1, mode="clip")
        self._loader = TileLoader(stage, source, row_samples, column_samples, self.lane_count)
        self._column_commands: dict[tuple[Region, int], Command] = {}
        self._pair_count = row_count // 2
        spectra = (
            AxisSpectrum(each.input_size, each.size, each.sampling.first % 1)
            for each in tiling.axes
        )
        self.tables = tables = build_filter_tables(
            kernel, *spectra, max(column_samples.shape[1], min_width), error, machine
        )

        # The forward passes may also use the memory of the half-inverted tile as work.
        complex_size = 2 * self.lane_count
        self._pitch = pad_pitch(columns.valid) * complex_size
        inverse_work = machine.count_work_points(rows.size, columns.size) * complex_size
        forward_work = machine.count_work_points(
            rows.input_size, columns.input_size, is_minimal=True
        )
        shared_size = inverse_work + rows.size * self._pitch
        self.forward_work = stage.allocate_scratch(max(shared_size, forward_work * complex_size))
        self.inverse_work = self.forward_work.take(inverse_work)
        self._half_inverted = self.forward_work.shift(inverse_work)

        self._row_samples = column_positions[get_input_order(columns.input_size)] * self.lane_count
        frequencies = np.outer(np.arange(tables.bin_count), [1, -1])
        self._bin_slots = np.argsort(get_output_order(columns.input_size))[frequencies]
        self._column_samples = row_positions[get_input_order(rows.input_size)] * tables.pitch
        self._column_bins = np.arange(rows.input_size) * tables.pitch
        self._phases = tables.build_phases(get_output_order(rows.input_size))
        self._column_inputs = get_input_order(rows.size) * self._pitch
        self._row_outputs = columns.locate_outputs(-get_output_order(columns.size), complex_size)
        outputs, width = -get_output_order(rows.size), columns.valid * self.lane_count
        self._response_outputs = rows.locate_outputs(outputs, 2 * width)
        self._modulus_outputs = rows.locate_outputs(outputs, width)
        # The second half of a mirrored period is the mirror image of another orientation's moduli.
        mirrored = rows.locate_outputs(-1 - outputs, width) + rows.valid * width
        self._paired_outputs = np.where(self._modulus_outputs < 0, mirrored, self._modulus_outputs)

    @property
    def plane_size(self) -> int:
        """The elements of one tile of moduli."""
        return self.tiling.rows.valid * self.tiling.columns.valid * self.lane_count

    def add_forward(self, plane_offsets: Integers) -> Region:
        """Transform each unit's tile of the planes at `plane_offsets`, and return its spectrum."""
        stage, tables = self.stage, self.tables
        spectrum = stage.allocate_scratch(tables.spectrum_size)
        self._loader.add_load(plane_offsets, spectrum, tables.pitch)
        stage.add_call(
            transform_real_rows,
            tile=spectrum,
            pitch=tables.pitch,
            pair_count=self._pair_count,
            input_offsets=self._row_samples,
            bin_slots=self._bin_slots,
            bin_count=tables.bin_count,
            work=self.forward_work,
            size=self.tiling.columns.input_size,
        )
        self.add_column_transform(
            spectrum, self._column_samples, self._column_bins, self._phases, "output"
        )
        return spectrum

    def add_column_transform(
        self,
        spectrum: Region,
        input_offsets: Integers,
        output_offsets: Integers,
        phases: Floats | None,
        phased_side: str,
    ) -> None:
        """Transform the columns of `spectrum` in place."""
        self.stage.add_call(
            transform_lines,
            source=spectrum,
            source_line_stride=2 * self.lane_count,
            input_offsets=input_offsets,
            target=spectrum,
            target_line_stride=2 * self.lane_count,
            output_offsets=output_offsets,
            line_count=self.tables.bin_count,
            phases=NO_PHASES if phases is None else phases,
            work=self.forward_work,
            size=self.tiling.rows.input_size,
            phased_side=None if phases is None else phased_side,
        )

    def add_responses(self, spectrum: Region, orientation: int, target: Region) -> None:
        """Write the kept responses to one filter as a contiguous complex tile."""
        self._add_inverse(spectrum, orientation, target, self._response_outputs, False)

    def add_moduli(
        self, spectrum: Region, orientation: int, target: Region, is_paired: bool
    ) -> None:
        """Write a tile of moduli. If `is_paired`, that of the mirrored filter follows it."""
        outputs = self._paired_outputs if is_paired else self._modulus_outputs
        self._add_inverse(spectrum, orientation, target, outputs, True)

    def _add_inverse(
        self,
        spectrum: Region,
        orientation: int,
        target: Region,
        output_offsets: Integers,
        takes_modulus: bool,
    ) -> None:
        (rows, columns), (sums, terms) = self.tiling.axes, self.tables.products[orientation]
        if sums["target_offsets"].size:
            self.stage.add_call(
                sum_terms, source=spectrum, target=spectrum, accumulates=False, **sums
            )
        self.stage.add_call(
            filter_rows,
            spectrum=spectrum,
            row_count=rows.size,
            target=self._half_inverted,
            target_pitch=self._pitch,
            output_offsets=self._row_outputs,
            work=self.inverse_work,
            size=columns.size,
            **terms,
        )
        if (key := (target, id(output_offsets))) not in self._column_commands:
            self._column_commands[key] = self._call_column_inverse(
                target, output_offsets, takes_modulus
            )
        self.stage.commands.append(self._column_commands[key])

    def _call_column_inverse(
        self, target: Region, output_offsets: Integers, takes_modulus: bool
    ) -> Command:
        rows, columns = self.tiling.axes
        return call_kernel(
            transform_lines,
            source=self._half_inverted,
            source_line_stride=2 * self.lane_count,
            input_offsets=self._column_inputs,
            target=target,
            target_line_stride=self.lane_count * (1 if takes_modulus else 2),
            output_offsets=output_offsets,
            line_count=columns.valid,
            phases=NO_PHASES,
            work=self.inverse_work,
            size=rows.size,
            pruned_side="output",
            takes_modulus=takes_modulus,
        )


def _remove_repeats(indices: Integers) -> tuple[Integers, Integers]:
    """Return the samples to load for each tile, and the index of each position among them."""
    if len(indices) > 1:
        return indices, np.arange(indices.shape[1])
    distinct, positions = np.unique(indices[0], return_inverse=True)
    return distinct[None], positions
