"""Linear operators on named axes. A sequence of them composes to one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from scatgraph.arrays import Floats, Integers
from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.length import Length, multiply_lengths, require_fixed
from scatgraph.sampling.matrices import Matrix
from scatgraph.sampling.stencils import (
    Composition,
    ExplicitMatrix,
    Stencil,
    get_matrix,
    make_identity,
)


@dataclass(frozen=True, eq=False)
class Operator:
    """A stencil from `input_axes` to `output_axes`, each flattened in row-major order.

    Operators compare by their matrices, so that back ends share equal constants.
    """

    input_axes: Mapping[str, Length]
    output_axes: Mapping[str, Length]
    stencil: Stencil = field(repr=False)
    descriptions: tuple[str, ...] = ()  # one for each composed operator, for printing

    @staticmethod
    def from_stencil(axis: str, stencil: Stencil, *descriptions: str) -> Operator:
        output_extent, input_extent = stencil.shape
        return Operator({axis: input_extent}, {axis: output_extent}, stencil, descriptions)

    @staticmethod
    def from_matrix(axis: str, matrix: Matrix, *descriptions: str) -> Operator:
        return Operator.from_stencil(axis, ExplicitMatrix(matrix), *descriptions)

    @staticmethod
    def make_identity(axis: str, extent: Length) -> Operator:
        return Operator.from_stencil(axis, make_identity(extent))

    @cached_property
    def matrix(self) -> Matrix:
        return get_matrix(self.stencil)

    @property
    def output_sizes(self) -> dict[str, int]:
        return {axis: require_fixed(extent) for axis, extent in self.output_axes.items()}

    @cached_property
    def selected_indices(self) -> Integers | None:
        """The input that each output copies, if the operator only copies."""
        return self.matrix.indices if ExplicitMatrix(self.matrix).is_selection else None

    def __hash__(self) -> int:
        return hash(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operator) and self._content == other._content

    @cached_property
    def _content(self) -> tuple[object, ...]:
        arrays = self.matrix.indptr.astype(int), self.matrix.indices.astype(int), self.matrix.data
        axes = *self.input_axes.items(), None, *self.output_axes.items()
        return *axes, *(array.tobytes() for array in arrays)

    def to_dense(self) -> Floats:
        return np.asarray(self.matrix.toarray())

    def with_error(self, error: float) -> Operator:
        return replace(self, stencil=self.stencil.with_error(error))

    def transpose(self) -> Operator:
        stencil = ExplicitMatrix(sparse.csr_array(self.matrix.T))
        return Operator(self.output_axes, self.input_axes, stencil, self.descriptions)

    def has_common_axis(self, other: Operator) -> bool:
        """Return whether the two act on a common axis. If they do not, they commute."""
        axes = {*self.input_axes, *self.output_axes}
        return not axes.isdisjoint({*other.input_axes, *other.output_axes})

    def compose(self, later: Operator) -> Operator:
        """Return the operator that applies this one, then `later`."""
        first = self._extend(
            {a: n for a, n in later.input_axes.items() if a not in self.output_axes}
        )
        second = later._extend(
            {a: n for a, n in self.output_axes.items() if a not in later.input_axes}
        )
        stencil, produced_axes = first.stencil, list(first.output_axes)
        if produced_axes != list(second.input_axes):
            rows = np.arange(first.matrix.shape[0]).reshape(list(first.output_sizes.values()))
            order = [produced_axes.index(axis) for axis in second.input_axes]
            stencil = ExplicitMatrix(first.matrix[rows.transpose(order).ravel()])
        return Operator(
            first.input_axes,
            second.output_axes,
            Composition(stencil, second.stencil),
            self.descriptions + later.descriptions,
        )

    def with_input_layout(self, sample_indices: Integers, storage_length: int) -> Operator:
        """Return the operator for an input axis whose samples are stored at `sample_indices`."""
        (axis,), matrix = self.input_axes, self.matrix
        arrays = matrix.data, sample_indices[matrix.indices], matrix.indptr
        stencil = ExplicitMatrix(sparse.csr_array(arrays, shape=(matrix.shape[0], storage_length)))
        return replace(self, input_axes={axis: storage_length}, stencil=stencil)

    def _extend(self, axes: Mapping[str, Length]) -> Operator:
        """Return the operator with further `axes`, on which it is the identity."""
        if not axes:
            return self
        identity = sparse.eye_array(require_fixed(multiply_lengths(axes.values())))
        stencil = ExplicitMatrix(sparse.csr_array(sparse.kron(self.matrix, identity, format="csr")))
        return Operator({**self.input_axes, **axes}, {**self.output_axes, **axes}, stencil)


def make_plane_operators(stencils: Sequence[Stencil], description: str) -> tuple[Operator, ...]:
    """Return the operators of a stencil along the rows and one along the columns."""
    pairs = zip(PLANE, stencils, strict=True)
    return tuple(Operator.from_stencil(axis, stencil, description) for axis, stencil in pairs)


def split_operators(operators: Sequence[Operator]) -> tuple[tuple[Operator, ...], list[Operator]]:
    """Return the operators along the rows and the columns, if any, and those on other axes."""
    axes = [{*each.input_axes, *each.output_axes} for each in operators]
    pairs = list(zip(operators, axes, strict=True))
    spatial = tuple(each for axis in PLANE for each, names in pairs if axis in names)
    return spatial, [each for each, names in pairs if names.isdisjoint(PLANE)]
