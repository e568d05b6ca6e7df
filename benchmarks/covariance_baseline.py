"""The scattering covariances of periodic fields in `torch.fft`: the benchmark's baseline.

The moduli have full resolution. The last wavelet of C01 and C11 is band-limited, so those sums run
over its band in the Fourier domain, as batched matrix products, with no inverse transform.
"""

import numpy as np
import torch


def build_filters(shape, scales, orientations):
    """Return the real DFTs of the periodised Morlet wavelets, with the axes (j, theta, H, W)."""
    height, width = shape
    rows, columns = np.ogrid[-2 * height : 2 * height, -2 * width : 2 * width]
    filters, slant = np.empty((scales, orientations, *shape)), 4 / orientations
    for j, theta in np.ndindex(scales, orientations):
        sigma, xi, angle = 0.8 * 2**j, 0.75 * np.pi / 2**j, theta * np.pi / orientations
        along = columns * np.cos(angle) + rows * np.sin(angle)
        across = rows * np.cos(angle) - columns * np.sin(angle)
        envelope = np.exp(-(along**2 + (slant * across) ** 2) / (2 * sigma**2))
        wave = np.exp(1j * xi * along)
        wavelet = envelope * (wave - (envelope * wave).sum() / envelope.sum())
        periodised = wavelet.reshape(4, height, 4, width).sum(axis=(0, 2))
        filters[j, theta] = np.fft.fft2(periodised).real * slant / (2 * np.pi * sigma**2)
    return filters


def list_band_indices(shape, j):
    """Return the flat DFT indices of the band of scale `j`."""
    in_band = []
    for length in shape:
        frequencies = np.rint(np.fft.fftfreq(length) * length)
        limit = max(8, min(-(-length // 2**j), length // 2))
        in_band.append((-limit <= frequencies) & (frequencies < limit + length % 2))
    return np.flatnonzero(np.outer(*in_band))


class TorchCovariances:
    """Computes S1, P00, C01 and C11, the last two normalised by P00, for wavelets times `gain`."""

    def __init__(self, shape, scales, orientations, gain=1.0):
        wavelets = gain * build_filters(shape, scales, orientations)
        self.filters = torch.tensor(wavelets, dtype=torch.complex64)
        self.bands = []
        for j, filters in enumerate(self.filters):
            indices = torch.tensor(list_band_indices(shape, j))
            indices = slice(None) if len(indices) == filters[0].numel() else indices
            self.bands.append((indices, filters.flatten(1)[:, indices]))

    def __call__(self, field):
        """Return the statistics of one `field` (H, W). C01 and C11 are lists by last scale j.

        Their axes are (last theta, first wavelet) and (last theta, first wavelet, second wavelet),
        where a wavelet's index is `scale * orientations + theta`, for the scales up to j.
        """
        spectrum = torch.fft.fft2(field, norm="forward")
        s1, p00, spectra = [], [], []
        for filters in self.filters:  # one scale at a time stays in the cache
            responses = torch.fft.ifft2(spectrum * filters, norm="forward")
            squares = responses.real.square() + responses.imag.square()  # faster than `abs`
            moduli = squares.sqrt()
            s1.append(moduli.mean((1, 2)))
            p00.append(squares.mean((1, 2)))
            spectra.append(torch.fft.fft2(moduli, norm="forward").flatten(1))
        s1, p00, spectra = torch.stack(s1), torch.stack(p00), torch.cat(spectra)

        c01, c11, norms = [], [], p00.flatten().rsqrt()
        for j, (indices, filters) in enumerate(self.bands):
            count = (j + 1) * len(filters)
            filtered = spectra[:count, indices] * filters[:, None]
            c01.append(
                (filtered @ spectrum.flatten()[indices].conj()).conj()
                * (p00[j].rsqrt()[:, None] * norms[:count])
            )
            c11.append((filtered @ filtered.mH) * (norms[:count, None] * norms[:count]))
        return {"S1": s1, "P00": p00, "C01": c01, "C11": c11}
