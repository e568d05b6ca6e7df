"""A step's result during lowering, with its deferred scaling and reordering."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from scatgraph.arrays import Integers
from scatgraph.backends.tensor.ir.tensor import Tensor
from scatgraph.sampling.grid import COLUMN, ROW
from scatgraph.sampling.operator import Operator
from scatgraph.steps.types import COMPLEX

# An axis may be stored in tiles, and each tile in two halves, of which the second is reversed.
get_tile_axis, get_half_axis = "{}_tile".format, "{}_half".format


@dataclass(frozen=True)
class LoweredValue:
    tensor: Tensor
    # A factor for each channel of each image, which the consumer applies in its own layout.
    scale: Tensor | None = None
    # The storage index of each sample, along each axis that is tiled, permuted or padded.
    sample_indices: Mapping[str, Integers] = field(default_factory=dict)
    # The row blocks that `tensor` concatenates. Reading them directly avoids the concatenation.
    row_blocks: tuple[Tensor, ...] = ()

    def gather_samples(self) -> Tensor:
        """Return the tensor with its samples in order, without tiles or padding."""
        tensor = merge_plane_subaxes(self.tensor)
        for axis, sample_indices in self.sample_indices.items():
            tensor = tensor.take(axis, sample_indices, **{axis: len(sample_indices)})
        return tensor

    def adapt_operator(self, operator: Operator) -> Operator:
        """Return `operator`, reindexed to read the samples at their storage indices."""
        for axis in self.sample_indices.keys() & operator.input_axes:
            length = self.tensor.get_size(*_get_subaxes(self.tensor, axis))
            operator = operator.with_input_layout(self.sample_indices[axis], length)
        return operator

    def materialize_tensor(self) -> Tensor:
        """Return the tensor with its samples in order and `scale` applied."""
        return self.gather_samples() if self.scale is None else self.gather_samples() * self.scale

    def apply_scale(self) -> LoweredValue:
        """Return the value with no multiplication pending."""
        return self if self.scale is None else LoweredValue(self.materialize_tensor())


def merge_subaxes(tensor: Tensor, axis: str) -> Tensor:
    """Return `tensor` with the tile and half axes of `axis` merged into `axis`."""
    if len(subaxes := _get_subaxes(tensor, axis)) <= 1:
        return tensor
    layouts = (
        tensor.make_adjacent(subaxes),
        tensor.arrange(*subaxes, ...),
        tensor.arrange(..., *subaxes),
    )
    return tensor.select_cheapest(layouts).merge(subaxes, axis)


def merge_plane_subaxes(tensor: Tensor) -> Tensor:
    """Return `tensor` with a single row axis and a single column axis."""
    rows, columns = _get_subaxes(tensor, ROW), _get_subaxes(tensor, COLUMN)
    if len(columns) > 1:
        tensor = tensor.arrange(*rows, ..., *columns)
    return merge_subaxes(merge_subaxes(tensor, ROW), COLUMN)


def compute_split_tile_indices(sample_count: int, tile_size: int) -> Integers:
    """Return the storage indices of `sample_count` samples.

    Each tile of `tile_size` samples stores its second half reversed.
    """
    tile_indices, offsets = np.divmod(np.arange(sample_count), tile_size)
    half_size = math.ceil(tile_size / 2)
    return np.asarray(
        tile_indices * 2 * half_size
        + np.where(offsets < half_size, offsets, half_size + tile_size - 1 - offsets)
    )


def _get_subaxes(tensor: Tensor, axis: str) -> list[str]:
    return [
        subaxis
        for subaxis in (get_tile_axis(axis), get_half_axis(axis), axis)
        if subaxis in tensor.sizes
    ]


def average_axes(tensor: Tensor, *axes: str) -> Tensor:
    """Average over `axes`, one at a time, which keeps sums short and rounding errors small."""
    for axis in [axis for axis in tensor.axes if axis in axes]:
        tensor = tensor.sum(axis, 1 / tensor.get_size(axis))
    return tensor


def compute_modulus(tensor: Tensor) -> Tensor:
    return (tensor * tensor).sum(COMPLEX).apply("sqrt")
