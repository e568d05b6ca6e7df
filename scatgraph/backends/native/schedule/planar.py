"""The memory layout of a step's result between stages."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scatgraph.arrays import Array, Integers
from scatgraph.backends.native.program import Buffer, Region
from scatgraph.sampling.grid import PLANE
from scatgraph.steps.types import ValueType


@dataclass(frozen=True)
class PlanarValue:
    """Row-major planes, each at its own offset. Permuting or repeating planes moves no data.

    A value without spatial axes has planes of one element.
    """

    source: Region | Array  # an array is a parameter, which all images share
    axes: tuple[str, ...]  # of `offsets`
    offsets: Integers
    plane_shape: tuple[int, int]
    pitch: int  # the distance between two rows

    @staticmethod
    def make_contiguous(
        source: Region | Array, sizes: Mapping[str, int], plane_shape: tuple[int, int]
    ) -> PlanarValue:
        offsets = np.arange(math.prod(sizes.values())).reshape(list(sizes.values())) * math.prod(
            plane_shape
        )
        return PlanarValue(source, tuple(sizes), offsets, plane_shape, plane_shape[1])

    @staticmethod
    def from_type(value_type: ValueType, source: Region | Array | None = None) -> PlanarValue:
        """Return the row-major layout of `value_type`, in `source` or in a new buffer."""
        sizes = value_type.sizes
        row_count, column_count = (sizes.pop(axis, 1) for axis in PLANE)
        if source is None:
            source = allocate_intermediate(math.prod(value_type.shape))
        return PlanarValue.make_contiguous(source, sizes, (row_count, column_count))

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.offsets.shape, strict=True))

    @property
    def plane_size(self) -> int:
        return math.prod(self.plane_shape)

    @property
    def image_stride(self) -> int:
        return self.source.buffer.size if isinstance(self.source, Region) else 0

    @property
    def has_contiguous_planes(self) -> bool:
        return self.pitch == self.plane_shape[1] or self.plane_shape[0] == 1

    def allocate_like(self) -> PlanarValue:
        region = allocate_intermediate(self.offsets.size * self.plane_size)
        return PlanarValue.make_contiguous(region, self.sizes, self.plane_shape)

    def arrange(self, axes: Sequence[str]) -> PlanarValue:
        """Return the value with `axes`, in that order. An axis that it lacks gets length 1."""
        present = [self.axes.index(axis) for axis in axes if axis in self.axes]
        sizes = self.sizes
        offsets = self.offsets.transpose(present).reshape([sizes.get(axis, 1) for axis in axes])
        return replace(self, axes=tuple(axes), offsets=offsets)

    def move_to_front(self, axis: str) -> PlanarValue:
        return self.arrange([axis, *(other for other in self.axes if other != axis)])


def allocate_intermediate(size: int) -> Region:
    return Region(Buffer("intermediate", size))
