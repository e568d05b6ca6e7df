"""Schedules a wavelet step as one stage, with the averages that consume it fused in."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from scatgraph.arrays import Integers
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.program import Region
from scatgraph.backends.native.schedule.angular import AngularMixer
from scatgraph.backends.native.schedule.context import ScheduleContext
from scatgraph.backends.native.schedule.convolution import TileConvolution
from scatgraph.backends.native.schedule.epilogues import AverageEpilogue, StoreEpilogue, TileResults
from scatgraph.backends.native.schedule.linear import schedule_linear
from scatgraph.backends.native.schedule.planar import PlanarValue
from scatgraph.backends.native.schedule.tile_operator import split_by_tile
from scatgraph.backends.native.schedule.tiling import Tiling, Workload, choose_tiling
from scatgraph.filters.angular import GroupFilter
from scatgraph.filters.decimation import find_decimation
from scatgraph.filters.kernel import Kernel, Taps
from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.length import require_fixed
from scatgraph.sampling.operator import Operator, split_operators
from scatgraph.sampling.stencils import ExplicitMatrix
from scatgraph.steps import ops
from scatgraph.steps.types import COMPLEX, PACKED

# From this stride on, downsampling with a Gaussian first costs less than larger transforms.
_MIN_DECIMATED_STRIDE = 8
# For each kept response: the cycles of storing or averaging it, and of each angular modulus.
_OUTPUT_CYCLES, _ANGULAR_MODULUS_CYCLES = 5, 8
_POINTS_PER_TASK = 8  # in a pass of an FFT


class WaveletPlan(NamedTuple):
    prologue: tuple[Operator, ...]
    kernel: Kernel
    tiling: Tiling
    description: str


class WaveletResults(NamedTuple):
    moduli: PlanarValue | None  # None if no consumer needs them stored
    fused: dict[ops.Step, PlanarValue]  # by consumer


def plan_wavelet(
    step: ops.WaveletConvolution, machine: Machine, chunk_size: int, is_adjoint: bool = False
) -> WaveletPlan:
    prologue, kernel, samplings, prefix = step.prologue, step.kernel, step.samplings, ""
    stride = samplings[0].stride
    if (
        stride >= _MIN_DECIMATED_STRIDE
        and isinstance(kernel, Taps)
        and (decimation := find_decimation(kernel, stride, step.error))
    ):
        prefilters = [
            decimation.build_prefilter(sampling, axis) for axis, sampling in enumerate(samplings)
        ]
        prologue = tuple(
            operator.compose(Operator.from_matrix(axis, matrix))
            for axis, operator, (matrix, _) in zip(PLANE, prologue, prefilters, strict=True)
        )
        kernel, samplings = decimation.taps, tuple(sampling for _, sampling in prefilters)
        prefix = f"{decimation.samples_per_output} samples of {stride}, then "

    angle_count, output_cycles = 1, float(_OUTPUT_CYCLES)
    if step.angular:
        angle_count = step.angular.filter.input_count
        output_cycles += _ANGULAR_MODULUS_CYCLES * step.angular.filter.output_count / angle_count
    plane_count = math.prod(step.operands[0].type.shape[:-2]) // angle_count
    orientation_count = step.wavelet.bank.orientations
    paired_count = len(kernel.mirror_pairs)
    if is_adjoint or step.angular or not isinstance(step, ops.WaveletModulus):
        paired_count = orientation_count
    workload = Workload(
        plane_count, angle_count, orientation_count, paired_count, output_cycles, is_adjoint
    )
    tiling = choose_tiling(kernel, samplings, step.error, workload, machine, chunk_size)
    return WaveletPlan(prologue, kernel, tiling, f"{prefix}{tiling}")


class WaveletStage(NamedTuple):
    """A stage on the tiles of a wavelet step's operand."""

    convolution: TileConvolution
    plane_offsets: Integers  # (input angle, unit's plane)
    source_sizes: dict[str, int]  # the axes of the units' planes

    def add_spectra(self) -> list[Region]:
        """Transform the operand's tiles, and return a spectrum for each input angle."""
        return list(map(self.convolution.add_forward, self.plane_offsets))


def start_wavelet_stage(
    context: ScheduleContext,
    step: ops.WaveletConvolution,
    plan: WaveletPlan,
    source: PlanarValue,
    min_width: int = 0,
) -> WaveletStage:
    selections = [x.selected_indices for x in plan.prologue if x.selected_indices is not None]
    if len(selections) < len(PLANE):
        source = schedule_linear(context, source, plan.prologue)
        selections = list(map(np.arange, source.plane_shape))
    angle_axis, tiling = step.angular.angle_axis if step.angular else "", plan.tiling
    source_sizes = {axis: size for axis, size in source.sizes.items() if axis != angle_axis}
    source_count = math.prod(source_sizes.values())
    stage = context.add_stage(
        f"wavelets of {step.layer}",
        source_count * tiling.count,
        tiling.job_cycles,
        tiling.job_operations,
        tiling.rows.size * tiling.columns.size // _POINTS_PER_TASK,
    )
    convolution = TileConvolution(
        stage, source, selections, plan.kernel, tiling, step.error, context.machine, min_width
    )
    plane_offsets = source.arrange([angle_axis, *source_sizes]).offsets.reshape(-1, source_count)
    return WaveletStage(convolution, plane_offsets, source_sizes)


def schedule_wavelet(
    context: ScheduleContext,
    step: ops.WaveletModulus,
    plan: WaveletPlan,
    source: PlanarValue,
    consumers: Sequence[ops.Step | None],
) -> WaveletResults:
    """Schedule `step`, and those of its `consumers` that fuse. None stands for a graph output."""
    convolution, _, sizes = started = start_wavelet_stage(context, step, plan, source)
    spectra = started.add_spectra()
    stage, tiling, orientation_count = (
        convolution.stage,
        plan.tiling,
        step.wavelet.bank.orientations,
    )
    averages = _find_fused_averages(consumers, tiling)
    is_stored = len(averages) < len(set(consumers))
    mixer = None
    if step.angular:
        summed = None if is_stored else _factor_angular_sums(averages, step.angular.filter)
        averages = summed or averages
        mixer = AngularMixer(
            convolution, step.angular.filter, orientation_count, summed is not None
        )

    rows, columns = tiling.axes
    results = TileResults(
        tiling.counts,
        (rows.valid, columns.valid),
        math.prod(sizes.values()),
        orientation_count,
        mixer.plane_count if mixer else 1,
    )
    epilogues: dict[tuple[Operator, ...], StoreEpilogue | AverageEpilogue] = {}
    if is_stored or not all(spatial for spatial, _ in averages.values()):
        epilogues[()] = StoreEpilogue(
            context, stage, results, (rows.sampling.count, columns.sampling.count)
        )
    for spatial, _ in averages.values():
        if spatial not in epilogues and (blocks := split_by_tile(spatial, tiling)):
            epilogues[spatial] = AverageEpilogue(context, stage, results, *blocks)
    slices = (
        mixer.add_moduli(spectra) if mixer else _add_moduli(convolution, spectra[0], plan.kernel)
    )
    for orientation, planes in slices:
        for epilogue in epilogues.values():
            epilogue.add_commands(orientation, planes)

    sizes = (
        sizes
        | {step.orientation_axis: orientation_count}
        | ({PACKED: mixer.packed_count} if mixer else {})
    )
    values = {key: _name_axes(epilogue.finish(), sizes) for key, epilogue in epilogues.items()}
    fused = {
        consumer: schedule_linear(context, values[spatial], others)
        for consumer, (spatial, others) in averages.items()
    }
    return WaveletResults(values[()] if is_stored else None, fused)


def schedule_responses(
    context: ScheduleContext, step: ops.WaveletConvolution, plan: WaveletPlan, source: PlanarValue
) -> PlanarValue:
    """Schedule a convolution whose complex responses are stored."""
    convolution, _, sizes = started = start_wavelet_stage(context, step, plan, source)
    (spectrum,) = started.add_spectra()
    (rows, columns), count = plan.tiling.axes, step.wavelet.bank.orientations
    results = TileResults(
        plan.tiling.counts, (rows.valid, columns.valid), math.prod(sizes.values()), count, 2, True
    )
    plane_shape = rows.sampling.count, columns.sampling.count
    epilogue = StoreEpilogue(context, convolution.stage, results, plane_shape)
    responses = convolution.stage.allocate_scratch(2 * convolution.plane_size)
    for orientation in range(count):
        convolution.add_responses(spectrum, orientation, responses)
        epilogue.add_commands(orientation, responses)
    value, sizes = epilogue.finish(), sizes | {step.orientation_axis: count, COMPLEX: 2}
    return replace(value, axes=tuple(sizes), offsets=value.offsets.reshape(list(sizes.values())))


def _add_moduli(
    convolution: TileConvolution, spectrum: Region, kernel: Kernel
) -> Iterator[tuple[int, Region]]:
    """Yield each orientation and its tile of moduli, which stays valid until the next."""
    groups = kernel.mirror_pairs
    if not convolution.tiling.rows.is_mirrored:
        groups = [(index,) for index in range(sum(map(len, groups)))]
    planes = convolution.stage.allocate_scratch(max(map(len, groups)) * convolution.plane_size)
    for group in groups:
        convolution.add_moduli(spectrum, group[0], planes, is_paired=len(group) > 1)
        for index, orientation in enumerate(group):
            yield orientation, planes.shift(index * convolution.plane_size)


type _Averages = dict[ops.Step, tuple[tuple[Operator, ...], list[Operator]]]


def _find_fused_averages(consumers: Sequence[ops.Step | None], tiling: Tiling) -> _Averages:
    """Return the spatial and the other operators of each consumer that can read tiles."""
    averages: _Averages = {}
    for consumer in consumers:
        if isinstance(consumer, ops.Linear):
            spatial, others = split_operators(consumer.operators)
            if not spatial or split_by_tile(spatial, tiling):
                averages[consumer] = spatial, others
    return averages


def _factor_angular_sums(averages: _Averages, group_filter: GroupFilter) -> _Averages | None:
    """Return `averages` on each filter's sum over the angles, if they depend on nothing else."""
    angle_count, factored = group_filter.bank.angle_count, {}
    filters = np.arange(group_filter.output_count) // angle_count
    for consumer, (spatial, others) in averages.items():
        operator = next((each for each in others if PACKED in each.input_axes), None)
        if operator is None:
            return None
        axes = {axis: require_fixed(size) for axis, size in operator.input_axes.items()}
        columns, position = (
            np.arange(operator.matrix.shape[1]).reshape(list(axes.values())),
            list(axes).index(PACKED),
        )
        matrix = operator.matrix.tocsc()
        if (
            abs(matrix - matrix[:, columns.take(filters * angle_count, position).ravel()]).max()
            > 1e-12
        ):
            return None
        # The window's moduli repeat after a half turn, and the kernel sums the whole circle.
        firsts = columns.take(np.unique(filters) * angle_count, position)
        shares = (
            np.moveaxis(np.ones(firsts.shape), position, -1) * np.bincount(filters) / angle_count
        )
        reduced = sparse.csr_array(
            matrix[:, firsts.ravel()] * np.moveaxis(shares, -1, position).ravel()
        )
        on_sums = replace(
            operator,
            input_axes=axes | {PACKED: group_filter.filter_count},
            stencil=ExplicitMatrix(reduced),
        )
        factored[consumer] = spatial, [on_sums if each is operator else each for each in others]
    return factored


def _name_axes(value: PlanarValue, sizes: dict[str, int]) -> PlanarValue:
    offsets = value.offsets[..., : sizes.get(PACKED, 1)].reshape(list(sizes.values()))
    return replace(value, axes=tuple(sizes), offsets=offsets)
