"""Filtering in a basis that spans whole axes, shared by the `cosine` and `fourier` strategies."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from scatgraph.arrays import Floats, Integers
from scatgraph.backends.tensor.ir.tensor import Tensor
from scatgraph.backends.tensor.ir.values import DeferredValue
from scatgraph.backends.tensor.lowering.strategies.basis import Basis, compute_deinterleaved_indices
from scatgraph.backends.tensor.lowering.strategies.convolution import (
    ORIENTATION,
    ConvolutionSchedule,
)
from scatgraph.backends.tensor.lowering.strategies.parts import KernelParts
from scatgraph.backends.tensor.lowering.value import get_half_axis
from scatgraph.sampling.grid import PLANE
from scatgraph.steps.types import COMPLEX

FREQUENCY_AXES = ("row_frequency", "column_frequency")
WAVE_AXES = ("row_wave", "column_wave")
_SYMMETRY_AXES = ("row_symmetry", "column_symmetry")
_BIN_AXES = ("row_bin", "column_bin")
_ALIAS_AXES = ("row_alias", "column_alias")
# Mixing in each bin saves a tenth of the time, but takes several times the constants.
_MAX_MIXED_FACTORS = 1 << 17


@dataclass(frozen=True)
class SpectralFilter:
    spectrum: Tensor  # along each axis, a frequency and a wave
    bases: tuple[Basis, ...]
    parts: KernelParts

    def generate_part_schedules(self) -> Iterator[ConvolutionSchedule]:
        """Yield schedules that inverse-transform each part and then mix the parts."""
        detail = f"{self._description}, {len(self.parts.orientation_weights)} parts"
        detail += ", in halves" * any(basis.half_count > 1 for basis in self.bases)
        sample_indices = tuple(basis.sample_indices for basis in self.bases)
        # Many small planes are faster with the signal axis innermost, and few large ones with it
        # outermost.
        for signals_last in (True, False):
            yield ConvolutionSchedule(
                detail, partial(self._convolve_parts, signals_last), sample_indices=sample_indices
            )

    def generate_orientation_schedules(self) -> Iterator[ConvolutionSchedule]:
        """Yield a schedule that mixes the parts in each bin. It needs both waves in each bin."""
        if (
            math.prod(self._sizes.values()) * self.parts.orientation_weights.shape[1]
            <= _MAX_MIXED_FACTORS
        ):
            yield ConvolutionSchedule(self._description, self._convolve_orientations)

    @property
    def _description(self) -> str:
        return f"{self.bases[0].frequency_count}x{self.bases[1].frequency_count} frequencies"

    @property
    def _sizes(self) -> dict[str, int]:
        half_counts = [basis.half_count for basis in self.bases]
        bins = [len(basis.folding.members) // basis.half_count for basis in self.bases]
        aliases = [basis.folding.members.shape[1] for basis in self.bases]
        return dict(
            zip(_SYMMETRY_AXES + _BIN_AXES + _ALIAS_AXES, half_counts + bins + aliases, strict=True)
        )

    def _gather_bins(self) -> Tensor:
        sizes, spectrum = self._sizes, self.spectrum
        if all(basis.has_identity_folding for basis in self.bases):
            for frequency, *axes in zip(
                FREQUENCY_AXES, _SYMMETRY_AXES, _BIN_AXES, _ALIAS_AXES, strict=True
            ):
                spectrum = spectrum.split(frequency, **{axis: sizes[axis] for axis in axes})
            return spectrum
        flattened = spectrum.arrange(*FREQUENCY_AXES, *WAVE_AXES, ...).merge(
            FREQUENCY_AXES, "frequency"
        )
        return flattened.take(
            "frequency", DeferredValue(_compute_alias_indices, (self.bases,)), **sizes
        )

    def _convolve_parts(self, signals_last: bool, _block_index: int) -> Tensor:
        spectrum, part_count = self._gather_bins(), len(self.parts.orientation_weights)
        rows, columns = zip(_BIN_AXES, WAVE_AXES, strict=True)
        layout = (
            (*_SYMMETRY_AXES, *rows, *columns, ...)
            if signals_last
            else (*_SYMMETRY_AXES, ..., *rows, *columns)
        )
        factors = DeferredValue(_compute_factors, (self.parts, self.bases))
        weights = spectrum.make_constant(factors, part=part_count, **self._sizes)
        multiplied = (spectrum.arrange(*_ALIAS_AXES, *layout) * weights).merge(_ALIAS_AXES, "alias")
        if multiplied.get_size("alias") == 1:
            response = multiplied.split("alias")
        else:
            # A matrix product for each bin is faster only if enough signals share the matrix.
            by_bin = spectrum.contract(weights, *_ALIAS_AXES).arrange("part", *layout)
            response = spectrum.select_cheapest([by_bin, multiplied.sum("alias")])

        for axis, summed in ((1, columns), (0, rows)):
            basis = self.bases[axis]
            sizes = {PLANE[axis]: basis.half_output_count}
            sizes |= {name: response.get_size(name) for name in (_SYMMETRY_AXES[axis], *summed)}
            by_parity = response.make_constant(
                DeferredValue(Basis.compute_synthesis_matrix, (basis,)), parity=2, **sizes
            )
            by_part = by_parity.take("parity", self.parts.parities[:, axis], part=part_count)
            response = response.contract(by_part, *summed)

        response = self._unfold_halves(response).split("part", **{COMPLEX: 2}, part=part_count // 2)
        mixing_matrix = self.parts.compute_mixing_matrix()
        sizes = dict(zip((COMPLEX, "part", ORIENTATION), mixing_matrix.shape, strict=True))
        return _drop_unit_axes(
            response.contract(response.make_constant(mixing_matrix, **sizes), "part")
        )

    def _unfold_halves(self, response: Tensor) -> Tensor:
        """Combine the symmetric and antisymmetric bins into the two halves of each axis."""
        if response.get_size(*_SYMMETRY_AXES) == 1:
            return response
        pairs = zip(self.bases, self.parts.parities.T, strict=True)
        signs = np.einsum(
            "pak,pbl->pabkl", *(basis.compute_unfolding_signs()[parity] for basis, parity in pairs)
        )
        sizes = dict(
            zip(("part", *map(get_half_axis, PLANE), *_SYMMETRY_AXES), signs.shape, strict=True)
        )
        return response.contract(response.make_constant(signs, **sizes), *_SYMMETRY_AXES)

    def _convolve_orientations(self, _block_index: int) -> Tensor:
        sizes = self._sizes
        bins = {"row_bin": sizes["row_bin"], "row_out": 2, "column_bin": sizes["column_bin"]}
        outputs = {
            "column_out": 2,
            COMPLEX: 2,
            ORIENTATION: self.parts.orientation_weights.shape[1],
        }
        inputs = {alias: sizes[alias] for alias in _ALIAS_AXES} | dict.fromkeys(WAVE_AXES, 2)
        matrices = DeferredValue(_compute_mixed_factors, (self.parts, self.bases))
        filters = self.spectrum.make_constant(matrices, **bins, **outputs, **inputs)
        spectrum = self._gather_bins().merge([], "row_out").arrange(*bins, *inputs, ...)
        response = spectrum.contract_in_place(filters, *inputs)
        for axis in (1, 0):
            name, basis = PLANE[axis], self.bases[axis]
            waves = {_BIN_AXES[axis]: sizes[_BIN_AXES[axis]], f"{name}_out": 2}
            synthesis_by_parity = DeferredValue(Basis.compute_synthesis_matrix, (basis,))
            synthesis = response.make_constant(
                synthesis_by_parity, parity=2, **{name: basis.half_output_count}, **waves
            )
            response = response.contract_in_place(
                synthesis.slice("parity", 0, 1).split("parity"), *waves
            )
        return _drop_unit_axes(response)


def _drop_unit_axes(response: Tensor) -> Tensor:
    for axis in (*_SYMMETRY_AXES, *_ALIAS_AXES, *map(get_half_axis, PLANE)):
        if response.sizes.get(axis) == 1:
            response = response.split(axis)
    return response


def _compute_factors(parts: KernelParts, bases: tuple[Basis, ...]) -> Floats:
    """Return the factor on each alias: (part, 2 symmetries, 2 bins, 2 aliases), rows first."""
    rows, columns = bases
    responses = parts.compute_responses(rows.frequencies, columns.frequencies)
    row_values, column_values = (basis.split_by_symmetry(basis.folding.members) for basis in bases)
    gathered = responses[:, _expand_row_axes(row_values), _expand_column_axes(column_values)]
    row_values, column_values = (
        np.array([basis.split_by_symmetry(signs) for signs in basis.folding.signs])[parity]
        for basis, parity in zip(bases, parts.parities.T, strict=True)
    )
    return np.asarray(gathered * _expand_row_axes(row_values) * _expand_column_axes(column_values))


def _compute_mixed_factors(parts: KernelParts, bases: tuple[Basis, ...]) -> Floats:
    mixing_matrix = parts.compute_mixing_matrix()
    factors = _compute_factors(parts, bases)[:, 0, 0]
    # An odd part turns a cosine into a sine, and a sine into minus a cosine.
    row_values, column_values = np.array([[[1, 0], [0, 1]], [[0, -1], [1, 0]]])[parts.parities.T]
    by_complex = (
        array.reshape(2, -1, *array.shape[1:]) for array in (factors, row_values, column_values)
    )
    # Complex z, part p, orientation f; bins K, L; aliases u, v; waves out A, B and in a, b.
    formula = "zpKLuv,zpAa,zpBb,zpf->KALBzfuvab"
    return np.asarray(np.einsum(formula, *by_complex, mixing_matrix, optimize=True))


def _compute_alias_indices(bases: tuple[Basis, ...]) -> Integers:
    """Return the index of each alias in the flattened spectrum."""
    rows, columns = (
        basis.split_by_symmetry(
            compute_deinterleaved_indices(basis.frequency_count, basis.group_count)[
                basis.folding.members
            ]
        )
        for basis in bases
    )
    return _expand_row_axes(rows) * bases[1].spectrum_length + _expand_column_axes(columns)


def _expand_row_axes(array: Integers) -> Integers:
    return array[..., :, None, :, None, :, None]


def _expand_column_axes(array: Integers) -> Integers:
    return array[..., None, :, None, :, None, :]
