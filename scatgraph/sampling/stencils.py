"""Linear maps along one axis, described by their parameters. Matrices are built on demand."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import sparse

from scatgraph.arrays import Array, Floats
from scatgraph.sampling import matrices
from scatgraph.sampling.grid import Sampling
from scatgraph.sampling.length import Length, get_lower_bound, require_fixed
from scatgraph.sampling.matrices import Matrix

# The relative weight below which float64 does not resolve a tap.
NEGLIGIBLE = 1e-14
_HALF_BAND_RADIUS, _HALF_BAND_KAISER_BETA = 6, 7.0


class Stencil(ABC):
    """An immutable description of a linear map. Equal descriptions share one matrix."""

    @property
    @abstractmethod
    def shape(self) -> tuple[Length, Length]:
        """The numbers of outputs and of inputs."""

    @abstractmethod
    def build_matrix(self) -> Matrix: ...

    @property
    def is_selection(self) -> bool:
        """Whether each output is a copy of one input."""
        return False

    def estimate_entry_count(self) -> int:
        """Return about how many numbers `build_matrix` computes, without computing them."""
        return max(map(get_lower_bound, self.shape))

    def with_error(self, error: float) -> Stencil:
        """Return the stencil without the tails that lie under `error` times its peak."""
        return self


@lru_cache(maxsize=64)
def get_matrix(stencil: Stencil) -> Matrix:
    return stencil.build_matrix()


@dataclass(frozen=True)
class SampledStencil(Stencil):
    """A stencil that is evaluated at evenly spaced positions of the extended signal."""

    sampling: Sampling

    @property
    def shape(self) -> tuple[Length, Length]:
        return self.sampling.output_extent, self.sampling.input_extent


@dataclass(frozen=True)
class Extension(SampledStencil):
    """Reads the extended signal: padding, cropping, or the identity."""

    @property
    def is_selection(self) -> bool:
        return self.sampling.boundary != "zero" or is_identity(self)

    def build_matrix(self) -> Matrix:
        return matrices.build_extension(self.sampling, self.sampling.positions.astype(int))


@dataclass(frozen=True)
class Gaussian(SampledStencil):
    """A Gaussian of sum one, with `dilation - 1` zeros between its taps."""

    deviation: float
    dilation: int = 1
    error: float = NEGLIGIBLE

    def build_matrix(self) -> Matrix:
        sampling = self.sampling
        taps = matrices.compute_gaussian_taps(self.deviation, self.error, sampling.between_samples)
        start = sampling.get_first_tap_position((len(taps) - 1) * self.dilation + 1)
        starts = start + sampling.stride * np.arange(sampling.count)
        indices = sampling.resolve_positions(starts[:, None] + self.dilation * np.arange(len(taps)))
        return matrices.build_weighted_sum(indices, taps, sampling.length)

    def estimate_entry_count(self) -> int:
        radius = matrices.compute_gaussian_radius(self.deviation, self.error)
        return get_lower_bound(self.sampling.output_extent) * math.ceil(2 * radius)

    def with_error(self, error: float) -> Stencil:
        return replace(self, error=error)


@dataclass(frozen=True)
class HalfBand(SampledStencil):
    """The low-pass filter before a halving of an even length.

    It keeps the lowest quarter of the frequencies, and rejects their aliases, to within 0.1%.
    """

    def build_matrix(self) -> Matrix:
        offsets = matrices.compute_centered_offsets(_HALF_BAND_RADIUS, between_samples=True)
        taps = np.sinc(offsets / 2) * np.kaiser(len(offsets), _HALF_BAND_KAISER_BETA)
        positions = np.rint(self.sampling.positions[:, None] + offsets).astype(int)
        indices = self.sampling.resolve_positions(positions)
        return matrices.build_weighted_sum(indices, taps / taps.sum(), self.sampling.length)


@dataclass(frozen=True)
class CellMean(SampledStencil):
    """The mean over a cell, `size` samples wide, around each output, weighted by overlap."""

    size: int
    is_centered: bool  # on the input; otherwise the first cell starts at the first sample

    def build_matrix(self) -> Matrix:
        positions, overlap = _list_cell_members(self.sampling, self.size)
        return matrices.build_interior_mean(positions, overlap, self.sampling.length)


@dataclass(frozen=True)
class OffsetCellMean(SampledStencil):
    """The mean over cells, one stride wide, at any offset. The edge samples extend the signal."""

    def build_matrix(self) -> Matrix:
        sampling = self.sampling
        positions, overlap = _list_cell_members(sampling, sampling.stride)
        indices = positions.astype(int).clip(0, sampling.length - 1)
        return matrices.build_weighted_sum(indices, overlap / sampling.stride, sampling.length)


def _list_cell_members(sampling: Sampling, size: int) -> tuple[Array, Floats]:
    """Return the positions that each cell of `size` samples covers, and their overlap with it."""
    centers = sampling.positions[:, None]
    positions = np.floor(centers - (size - 1) / 2) + np.arange(size + 1)
    return positions, np.clip((size + 1) / 2 - np.abs(positions - centers), 0, 1)


@dataclass(frozen=True)
class Interpolation(Stencil):
    """Linear interpolation, widened when it shrinks the signal so that it does not alias."""

    input_extent: Length
    output_extent: Length

    @property
    def shape(self) -> tuple[Length, Length]:
        return self.output_extent, self.input_extent

    def build_matrix(self) -> Matrix:
        output_count, input_count = map(require_fixed, self.shape)
        width = max(input_count / output_count, 1)
        centers = (np.arange(output_count)[:, None] + 0.5) * input_count / output_count - 0.5
        positions = np.ceil(centers - width) + np.arange(math.ceil(2 * width) + 1)
        weights = np.maximum(1 - np.abs(positions - centers) / width, 0)
        return matrices.build_interior_mean(positions, weights, input_count)


@dataclass(frozen=True)
class Upsampling(Stencil):
    """Linear interpolation, at each pixel, of samples `stride` pixels apart. The ends repeat."""

    input_extent: Length
    output_extent: Length
    stride: int
    first: float | None  # the pixel of the first sample; None if both axes have one centre

    @property
    def shape(self) -> tuple[Length, Length]:
        return self.output_extent, self.input_extent

    def build_matrix(self) -> Matrix:
        output_count, input_count = map(require_fixed, self.shape)
        margin = (output_count - 1 - (input_count - 1) * self.stride) / 2
        pixels = np.arange(output_count)[:, None] - (margin if self.first is None else self.first)
        centers = np.clip(pixels / self.stride, 0, input_count - 1)
        positions = np.floor(centers) + np.arange(2)
        return matrices.build_interior_mean(positions, 1 - np.abs(positions - centers), input_count)


@dataclass(frozen=True)
class CenterCrop(Stencil):
    """The `size` samples in the middle of an axis whose length is free."""

    input_extent: Length
    size: int

    @property
    def shape(self) -> tuple[Length, Length]:
        return self.size, self.input_extent

    def build_matrix(self) -> Matrix:
        count = require_fixed(self.input_extent)
        return matrices.build_selection((count - self.size) // 2 + np.arange(self.size), count)


@dataclass(frozen=True)
class Mean(Stencil):
    """The mean over the whole axis."""

    input_extent: Length

    @property
    def shape(self) -> tuple[Length, Length]:
        return 1, self.input_extent

    def build_matrix(self) -> Matrix:
        count = require_fixed(self.input_extent)
        return matrices.build_weighted_sum(np.arange(count)[None], 1 / count, count)


@dataclass(frozen=True)
class Composition(Stencil):
    """`first`, then `second`."""

    first: Stencil
    second: Stencil

    @property
    def shape(self) -> tuple[Length, Length]:
        return self.second.shape[0], self.first.shape[1]

    @property
    def is_selection(self) -> bool:
        return self.first.is_selection and self.second.is_selection

    def build_matrix(self) -> Matrix:
        return sparse.csr_array(get_matrix(self.second) @ get_matrix(self.first)).sorted_indices()

    def estimate_entry_count(self) -> int:
        return self.first.estimate_entry_count() + self.second.estimate_entry_count()

    def with_error(self, error: float) -> Stencil:
        return Composition(self.first.with_error(error), self.second.with_error(error))


@dataclass(frozen=True, eq=False)
class ExplicitMatrix(Stencil):
    """A given matrix, for axes whose length does not depend on the image size."""

    matrix: Matrix

    @property
    def shape(self) -> tuple[Length, Length]:
        return int(self.matrix.shape[0]), int(self.matrix.shape[1])

    @property
    def is_selection(self) -> bool:
        return bool((np.diff(self.matrix.indptr) == 1).all() and (self.matrix.data == 1).all())

    def build_matrix(self) -> Matrix:
        return self.matrix


def is_identity(stencil: Stencil) -> bool:
    output_extent, input_extent = stencil.shape
    return (
        isinstance(stencil, Extension)
        and stencil.sampling.first == 0
        and output_extent == input_extent
    )


def make_identity(extent: Length) -> Stencil:
    return Extension(Sampling(extent, "zero", 0, 1, extent))
