"""The filters of `convention: kymatio` in the Fourier domain, in Kymatio's layout."""

from typing import NotRequired, TypedDict

import numpy as np

from scatgraph.arrays import Array, Floats
from scatgraph.filters.families import make_bank
from scatgraph.graph.layer_graph import Shape
from scatgraph.sampling.grid import Axis, Sampling


class Filter[Level](TypedDict):
    """`levels[r]` is the real Fourier transform for a signal subsampled by 2^r."""

    levels: list[Level]
    j: int
    theta: NotRequired[int]


class FilterBank(TypedDict):
    psi: list[Filter[Array]]
    phi: Filter[Array]


def compute_padding(M: int, N: int, J: int) -> Shape:  # noqa: N803
    """Return the padded height and width of images of `M` x `N` pixels, for `J` scales."""
    return (M // 2**J + 2) * 2**J, (N // 2**J + 2) * 2**J


def filter_bank(M: int, N: int, J: int, L: int = 8) -> FilterBank:  # noqa: N803
    """Return the wavelets "psi" and the low-pass filter "phi" on a grid of `M` x `N` pixels.

    There is one wavelet for each of the `J` scales and `L` orientations.
    """
    shape, scale_count = (int(M), int(N)), int(J)
    return {
        "psi": compute_wavelets(shape, scale_count, int(L)),
        "phi": compute_low_pass(shape, scale_count),
    }


def compute_wavelets(shape: Shape, scale_count: int, orientation_count: int) -> list[Filter[Array]]:
    bank = make_bank(scale_count, orientation_count, wavelet="kymatio")
    samplings = tuple(map(_create_sampling, shape))
    frequencies = [2 * np.pi * np.fft.fftfreq(length) for length in shape]
    wavelets: list[Filter[Array]] = []
    for j in bank.scales:
        responses = bank.build_kernel(bank.make_wavelet(j, 0, 1), samplings).compute_response(
            *frequencies
        )
        # A wavelet filters the image, and the moduli of finer scales.
        level_count = min(j + 1, max(scale_count - 1, 1))
        wavelets += [
            {"levels": _compute_levels(response, level_count), "j": j, "theta": theta}
            for theta, response in enumerate(responses)
        ]
    return wavelets


def compute_low_pass(shape: Shape, scale_count: int) -> Filter[Array]:
    bank = make_bank(scale_count, wavelet="kymatio")
    windows = (bank.make_window(0, _create_sampling(length)).build_matrix() for length in shape)
    rows, columns = (np.fft.fft(window[:1].toarray()[0]).real for window in windows)
    return {"levels": _compute_levels(np.outer(rows, columns), scale_count), "j": scale_count}


def _create_sampling(length: int) -> Sampling:
    return Axis(length).sample_at(Axis(length), "periodic")


def _compute_levels(response: Floats, level_count: int) -> list[Array]:
    return [
        _crop_spectrum(_crop_spectrum(response.T, 2**level).T, 2**level).astype(np.float32, "C")
        for level in range(level_count)
    ]


def _crop_spectrum(response: Floats, stride: int) -> Floats:
    """Zero the rows above the Nyquist frequency of `stride`, and sum the aliases."""
    length = len(response)
    offsets = np.arange(length)[:, None] - length // (2 * stride)
    passed = np.where((offsets < 0) | (offsets >= length * (stride - 1) // stride), response, 0)
    period = length // stride
    return np.asarray(passed[: period * stride].reshape(stride, period, -1).sum(axis=0))
