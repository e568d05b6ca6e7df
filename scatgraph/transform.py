"""The linear wavelet transform of a periodic image, and its inverse by the dual frame."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from scatgraph.arrays import Array, Complexes, Floats
from scatgraph.errors import InputError
from scatgraph.graph.groups import FilterBankConfig
from scatgraph.graph.layer_graph import build_layer_graph
from scatgraph.inputs.image_sources import needs_conversion, normalize_collection, read_images
from scatgraph.inputs.preprocessing import Images, scale_pixels
from scatgraph.spec.document import Document


class Coefficients(NamedTuple):
    """The result of a `WaveletTransform`.

    Attributes:
        window: The low-pass response, of shape (..., height, width).
        wavelets: The complex responses, of shape (..., scale, orientation, height, width).
    """

    window: Floats
    wavelets: Complexes


class WaveletTransform:
    """The transform of a `spatial` layer before its modulus: float64, periodic, not subsampled.

    Args:
        shape: The height and width of the images.
        scales: The number of octaves.
        **bank: Other fields of a `spatial` layer, such as `orientations` and `wavelet`.

    Attributes:
        shape: The height and width of the images.
        littlewood_paley: The Littlewood-Paley sum at each frequency of the DFT grid.
    """

    def __init__(
        self, shape: tuple[int, int], scales: int, **bank: int | float | str | None
    ) -> None:
        layer = {"op": "spatial", "scales": scales, **bank}
        spec = Document.read(
            {"input": {"shape": shape}, "oversampling": "full", "layers": [layer]}
        ).spec
        assert spec.input.shape is not None
        self.shape, self._input = spec.input.shape, spec.input
        bank_config = build_layer_graph(spec, self.shape).groups["spatial"][0].bank_config
        assert isinstance(bank_config, FilterBankConfig)
        filters = bank_config.bank
        # On an even side, +pi and -pi are one frequency, which takes the mean of both responses.
        rows, columns = (2 * np.pi * np.arange(-(n // 2), n // 2 + 1) / n for n in self.shape)
        responses = [filters.compute_response_before_gain(j, rows, columns) for j in filters.scales]
        self._wavelets = filters.gain * self._shift_to_dft_grid(np.array(responses))
        self._window = self._shift_to_dft_grid(
            np.outer(*map(filters.compute_window_response, (rows, columns)))
        )
        energy = (self._wavelets**2).sum(axis=(0, 1))
        reflected_energy = np.roll(energy[::-1, ::-1], 1, axis=(0, 1))
        self.littlewood_paley: Floats = self._window**2 + (energy + reflected_energy) / 2

    def __call__(self, image: Images) -> Coefficients:
        """Compute the wavelet coefficients of `image`.

        Args:
            image: Real arrays of shape (..., height, width), or images in any form that a network
                accepts, which are converted to grey.

        Returns:
            The responses to the window and to the wavelets.
        """
        pixels = self._read_planes(normalize_collection(image))
        if pixels.shape[-2:] != self.shape or pixels.dtype.kind not in "buif":
            raise InputError(
                f"expected real images of shape (..., {self.shape[0]}, {self.shape[1]}),"
                f" not {pixels.dtype} of shape {pixels.shape}"
            )
        spectrum = fft.fft2(scale_pixels(pixels, "float64"))
        return Coefficients(
            fft.ifft2(spectrum * self._window).real,
            fft.ifft2(spectrum[..., None, None, :, :] * self._wavelets),
        )

    def inverse(self, coefficients: tuple[Floats, Complexes]) -> Floats:
        """Reconstruct images with the dual frame.

        Args:
            coefficients: The responses to the window and to the wavelets, as a call returns them.

        Returns:
            The images whose transform is nearest to `coefficients`, of shape (..., height, width).
        """
        window, wavelets = coefficients
        if np.shape(wavelets)[-4:] != self._wavelets.shape or np.shape(window)[-2:] != self.shape:
            raise InputError(
                f"expected a window with the last axes {self.shape} and wavelets with the last axes"
                f" {self._wavelets.shape}, not {np.shape(window)} and {np.shape(wavelets)}"
            )
        spectrum = fft.fft2(window) * self._window
        spectrum = spectrum + (fft.fft2(wavelets) * self._wavelets).sum(axis=(-4, -3))
        return fft.ifft2(spectrum / self.littlewood_paley).real

    def _read_planes(self, images: Images) -> Array:
        sources = images if isinstance(images, list | tuple) else [images]
        shapes = [getattr(image, "shape", ()) for image in sources]
        are_planes = all(shape[-2:] == self.shape for shape in shapes)
        if are_planes or not needs_conversion(images, self._input):
            return np.asarray(images)
        planes = [scale_pixels(x.pixels[0], "float64") for x in read_images(images, self._input)]
        is_single = len(planes) == 1 and sources is not images and len(shapes[0]) < 4
        return planes[0] if is_single else np.array(planes)

    def _shift_to_dft_grid(self, response: Array) -> Floats:
        for axis, side in zip((-2, -1), self.shape, strict=True):
            centered = np.moveaxis(response, axis, 0)
            if side % 2 == 0:
                centered = np.concatenate([(centered[:1] + centered[-1:]) / 2, centered[1:-1]])
            response = np.moveaxis(fft.ifftshift(centered, axes=0), 0, axis)
        return response
