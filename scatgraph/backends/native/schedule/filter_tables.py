"""The tables with which kernels apply a wavelet to a tile's half spectrum."""

from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Array, Complexes, Floats, Integers
from scatgraph.backends.native.codegen.fft import get_input_order, get_output_order
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.filters.kernel import Kernel

# Aliases under this many error budgets, relative to the peak, are dropped. The tail of a
# two-dimensional Gaussian below a threshold has that threshold as its relative L2 norm.
_CUTOFF_FACTOR = 2

type Tables = dict[str, Array]  # by the name of a kernel's parameter


class AxisSpectrum(NamedTuple):
    input_size: int
    output_size: int
    fraction: float  # the offset of the outputs from the samples: 0 or 1/2

    def compute_phases(self, frequencies: Integers) -> Complexes:
        """Return the shift by `fraction`. Applied to the spectrum, it leaves real weights."""
        return np.exp(2j * np.pi * self.fraction * frequencies / self.input_size)

    def wrap_frequencies(self, frequencies: Integers) -> Integers:
        lowest = -((self.input_size - 1) // 2)
        return (frequencies - lowest) % self.input_size + lowest


class _Terms(NamedTuple):
    """One filter's sparse product."""

    bins: Integers  # offsets in the spectrum
    slots: Integers  # row * output size + slot of the inverse transform along that row
    weights: Floats  # (term, part)


class FilterTables:
    """The spectrum has `pitch` elements for each FFT slot along the rows, then spare bins.

    A row of the spectrum replaces a row of the tile, so it has at least `min_width` vectors.
    """

    def __init__(
        self,
        kernel: Kernel,
        rows: AxisSpectrum,
        columns: AxisSpectrum,
        min_width: int,
        error: float,
        machine: Machine,
    ) -> None:
        self._rows, self._columns, self._machine = rows, columns, machine
        self._complex_size = complex_size = 2 * machine.lane_count
        row_frequencies, column_frequencies, response = _sample_response(kernel, rows, columns)
        is_significant = np.abs(response) > _CUTOFF_FACTOR * error * np.abs(response).max()
        used_columns = column_frequencies[is_significant.any(axis=(0, 1))]
        self.bin_count = int(np.abs(used_columns).max(initial=0)) + 1
        self.pitch = pad_pitch(max(self.bin_count, -(-min_width // 2))) * complex_size
        self.first_spare = align_rows(rows.input_size) * self.pitch

        # A real signal's spectrum is Hermitian, so negative columns read conjugates. Across the
        # Nyquist frequency, the stored phase differs in sign from the one that a term needs.
        mirror = np.where(column_frequencies < 0, -1, 1)
        mirrored_rows = row_frequencies[:, None] * mirror
        stored_rows = rows.wrap_frequencies(mirrored_rows)
        signs = (rows.compute_phases(mirrored_rows) / rows.compute_phases(stored_rows)).real
        bins = np.argsort(get_output_order(rows.input_size))[stored_rows] * self.pitch
        bins += np.abs(column_frequencies) * complex_size
        slots = np.add.outer(
            row_frequencies % rows.output_size * columns.output_size,
            np.argsort(get_input_order(columns.output_size))[
                column_frequencies % columns.output_size
            ],
        )
        # `transform_real_rows` doubles the spectrum, and no transform is normalised.
        factors = signs / (2 * rows.input_size * columns.input_size)
        parts = np.stack([factors, factors * mirror], axis=-1)
        self._terms = [
            _Terms(bins[mask], slots[mask], weights[mask][:, None] * parts[mask])
            for weights, mask in zip(response, is_significant, strict=True)
        ]

    @cached_property
    def products(self) -> list[tuple[Tables, Tables]]:
        """For each orientation, the tables of `sum_terms`, and then those of `filter_rows`."""
        return list(map(self._build_product, self._terms))

    @cached_property
    def spectrum_size(self) -> int:
        spare_count = max(len(sums["target_offsets"]) for sums, _ in self.products)
        return self.first_spare + spare_count * self._complex_size

    def build_adjoint_sums(self, orientation: int, slot_pitch: int) -> Tables:
        """Return the tables of `sum_terms`, from rows of slots to the spectrum."""
        bins, slots, weights = self._terms[orientation]
        rows, columns = np.divmod(slots, self._columns.output_size)
        return _group_terms(bins, rows * slot_pitch + columns * self._complex_size, weights)

    def build_phases(self, row_frequencies: Integers) -> Floats | None:
        """Return the phase of each column's slots, which hold `row_frequencies`, unless it is 1."""
        rows, columns = self._rows, self._columns
        if not (rows.fraction or columns.fraction):
            return None
        phases = np.outer(
            columns.compute_phases(np.arange(self.bin_count)),
            rows.compute_phases(rows.wrap_frequencies(row_frequencies)),
        )
        return self._machine.arrange_line_table(np.stack([phases.real, phases.imag], axis=-1))

    def _build_product(self, terms: _Terms) -> tuple[Tables, Tables]:
        """Give each slot one term. Where several meet, that term is their sum, in a spare bin."""
        shape = self._rows.output_size, self._columns.output_size
        offsets, weights = np.zeros(shape, np.int32).ravel(), np.zeros((*shape, 2)).reshape(-1, 2)
        offsets[terms.slots], weights[terms.slots] = terms.bins, terms.weights
        is_aliased = np.bincount(terms.slots)[terms.slots] > 1
        sums = _group_terms(
            terms.slots[is_aliased], terms.bins[is_aliased], terms.weights[is_aliased]
        )
        slots = sums["target_offsets"]
        spares = self.first_spare + np.arange(len(slots)) * self._complex_size
        offsets[slots], weights[slots] = spares, 1
        return sums | {"target_offsets": spares}, {
            "term_offsets": self._machine.arrange_line_table(offsets.reshape(shape)),
            "term_weights": self._machine.arrange_line_table(weights.reshape(*shape, 2)),
        }


build_filter_tables = lru_cache(maxsize=128)(FilterTables)


def align_rows(row_count: int) -> int:
    """Return the next even count, since real rows are transformed in pairs."""
    return row_count + row_count % 2


def pad_pitch(element_count: int) -> int:
    """Return the next odd count, which spreads a column over cache sets or memory banks."""
    return element_count | 1


def _sample_response(
    kernel: Kernel, rows: AxisSpectrum, columns: AxisSpectrum
) -> tuple[Integers, Integers, Floats]:
    """Return the frequencies within the filters' band, in cycles a tile, and the responses."""
    frequencies, angles, shares = [], [], []
    for size in rows.input_size, columns.input_size:
        limit = min(int(kernel.max_frequency / (2 * np.pi) * size + 1e-9), size // 2)
        frequencies.append(indices := np.arange(-limit, limit + 1))
        angles.append(2 * np.pi * indices / size)
        shares.append(np.where(2 * np.abs(indices) == size, 0.5, 1))  # +pi and -pi are one bin
    return frequencies[0], frequencies[1], kernel.compute_response(*angles) * np.outer(*shares)


def _group_terms(targets: Integers, sources: Integers, weights: Floats) -> Tables:
    """Return one sum for each target. Sums of equal length are adjacent, for regular branches."""
    counts = np.bincount(targets)[targets]
    order = np.argsort(counts * (targets.max(initial=0) + 1) + targets, kind="stable")
    (starts,) = np.nonzero(np.diff(targets[order], prepend=-1))
    return {
        "term_starts": np.concatenate([[len(starts)], starts, [len(targets)]]),
        "term_offsets": sources[order],
        "term_weights": weights[order],
        "target_offsets": targets[order][starts],
    }
