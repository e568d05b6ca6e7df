"""Chooses the tiles of a wavelet convolution, by an estimate of their cost."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Integers
from scatgraph.backends.native.codegen.fft import count_arithmetic, estimate_operations
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.filters.kernel import Kernel, Taps
from scatgraph.sampling.grid import Sampling

# Few distinct sizes let different images share compiled kernels.
_TILE_SIZES = sorted({factor << power for factor in (4, 5, 6, 7, 9, 15) for power in range(1, 14)})
_MAX_UNCOMMON_SIZE = 32
# Several tiles would save little on a period of so few outputs, and one commutes with every shift.
_MAX_UNSPLIT_PERIOD = 48
# A tile's outermost output may miss this many error budgets of the filter. Those further in miss
# far less, so the whole tile stays within one.
_EDGE_ERROR_FACTOR = 4
_OPERATIONS_PER_CYCLE = 3.3
# The weight of images that come alone, for each that comes in a full chunk.
_SINGLE_IMAGE_WEIGHT = 0.1


@dataclass(frozen=True)
class AxisTiling:
    """`count` tiles along one axis. Each is a circular convolution with `size` outputs.

    Of those, a tile keeps `valid`, which start after `halo` and lie `output_step` apart.
    """

    sampling: Sampling
    size: int
    count: int = 1
    halo: int = 0
    output_step: int = 1
    period: int | None = None  # of the extended signal, if one tile holds a whole period

    @cached_property
    def valid(self) -> int:
        return -(-self.sampling.count // self.count)

    @cached_property
    def stride(self) -> int:
        return self.sampling.stride // self.output_step

    @cached_property
    def input_size(self) -> int:
        return self.size * self.stride

    @cached_property
    def distinct_input_count(self) -> int:
        """An upper bound. A single tile loads each sample once, however often it is mirrored."""
        return (
            min(self.input_size, self.sampling.length + 1) if self.count == 1 else self.input_size
        )

    @cached_property
    def is_mirrored(self) -> bool:
        """Whether the outputs that are not kept are the mirror images of those that are."""
        sampling = self.sampling
        is_centered = 2 * sampling.first + 1 == sampling.stride and self.size == 2 * self.valid
        return (
            bool(self.period)
            and sampling.boundary == "symmetric"
            and is_centered
            and self.output_step == 1
        )

    def locate_outputs(self, outputs: Integers, step: int) -> Integers:
        """Return the offset of each of `outputs` among the kept ones, `step` apart, or -1."""
        offsets = np.full(self.size, -1)
        offsets[self.halo + self.output_step * np.arange(self.valid)] = step * np.arange(self.valid)
        return offsets[outputs % self.size]

    def compute_output_indices(self) -> Integers:
        """Return the output at each kept position of each tile, or -1 past the last."""
        indices = np.arange(self.count * self.valid).reshape(self.count, -1)
        return np.where(indices < self.sampling.count, indices, -1)

    def compute_input_indices(self) -> Integers:
        """Return the sample at each position of each tile, or -1 for a zero."""
        starts = (np.arange(self.count) * self.valid - self.halo) * self.stride
        positions = math.floor(self.sampling.first) + starts[:, None] + np.arange(self.input_size)
        return self.sampling.resolve_positions(
            positions % self.period if self.period else positions
        )


class Workload(NamedTuple):
    """What a wavelet step does with each tile, for each image."""

    plane_count: int  # independent source planes
    angle_count: int  # source planes that one unit transforms together
    orientation_count: int
    paired_count: int  # the inverse transforms that a mirrored tile needs for all orientations
    output_cycles: float  # for each complex response that is kept
    is_adjoint: bool  # an adjoint needs a second spectrum and a second tile


@dataclass(frozen=True)
class Tiling:
    rows: AxisTiling
    columns: AxisTiling
    job_cycles: float
    job_operations: float
    working_bytes: int

    @property
    def axes(self) -> tuple[AxisTiling, AxisTiling]:
        return self.rows, self.columns

    @property
    def counts(self) -> tuple[int, int]:
        return self.rows.count, self.columns.count

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    def __str__(self) -> str:
        rows, columns = self.axes
        return (
            f"{rows.count}x{columns.count} tiles,"
            f" {rows.valid}x{columns.valid} of {rows.size}x{columns.size}"
        )


@lru_cache(maxsize=256)
def choose_tiling(
    kernel: Kernel,
    samplings: tuple[Sampling, ...],
    error: float,
    workload: Workload,
    machine: Machine,
    chunk_size: int,
) -> Tiling:
    """Return the cheapest tiling. It does not depend on the batch, so neither do the results."""
    band, lane_count = kernel.compute_bandwidth(error) / (2 * np.pi), machine.lane_count

    def estimate_cycles(tiling: Tiling) -> float:
        units = workload.plane_count * tiling.count
        jobs = math.ceil(units * chunk_size / lane_count) / chunk_size
        return tiling.job_cycles * (jobs + _SINGLE_IMAGE_WEIGHT * math.ceil(units / lane_count))

    candidates = (
        list(_list_axis_tilings(kernel, axis, each, error)) for axis, each in enumerate(samplings)
    )
    pairs = itertools.product(*candidates)
    return min(
        (_estimate_job(rows, columns, band, workload, machine) for rows, columns in pairs),
        key=estimate_cycles,
    )


def _list_axis_tilings(
    kernel: Kernel, axis: int, sampling: Sampling, error: float
) -> Iterator[AxisTiling]:
    period = sampling.length * (1 if sampling.boundary == "periodic" else 2)
    stride = math.gcd(sampling.stride, period)
    is_common_size = period // stride in _TILE_SIZES or period // stride <= _MAX_UNCOMMON_SIZE
    if (
        not isinstance(kernel, Taps)
        or sampling.boundary == "periodic"
        or (sampling.boundary != "zero" and is_common_size)
    ):
        yield AxisTiling(
            sampling, period // stride, output_step=sampling.stride // stride, period=period
        )
    is_small_period = sampling.boundary == "periodic" and period // stride <= _MAX_UNSPLIT_PERIOD
    if is_small_period or not isinstance(kernel, Taps):
        return
    radius, fraction = _compute_radius(kernel, axis, error * _EDGE_ERROR_FACTOR), sampling.first % 1
    before = math.ceil((radius - fraction) / sampling.stride)
    halo = before + math.ceil((radius + fraction + 1) / sampling.stride) - 1
    counts = set()
    for size in _TILE_SIZES:
        if size > halo and (count := math.ceil(sampling.count / (size - halo))) not in counts:
            counts.add(count)
            yield AxisTiling(sampling, size, count, before)
            if size > max(96, 6 * halo):
                break


@lru_cache(maxsize=256)
def _compute_radius(kernel: Taps, axis: int, error: float) -> float:
    """Return the offset past which one side of the filters has the relative L2 norm `error`."""
    energy = (np.abs(kernel.values) ** 2).sum(axis=(0, 2 - axis))
    dropped_count = np.count_nonzero(energy.cumsum() <= error**2 * energy.sum())
    return float(-kernel.get_offsets(axis)[dropped_count] + kernel.spacing - 1)


def _estimate_job(
    rows: AxisTiling, columns: AxisTiling, band: float, workload: Workload, machine: Machine
) -> Tiling:
    input_rows, input_columns = rows.distinct_input_count, columns.distinct_input_count
    bin_count = min(band, 0.5) * columns.input_size + 1
    filter_count = workload.paired_count if rows.is_mirrored else workload.orientation_count
    # Each pass, as its number of lines, their size, and the other operations for each point.
    cycles, operations = input_rows * (3.0 * input_columns + 100), 0.0
    for line_count, size, extra in (
        (input_rows / 2, columns.input_size, 8),
        (bin_count, rows.input_size, 4),
        (filter_count * rows.size, columns.size, 10),
        (filter_count * columns.valid, rows.size, 4),
    ):
        cycles += (
            line_count * (size * (estimate_operations(size) + extra) + 60) / _OPERATIONS_PER_CYCLE
        )
        operations += line_count * size * (count_arithmetic(size) + 3)
    cycles += workload.orientation_count * rows.valid * columns.valid * workload.output_cycles

    spectrum_size = rows.input_size * columns.input_size
    tile_size = rows.size * columns.valid
    work_size = 2 * machine.count_work_points(rows.size, columns.size)
    working_bytes = (
        workload.angle_count * spectrum_size + 3 * tile_size + work_size
    ) * machine.vector_bytes
    working_bytes *= 1 + workload.is_adjoint
    cycles *= machine.estimate_slowdown(working_bytes)
    return Tiling(
        rows,
        columns,
        cycles * workload.angle_count,
        operations * workload.angle_count,
        working_bytes,
    )
