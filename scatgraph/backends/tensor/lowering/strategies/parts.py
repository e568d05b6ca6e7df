"""Decomposes a kernel into real parts, each even or odd along each axis.

A part multiplies every frequency by one real number. Mirrored orientations have the same parts up
to sign, so there are only as many independent parts as real filters.
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from scatgraph.arrays import Floats, Integers
from scatgraph.filters.kernel import Kernel

_PARITIES = np.array(list(itertools.product((0, 1), repeat=2)))


@dataclass(frozen=True, eq=False)
class KernelParts:
    """The first half of the parts make the real responses, and the second the imaginary."""

    kernel: Kernel
    parity_indices: Integers  # for each part, its row of _PARITIES
    orientation_weights: Floats  # (part, orientation): orthonormal among the parts of one parity

    @property
    def parities(self) -> Integers:
        """The parity of each part along each axis: (part, axis)."""
        return _PARITIES[self.parity_indices]

    def compute_mixing_matrix(self) -> Floats:
        """Return the weights (complex, part, orientation). Each odd axis contributes a factor i."""
        signs = np.where(self.parities.all(axis=1), -1, 1)
        return (self.orientation_weights * signs[:, None]).reshape(
            2, -1, self.orientation_weights.shape[1]
        )

    def compute_responses(self, rows: Floats, columns: Floats) -> Floats:
        """Return the frequency responses: (part, row, column)."""
        by_parity = _split_by_parity(self.kernel, rows, columns)
        parts = zip(self.orientation_weights, self.parity_indices, strict=True)
        return np.array(
            [
                np.tensordot(orientation_weights, by_parity[pair], 1)
                for orientation_weights, pair in parts
            ]
        )


@lru_cache(maxsize=32)
def decompose_kernel(kernel: Kernel) -> KernelParts:
    frequencies = np.linspace(0, kernel.compute_bandwidth(1e-12), 48)
    sampled = _split_by_parity(kernel, frequencies, frequencies)
    singular_vectors, singular_values, _ = np.linalg.svd(
        sampled.reshape(*sampled.shape[:2], -1), False
    )
    # The real and the imaginary responses each use two parity pairs. Keep the largest components.
    sources = np.array([[0, 3], [1, 2]])
    singular_values = singular_values[sources].reshape(2, -1)
    part_count = np.count_nonzero(singular_values > 1e-13 * singular_values.max(), axis=1).max()
    source, index = np.divmod(
        np.sort(np.argsort(-singular_values)[:, :part_count]), singular_vectors.shape[2]
    )
    parity_indices = np.take_along_axis(sources, source, 1).ravel()
    return KernelParts(kernel, parity_indices, singular_vectors[parity_indices, :, index.ravel()])


def _split_by_parity(kernel: Kernel, rows: Floats, columns: Floats) -> Floats:
    """Return the kernel's response by parity: (parity pair, orientation, row, column)."""
    response = kernel.compute_response(
        np.concatenate([rows, -rows]), np.concatenate([columns, -columns])
    )
    quadrants = response.reshape(-1, 2, len(rows), 2, len(columns)).transpose(1, 3, 0, 2, 4)
    signs = np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]]) / 4
    return np.tensordot(signs, quadrants.reshape(4, *quadrants.shape[2:]), 1)
