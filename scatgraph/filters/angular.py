"""Periodic Morlet wavelets along the angle, and their matrices on the rigid-motion group."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import circulant

from scatgraph.arrays import Complexes, Floats


@dataclass(frozen=True)
class AngularBank:
    """`scales` wavelets and a window, on a circle of `angle_count` angles."""

    angle_count: int
    scales: int

    @staticmethod
    def get_max_scales(angle_count: int) -> int:
        return angle_count.bit_length() - 1

    @property
    def window(self) -> Floats:
        """The window's DFT."""
        response = self._sample_gaussian(2.0 ** (self.scales - 1) / np.sqrt(3), 0)
        return np.asarray(response / response[0])

    @property
    def wavelets(self) -> Floats:
        """The wavelets' DFTs, at the largest gain that keeps the Littlewood-Paley sum within 1."""
        responses = []
        for scale in range(self.scales):
            width, center = 2**scale * 2 / np.sqrt(3), 3 * np.pi / 4 / 2**scale
            gabor = self._sample_gaussian(width, center)
            responses.append(gabor - gabor[0] * self._sample_gaussian(width, 0))
        squared_gains = (1 - self.window[1:] ** 2) / _compute_energy(np.array(responses))[1:]
        return np.asarray(np.array(responses) * np.sqrt(squared_gains.min()))

    def compute_frame_bounds(self) -> tuple[float, float]:
        total = self.window**2 + _compute_energy(self.wavelets)
        return float(total.min()), float(total.max())

    def _sample_gaussian(self, width: float, center: float) -> Floats:
        periods = np.arange(-8, 9)[:, None]
        frequencies = 2 * np.pi * (np.arange(self.angle_count) / self.angle_count - periods)
        return np.asarray(np.exp(-((width * (frequencies - center)) ** 2) / 2).sum(axis=0))


@dataclass(frozen=True)
class GroupFilter:
    """The angular factor of a group convolution: a matrix on complex spatial responses.

    With `rotates`, the spatial wavelet turns with the angle (`se2`), and there is one matrix for
    each relative orientation. Otherwise one matrix serves every orientation (`product`).
    """

    bank: AngularBank
    input_count: int  # the number of input angles
    rotates: bool

    @property
    def filter_count(self) -> int:
        """The wavelets and the window. Without rotation, each wavelet has two spins."""
        return self.bank.scales * (1 if self.rotates else 2) + 1

    @property
    def output_count(self) -> int:
        """The number of (filter, angle) pairs, less those whose moduli repeat after a half turn."""
        return (self.filter_count - 1) * self.bank.angle_count + self.input_count

    @property
    def shape(self) -> tuple[int, ...]:
        """(output part, matrix, output, input part, input angle); parts are real and imaginary."""
        matrix_count = self.bank.angle_count // 2 if self.rotates else 1
        return 2, matrix_count, self.output_count, 2, self.input_count

    @property
    def responses(self) -> Floats:
        """The DFT of each filter. Without rotation the signal is complex, and needs both spins."""
        wavelets = self.bank.wavelets
        if not self.rotates:
            opposite = np.roll(wavelets[:, ::-1], 1, axis=1)
            wavelets = np.concatenate(np.stack([wavelets, opposite], axis=1)) / np.sqrt(2)
        return np.concatenate([wavelets, self.bank.window[None]])

    @lru_cache(maxsize=4)  # noqa: B019 - filters are small values
    def build_weights(self) -> Floats:
        weights = self._build_rotating() if self.rotates else self._build_stationary()
        return split_complex(weights)

    def _build_rotating(self) -> Complexes:
        """A wavelet turned by pi is its conjugate, so only half the circle is convolved."""
        bank, half = self.bank, self.bank.angle_count // 2
        rows = build_circulants(self.responses).reshape(-1, bank.angle_count)[: self.output_count]
        is_conjugate = (np.arange(half)[:, None] + np.arange(bank.angle_count)) // half % 2
        parts = np.stack([np.ones_like(is_conjugate), 1j * (1 - 2 * is_conjugate)], axis=1)
        weights = rows[None, :, None, :] * parts[:, None]
        return np.asarray(weights.reshape(half, len(rows), 2, -1, self.input_count).sum(axis=3))

    def _build_stationary(self) -> Complexes:
        rows = build_circulants(self.responses).reshape(-1, self.input_count)
        return np.stack([rows, 1j * rows], axis=1)[None]


def build_circulants(responses: Floats) -> Complexes:
    """Return the matrix of each filter whose DFT is given: (..., output angle, input angle)."""
    return np.apply_along_axis(circulant, -1, np.fft.ifft(responses))


def split_complex(values: Complexes) -> Floats:
    return np.stack([values.real, values.imag])


def _compute_energy(responses: Floats) -> Floats:
    energy = (responses**2).sum(axis=0)
    return np.asarray((energy + np.roll(energy[::-1], 1)) / 2)
