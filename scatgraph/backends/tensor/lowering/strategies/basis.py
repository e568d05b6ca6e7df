"""Cosine and sine bases along a whole axis, and the aliasing that downsampling causes in them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Array, Floats, Integers
from scatgraph.backends.tensor.lowering.value import compute_split_tile_indices
from scatgraph.sampling.grid import Sampling


def compute_deinterleaved_indices(count: int, group_count: int) -> Integers:
    """Return the storage index of each of `count` items, grouped by index modulo `group_count`."""
    return (
        np.arange(count) % group_count * math.ceil(count / group_count)
        + np.arange(count) // group_count
    )


class Folding(NamedTuple):
    """The frequencies that alias to each output bin, and their signs."""

    members: Integers  # (bin, alias)
    signs: Floats  # (parity, bin, alias); 0 where a bin has fewer aliases
    waves: Integers  # (parity, bin): the frequency of the bin's output wave


@dataclass(frozen=True)
class Basis:
    """The first `frequency_count` frequencies of a signal that repeats after `period` samples.

    Phases are relative to `origin`. A signal that is even about it has cosines only, so
    `wave_count` is 1, not 2. An even filter preserves each wave; an odd one maps cosine to sine,
    and sine to minus cosine.

    The cosines are alternately symmetric and antisymmetric about the middle of the axis. If
    `half_count` is 2, the bins are grouped by symmetry and evaluated only on the first half of the
    outputs: the groups' sum is that half, and their difference is the other half reversed.
    """

    sampling: Sampling
    period: int
    origin: float
    wave_count: int
    frequency_count: int
    group_count: int = 1  # if 2, the spectrum stores even frequencies, then odd ones
    half_count: int = 1

    @staticmethod
    def count_frequencies(bandwidth: float, period: int) -> int:
        return min(math.floor(bandwidth * period / (2 * np.pi) + 1e-9), period // 2) + 1

    @property
    def frequencies(self) -> Floats:
        return 2 * np.pi * np.arange(self.frequency_count) / self.period

    @cached_property
    def _alias_stride(self) -> int:
        """The largest step, up to the stride, on whose lattice aliases differ only in sign."""
        offset = round(2 * (self.sampling.first - self.origin))
        return math.gcd(self.sampling.stride, self.period, offset)

    @cached_property
    def aliases(self) -> tuple[Integers, Integers]:
        """For each frequency: its wrap count on that lattice, and the signed bin of its alias."""
        alias_period = self.period // self._alias_stride
        wraps, signed_bins = np.divmod(
            np.arange(self.frequency_count) + (alias_period - 1) // 2, alias_period
        )
        return wraps, signed_bins - (alias_period - 1) // 2

    @cached_property
    def folding(self) -> Folding:
        wraps, signed_bins = self.aliases
        half_steps = round(2 * (self.sampling.first - self.origin)) // self._alias_stride
        even = (-1.0) ** (wraps * half_steps)
        odd, bins = even * np.where(signed_bins < 0, -1, 1), np.abs(signed_bins)
        waves = np.tile(np.arange(bins.max() + 1), (2, 1))
        is_last_bin = bins == self.period / (2 * self._alias_stride)
        if (
            self.wave_count == 1
            and half_steps % 2
            and is_last_bin.any()
            and bins.max() % self.half_count == 0
        ):
            # On the outputs, the first bin has no sine and the last no cosine, so they share one
            # bin.
            even, odd = np.where(is_last_bin, 0, even), np.where(bins == 0, 0, odd)
            waves[1, 0], bins = bins.max(), np.where(is_last_bin, 0, bins)
            waves = waves[:, :-1]

        bin_indices = compute_deinterleaved_indices(waves.shape[1], self.half_count)
        size = math.ceil(len(bin_indices) / self.half_count) * self.half_count
        order = np.argsort(bins, kind="stable")
        slots = np.arange(self.frequency_count) - np.searchsorted(bins[order], bins[order])
        members = np.zeros((size, slots.max() + 1), int)
        signs, stored_waves = np.zeros((2, *members.shape)), np.zeros((2, size), int)
        members[bin_indices[bins[order]], slots] = order
        signs[:, bin_indices[bins[order]], slots] = even[order], odd[order]
        stored_waves[:, bin_indices] = waves
        return Folding(members, signs, stored_waves)

    @property
    def spectrum_length(self) -> int:
        return math.ceil(self.frequency_count / self.group_count) * self.group_count

    @property
    def has_identity_folding(self) -> bool:
        """Whether the bins equal the stored spectrum, so that no gather is needed."""
        return (
            self.folding.members.shape == (self.spectrum_length, 1)
            and self.group_count == self.half_count
        )

    def split_by_symmetry(self, array: Array) -> Array:
        """Reshape `array` from (bin, alias) to (symmetry, bin, alias)."""
        return array.reshape(self.half_count, -1, array.shape[-1])

    @property
    def half_output_count(self) -> int:
        """The number of outputs in one half."""
        return math.ceil(self.sampling.count / self.half_count)

    @property
    def sample_indices(self) -> Integers:
        """The storage index of each output."""
        count = self.sampling.count
        return compute_split_tile_indices(count, count) if self.half_count > 1 else np.arange(count)

    def compute_synthesis_matrix(self) -> Floats:
        """Return the matrix from bins to outputs: (parity, output, bin, wave)."""
        offsets = self.sampling.positions[: self.half_output_count] - self.origin
        even, odd = 2 * np.pi / self.period * offsets[:, None] * self.folding.waves[:, None, :]
        waves = [[np.cos(even), np.sin(even)], [np.sin(odd), -np.cos(odd)]]
        return np.array(waves)[:, : self.wave_count].transpose(0, 2, 3, 1)

    def compute_unfolding_signs(self) -> Floats:
        """Return the signs from each symmetry group to each half: (parity, half, symmetry)."""
        parity, half, symmetry = np.indices((2, self.half_count, self.half_count))
        return np.asarray((-1.0) ** (half * (symmetry + parity)))
