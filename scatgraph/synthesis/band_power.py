"""Holds the mean of an image, and its power in each frequency band, at those of a target.

Wavelets are too broad to determine the power in each octave, and see none beyond their largest
scale. An optimiser would use that freedom, and a penalty that prevents it would slow it down.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft

from scatgraph.arrays import Complexes, Floats

_BANDS_PER_OCTAVE = 2


class BandPowerConstraint:
    """Projects each channel of an image onto the mean and the band powers of `target` (C, H, W)."""

    def __init__(self, target: Floats) -> None:
        height, width = target.shape[1:]
        radii = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width))
        radii[0, 0] = 1  # the mean is alone in the last band
        # A frequency on the edge between two bands gets its own, so that it may count in either.
        positions = np.round(_BANDS_PER_OCTAVE * np.log2(radii), 9)
        bands = np.floor(positions) + np.ceil(positions)
        self._bands = np.unique_inverse(bands).inverse_indices
        self._mean = target.mean(axis=(1, 2), keepdims=True)
        spectrum = fft.fft2(target - self._mean)
        self._powers = self._sum_products(spectrum, spectrum)
        self._powers[:, -1] = 0

    def project(self, image: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        """Return `image` with each band rescaled, and the pullback of that map."""
        spectrum = fft.fft2(image - self._mean)
        powers = self._sum_products(spectrum, spectrum)
        powers[powers == 0] = np.inf
        gains = np.sqrt(self._powers / powers)[:, self._bands]

        def pull_back(gradient: Floats) -> Floats:
            cotangent = fft.fft2(gradient)
            overlaps = self._sum_products(cotangent, spectrum) / powers
            return fft.ifft2(gains * (cotangent - overlaps[:, self._bands] * spectrum)).real

        return self._mean + fft.ifft2(gains * spectrum).real, pull_back

    def _sum_products(self, first: Complexes, second: Complexes) -> Floats:
        """Return the real inner product of two spectra over each band, as (C, bands)."""
        products = first.real * second.real + first.imag * second.imag
        return np.array([np.bincount(self._bands.ravel(), each.ravel()) for each in products])
