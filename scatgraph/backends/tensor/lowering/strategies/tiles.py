"""Overlap-save convolution in a real Fourier basis. Its constants are independent of image size.

Along each axis, a filter of stride d is the sum of d polyphase filters of stride one. A tile of
each phase is transformed. For each pair of frequencies, one small matrix then applies all
orientations and sums the phases. The inverse transform computes only the outputs that have not
wrapped around. Cosines and sines are even and odd about the middle of the outputs, so each is
evaluated on half of them: their sum and their difference are the two halves.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from scatgraph.arrays import Floats, Integers
from scatgraph.backends.tensor.ir.tensor import Tensor
from scatgraph.backends.tensor.ir.values import DeferredValue
from scatgraph.backends.tensor.lowering.strategies.convolution import (
    ORIENTATION,
    Convolution,
    ConvolutionSchedule,
)
from scatgraph.backends.tensor.lowering.value import (
    compute_split_tile_indices,
    get_half_axis,
    get_tile_axis,
)
from scatgraph.filters.kernel import Taps
from scatgraph.sampling.grid import COLUMN, PLANE, ROW, Sampling
from scatgraph.steps.types import COMPLEX

# The candidate output counts along a tile's side. Larger tiles have less halo overhead, but a
# higher transform cost for each sample.
_TILE_SIZES = (16, 24, 32, 48, 64, 128)
_TILE_TO_HALO_RATIOS = (1.5, 4)
_UNFOLDING = np.kron([[1.0, 1], [1, -1]], [[1, 1], [1, -1]])


@dataclass(frozen=True)
class Tiling:
    """One axis of one row block: `tile_count` tiles of `output_count` outputs each."""

    tile_count: int
    output_count: int
    stride: int
    tap_count: int

    @staticmethod
    def from_length(length: int, tile_count: int, stride: int, tap_count: int) -> Tiling:
        return Tiling(tile_count, 2 * math.ceil(length / tile_count / 2), stride, tap_count)

    @property
    def lag_count(self) -> int:
        """The number of taps in one polyphase filter."""
        return math.ceil(self.tap_count / self.stride)

    @property
    def bin_count(self) -> int:
        return math.ceil((self.output_count + self.lag_count - 1) / 2)

    @property
    def period(self) -> int:
        return 2 * self.bin_count

    def compute_positions(self, sampling: Sampling, first_tile: int) -> Integers:
        """Return the input positions of the tiles, flattened from (sample, phase, tile)."""
        sample, phase, tile = np.indices((self.period, self.stride, self.tile_count))
        steps = (first_tile + tile) * self.output_count + sample
        return np.ravel(
            sampling.get_first_tap_position(self.tap_count) + steps * self.stride + phase
        )


def generate_tiles_schedules(convolution: Convolution) -> Iterator[ConvolutionSchedule]:
    taps = convolution.truncate_dense_taps()
    for tilings, block_count in dict(_generate_tilings(convolution, taps)).items():
        row_tiling, column_tiling = tilings
        detail = f"{row_tiling.output_count}x{column_tiling.output_count}"
        detail += f" of {row_tiling.period}x{column_tiling.period}"
        pairs = zip(convolution.samplings, tilings, strict=True)
        sample_indices = tuple(
            compute_split_tile_indices(sampling.count, tiling.output_count)
            for sampling, tiling in pairs
        )
        yield ConvolutionSchedule(
            detail,
            partial(_build_row_block, convolution, taps, tilings),
            block_count,
            sample_indices,
        )


def _generate_tilings(
    convolution: Convolution, taps: Taps
) -> Iterator[tuple[tuple[Tiling, ...], int]]:
    """Yield the candidate tilings of one row block, each with its row block count."""
    rows, columns = convolution.samplings
    halo = min(max(taps.shape[0] // rows.stride, 8), _TILE_SIZES[-1])
    min_size, max_size = (halo * multiple for multiple in _TILE_TO_HALO_RATIOS)
    for tile_size in (tile_size for tile_size in _TILE_SIZES if min_size <= tile_size <= max_size):
        count = math.ceil(columns.count / tile_size)
        column_tiling = Tiling.from_length(columns.count, count, columns.stride, taps.shape[1])
        for target_block_count in convolution.suggest_row_block_counts(len(taps.values)):
            count = math.ceil(rows.count / tile_size / target_block_count)
            block_count = math.ceil(rows.count / tile_size / count)
            row_tiling = Tiling.from_length(
                math.ceil(rows.count / block_count), count, rows.stride, taps.shape[0]
            )
            yield (row_tiling, column_tiling), block_count


def _build_row_block(
    convolution: Convolution, taps: Taps, tilings: tuple[Tiling, ...], index: int
) -> Tensor:
    row_tiling, column_tiling = tilings
    rows = convolution.read_rows(
        row_tiling.compute_positions(convolution.samplings[0], index * row_tiling.tile_count)
    )
    spectrum = _transform_tiles(rows, ROW, row_tiling).arrange(COLUMN, ...)
    columns = convolution.read_extended(
        spectrum, 1, column_tiling.compute_positions(convolution.samplings[1], 0)
    )
    spectrum = _transform_tiles(columns, COLUMN, column_tiling)

    inputs = {
        "row_wave": 2,
        "row_phase": row_tiling.stride,
        "column_wave": 2,
        "column_phase": column_tiling.stride,
    }
    waves, bins = (
        {"row_out": 2, "column_out": 2},
        {"row_bin": row_tiling.bin_count, "column_bin": column_tiling.bin_count},
    )
    outputs = {COMPLEX: 2, ORIENTATION: len(taps.values)}
    matrices = DeferredValue(_compute_filter_matrices, (taps, tilings))
    filters = spectrum.make_constant(matrices, **waves, **bins, **outputs, **inputs)
    # The output waves are broadcast axes, so that they are outermost in the result.
    spectrum = spectrum.merge([], "row_out").merge([], "column_out")
    spectrum = spectrum.arrange(*waves, *bins, *inputs, get_tile_axis(ROW), ...)
    response = spectrum.contract_in_place(filters, *inputs)

    for axis, tiling in ((COLUMN, column_tiling), (ROW, row_tiling)):
        sizes = {f"{axis}_bin": tiling.bin_count, f"{axis}_out": 2, axis: tiling.output_count // 2}
        synthesis = response.make_constant(
            DeferredValue(_compute_waves, (tiling, sizes[axis])), **sizes
        )
        response = response.contract_in_place(synthesis, f"{axis}_bin")
    halves = dict.fromkeys(map(get_half_axis, PLANE), 2)
    return response.contract_in_place(response.make_constant(_UNFOLDING, **halves, **waves), *waves)


def _transform_tiles(tensor: Tensor, name: str, tiling: Tiling) -> Tensor:
    """Transform each phase of each tile, along an axis gathered at the tiling's positions."""
    sizes = {
        name: tiling.period,
        f"{name}_phase": tiling.stride,
        get_tile_axis(name): tiling.tile_count,
    }
    tiled = tensor.split(name, **sizes)
    waves = {f"{name}_bin": tiling.bin_count, f"{name}_wave": 2, name: tiling.period}
    return tiled.contract_in_place(
        tiled.make_constant(DeferredValue(_compute_waves, (tiling, tiling.period)), **waves), name
    )


def _compute_waves(tiling: Tiling, sample_count: int) -> Floats:
    """Return the cropped orthonormal basis (bin, wave, sample). Bin 0's sine is at Nyquist."""
    offsets = np.arange(tiling.period) - (tiling.output_count - 1) / 2
    angles = 2 * np.pi * np.outer(np.arange(tiling.bin_count), offsets) / tiling.period
    waves = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    waves[0, 1] = np.sin(np.pi * offsets)
    return np.asarray(waves / np.linalg.norm(waves, axis=-1, keepdims=True))[..., :sample_count]


def _compute_shift_matrices(tiling: Tiling) -> Floats:
    """Return the action of a shift by each lag on each bin's two waves: (bin, out, in, lag)."""
    waves = _compute_waves(tiling, tiling.period)
    shifted = np.stack([np.roll(waves, -lag, axis=-1) for lag in range(tiling.lag_count)])
    return np.asarray(np.einsum("bos,lbis->boil", waves, shifted))


def _compute_filter_matrices(taps: Taps, tilings: tuple[Tiling, ...]) -> Floats:
    row_tiling, column_tiling = tilings
    padding = [(0, tiling.lag_count * tiling.stride - tiling.tap_count) for tiling in tilings]
    weights = np.pad(taps.to_correlation_weights(), [(0, 0), (0, 0), *padding])
    phases = weights.reshape(
        -1, row_tiling.lag_count, row_tiling.stride, column_tiling.lag_count, column_tiling.stride
    )
    # Bins K, L; waves out A, B and in a, b; lags u, v; phases p, q; filter f.
    operands = _compute_shift_matrices(row_tiling), _compute_shift_matrices(column_tiling), phases
    return np.asarray(np.einsum("KAau,LBbv,fupvq->ABKLfapbq", *operands, optimize=True))
