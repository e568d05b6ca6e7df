"""Sampling grids, and the boundary conditions that extend a signal past its ends."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from scatgraph.arrays import Floats, Integers
from scatgraph.sampling.length import Length, divide_up, require_fixed

# `symmetric` mirrors and repeats the edge sample; `reflect` mirrors and does not.
Boundary = Literal["symmetric", "reflect", "periodic", "zero"]

ROW, COLUMN = "row", "column"
PLANE = (ROW, COLUMN)


@dataclass(frozen=True)
class Axis:
    """`extent` samples, `stride` pixels apart, the first of them at pixel `first`.

    While `extent` is free, `first` omits the part of the offset that depends on the image size.
    """

    extent: Length
    stride: int = 1
    first: float = 0.0

    @property
    def count(self) -> int:
        return require_fixed(self.extent)

    @property
    def positions(self) -> Floats:
        """The position of each sample, in pixels of the image."""
        return self.first + self.stride * np.arange(self.count, dtype=float)

    def downsample(self, factor: int) -> Axis:
        """Return one sample for every `factor`, about the same centre, so flips keep the grid."""
        extent, offset = divide_up(self.extent, factor), 0.0
        if isinstance(extent, int):
            offset = (self.count - 1 - (extent - 1) * factor) / 2
        return Axis(extent, self.stride * factor, self.first + offset * self.stride)

    def sample_at(self, target: Axis, boundary: Boundary) -> Sampling:
        """Return the positions of `target` in units of this axis's samples."""
        first = (target.first - self.first) / self.stride
        return Sampling(self.extent, boundary, first, target.stride // self.stride, target.extent)


class Grid(NamedTuple):
    rows: Axis
    columns: Axis

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.count, self.columns.count

    @property
    def extents(self) -> tuple[Length, Length]:
        return self.rows.extent, self.columns.extent

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(extent, int) for extent in self.extents)

    @property
    def stride(self) -> str:
        """One number, unless the two axes differ."""
        return "x".join(dict.fromkeys(str(axis.stride) for axis in self))

    def __str__(self) -> str:
        rows, columns = self
        first = f" from ({rows.first:g}, {columns.first:g})" if self.is_fixed else ""
        return f"{rows.extent}x{columns.extent} at stride {self.stride}{first}"


@dataclass(frozen=True)
class Sampling:
    """The positions at which a stencil is evaluated along a signal, in that signal's samples."""

    input_extent: Length
    boundary: Boundary
    first: float
    stride: int
    output_extent: Length

    @property
    def length(self) -> int:
        """The number of input samples."""
        return require_fixed(self.input_extent)

    @property
    def count(self) -> int:
        """The number of output samples."""
        return require_fixed(self.output_extent)

    @property
    def positions(self) -> Floats:
        return Axis(self.count, self.stride, self.first).positions

    @property
    def between_samples(self) -> bool:
        return self.first % 1 != 0

    def get_first_tap_position(self, tap_count: int) -> int:
        """Return the first position that a centred filter of `tap_count` taps reads."""
        return round(self.first - (tap_count - 1) / 2)

    def resolve_positions(self, positions: Integers) -> Integers:
        """Return the index of the sample at each position of the extended signal; -1 for zero."""
        length = self.length
        match self.boundary:
            case "symmetric":
                return np.minimum(positions % (2 * length), (-1 - positions) % (2 * length))
            case "reflect":
                return np.minimum(positions % (2 * length - 2), -positions % (2 * length - 2))
            case "periodic":
                return positions % length
            case "zero":
                return np.where((positions >= 0) & (positions < length), positions, -1)
