"""The input and the result of a convolution strategy."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from scatgraph.arrays import Integers
from scatgraph.backends.tensor.ir.shapes import compute_volume, resolve_length
from scatgraph.backends.tensor.ir.tensor import Tensor
from scatgraph.backends.tensor.lowering import linear
from scatgraph.backends.tensor.lowering.value import merge_plane_subaxes
from scatgraph.filters.kernel import Kernel, Taps
from scatgraph.sampling import matrices
from scatgraph.sampling.grid import COLUMN, PLANE, ROW, Sampling
from scatgraph.sampling.operator import Operator

ORIENTATION = "orientation"  # the axis that strategies add, later renamed to the step's

# Row blocks are unrolled, so their count exceeds the maximum only to bound the size of each.
_MAX_ROW_BLOCKS = 32
_MAX_ROW_BLOCK_BYTES = 128 << 20


class UnsupportedConvolutionError(Exception):
    """A strategy does not support this convolution."""


@dataclass(frozen=True, eq=False)
class ConvolutionSchedule:
    """Computes the responses in row blocks, adding the axes `complex` and `orientation`.

    Rows and columns may be left in tiles, and may be padded past the last output.
    """

    detail: str
    build_row_block: Callable[[int], Tensor]
    row_block_count: int = 1
    sample_indices: tuple[Integers, ...] = ()  # storage indices of rows and columns, if permuted


@dataclass(frozen=True)
class Convolution:
    """Apply `prologue` to the rows and the columns, then evaluate `kernel` at `samplings`."""

    tensor: Tensor
    prologue: tuple[Operator, ...]
    kernel: Kernel
    samplings: tuple[Sampling, ...]
    error: float  # the relative error that each approximation may add
    growth: float = 1.0  # the factor by which the responses grow before their modulus
    row_blocks: tuple[Tensor, ...] = ()  # the row blocks that `tensor` concatenates, if any

    @property
    def signal_count(self) -> int:
        """The number of planes that one run filters."""
        plane_count = compute_volume(
            self.tensor.sizes[axis] for axis in self.tensor.get_other_axes(*PLANE)
        )
        return resolve_length(plane_count, self.tensor.cost_model.batch_size)

    def truncate_taps(self) -> Taps:
        """Return the kernel truncated to `error`, or raise if it has no finite support."""
        if not isinstance(self.kernel, Taps):
            raise UnsupportedConvolutionError("the filters have long tails in space")
        return self.kernel.truncate(self.error)

    def truncate_dense_taps(self) -> Taps:
        taps = self.truncate_taps()
        if taps.spacing > 1:
            raise UnsupportedConvolutionError("the filters are too wide")
        return taps

    def read_rows(self, positions: Integers) -> Tensor:
        """Return the extended signal at the row `positions`, reading only the row blocks needed."""
        input_rows = np.unique(self._get_read_operator(0, positions).matrix.indices)
        height = self.tensor.get_size(ROW) // max(len(self.row_blocks), 1)
        block_indices = np.unique(input_rows // height)
        if len(block_indices) == 0 or len(block_indices) >= len(self.row_blocks):
            return self.read_extended(self.tensor.arrange(ROW, ..., COLUMN), 0, positions)
        slices, kept_rows = [], []
        for block_index in block_indices:
            first, last = input_rows[input_rows // height == block_index][[0, -1]].tolist()
            block = merge_plane_subaxes(self.row_blocks[block_index]).arrange(ROW, ..., COLUMN)
            slices.append(block.slice(ROW, first % height, last + 1 - first))
            kept_rows.append(np.arange(first, last + 1))
        prologue = Operator.from_matrix(ROW, self.prologue[0].matrix[:, np.concatenate(kept_rows)])
        narrowed = replace(self, prologue=(prologue, self.prologue[1]))
        return narrowed.read_extended(slices[0].concat(*slices[1:], axis=ROW), 0, positions)

    def read_extended(self, tensor: Tensor, axis: int, positions: Integers) -> Tensor:
        """Return the signal at `positions` along `axis`, applying the boundary condition."""
        name = PLANE[axis]
        direct = linear.apply_operator(tensor, self._get_read_operator(axis, positions))
        distinct, inverse_indices = np.unique(positions, return_inverse=True)
        if self.prologue[axis].selected_indices is not None or len(distinct) == len(positions):
            return direct
        distinct_samples = self.read_extended(tensor, axis, distinct)
        return tensor.select_cheapest(
            [direct, distinct_samples.take(name, inverse_indices, **{name: len(positions)})]
        )

    def _get_read_operator(self, axis: int, positions: Integers) -> Operator:
        return _build_read_operator(
            self.prologue[axis], self.samplings[axis], positions.astype(int).tobytes()
        )

    def suggest_row_block_counts(self, filter_count: int) -> list[int]:
        """Return candidate row block counts, near that at which one block fits in the cache."""
        rows, columns = (sampling.count for sampling in self.samplings)
        element_count = rows * columns * self.signal_count * 2 * filter_count * self.growth
        response_bytes = element_count * self.tensor.cost_model.itemsize
        cache_bytes = self.tensor.cost_model.coefficients.cache_bytes
        max_count = min(
            max(_MAX_ROW_BLOCKS, math.ceil(response_bytes / _MAX_ROW_BLOCK_BYTES)), rows
        )
        return sorted(
            {
                min(math.ceil(response_bytes / cache_bytes * factor), max_count)
                for factor in (0.8, 3)
            }
        )


@lru_cache(maxsize=64)  # every row block reads the same columns
def _build_read_operator(prologue: Operator, sampling: Sampling, positions: bytes) -> Operator:
    extension = matrices.build_extension(sampling, np.frombuffer(positions, int))
    return prologue.compose(Operator.from_matrix(next(iter(prologue.output_axes)), extension))


type Strategy = Callable[[Convolution], Iterator[ConvolutionSchedule]]
