"""The complex filters of one scale, one for each orientation, as back ends read them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scatgraph.arrays import Complexes, Floats

# The number of frequencies on each half axis at which a response is sampled to find its band.
_PROBE_COUNT = 64


class Kernel(ABC):
    """Filters with psi(-u) = conj psi(u), so that their Fourier transforms are real."""

    @property
    @abstractmethod
    def max_frequency(self) -> float:
        """The frequency past which every response is negligible along both axes, or pi."""

    @abstractmethod
    def compute_response(self, rows: Floats, columns: Floats) -> Floats:
        """Return the Fourier transforms on a grid of frequencies: (orientation, row, column)."""

    def compute_bandwidth(self, error: float) -> float:
        """Return a frequency at which the filters may be cut, at the relative L2 `error`."""
        (indices,) = np.nonzero(self._tail_energies <= error**2)
        return self.max_frequency * min(1.0, (int(indices[0]) + 0.5) / _PROBE_COUNT)

    @cached_property
    def mirror_pairs(self) -> list[tuple[int, ...]]:
        """The orientations, paired from both ends where one filter mirrors the other."""
        responses = self._probed_responses
        unpaired, pairs = list(range(len(responses))), []
        while unpaired:
            first = unpaired.pop(0)
            images = responses[first, ::-1], responses[first, :, ::-1]  # conjugates of each other
            limit = 1e-9 * np.abs(responses[first]).max()
            matches = [
                k
                for k in unpaired[::-1][:1]
                if any(np.abs(responses[k] - x).max() <= limit for x in images)
            ]
            unpaired = [index for index in unpaired if index not in matches]
            pairs.append((first, *matches))
        return pairs

    @cached_property
    def _probed_responses(self) -> Floats:
        frequencies = np.linspace(-self.max_frequency, self.max_frequency, 2 * _PROBE_COUNT + 1)
        return self.compute_response(frequencies, frequencies)

    @cached_property
    def _tail_energies(self) -> Floats:
        """The fraction of the filters' energy outside each centred square of frequencies."""
        indices = np.arange(-_PROBE_COUNT, _PROBE_COUNT + 1)
        energy = (self._probed_responses**2).sum(axis=0)
        rings = np.maximum.outer(np.abs(indices), np.abs(indices))
        tails = np.bincount(rings.ravel(), energy.ravel())[::-1].cumsum()[::-1]
        return np.append(tails[1:] / tails[0], 0)


@dataclass(frozen=True, eq=False)
class Taps(Kernel):
    """Centred filters of finite support. An even number of taps lies at half-integer offsets.

    A wide, smooth filter is given by one tap every `spacing` samples, and interpolated between.
    """

    values: Complexes  # (orientation, row, column)
    spacing: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[1:]

    @property
    def max_frequency(self) -> float:
        return np.pi / self.spacing

    def get_offsets(self, axis: int) -> Floats:
        count = self.shape[axis]
        return (np.arange(count) - (count - 1) / 2) * self.spacing

    def compute_response(self, rows: Floats, columns: Floats) -> Floats:
        def compute_basis(frequencies: Floats, axis: int) -> Complexes:
            in_band = (np.abs(frequencies) <= self.max_frequency) | (self.spacing == 1)
            angles = np.outer(frequencies, self.get_offsets(axis))
            return np.where(in_band[:, None], np.exp(-1j * angles), 0)

        left, right = compute_basis(rows, 0) @ self.values, compute_basis(columns, 1).T
        return np.asarray(left.real @ right.real - left.imag @ right.imag)

    def to_correlation_weights(self) -> Floats:
        """Return real, flipped weights: (complex, orientation, row, column)."""
        flipped = self.values[:, ::-1, ::-1]
        return np.stack([flipped.real, flipped.imag])

    def truncate(self, error: float) -> Taps:
        """Return the filters without the outer taps that hold `error` of their absolute sum."""
        if error not in self._truncations:
            mass = np.abs(self.values).sum(axis=0)
            rows, columns = (_find_support(mass.sum(axis), error / 2) for axis in (1, 0))
            self._truncations[error] = self.with_values(self.values[:, rows, columns], self.spacing)
        return self._truncations[error]

    def with_values(self, values: Complexes, spacing: int = 1) -> Taps:
        """Return approximate filters, corrected to these filters' sums so that no mean leaks in."""
        deficit = self.values.sum(axis=(1, 2), keepdims=True) - values.sum(
            axis=(1, 2), keepdims=True
        )
        weights = np.abs(values) / np.abs(values).sum(axis=(1, 2), keepdims=True)
        return Taps(values + deficit * weights, spacing)

    @cached_property
    def _truncations(self) -> dict[float, Taps]:
        return {}


def _find_support(mass: Floats, error: float) -> slice:
    """Return the centred range outside which lies at most the fraction `error` of `mass`."""
    tails = (mass + mass[::-1]).cumsum()[: (len(mass) - 1) // 2]
    dropped_count = int(np.count_nonzero(tails <= error * mass.sum()))
    return slice(dropped_count, len(mass) - dropped_count)
