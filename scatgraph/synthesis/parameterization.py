"""The variables of the optimisation: white noise that a filter turns into the image."""

import numpy as np
from scipy import fft

from scatgraph.arrays import Floats

# The filter's least gain, relative to the target's RMS, so that every frequency can be adjusted.
_MIN_GAIN = 1e-3


class SpectralParameterization:
    """Colours each channel of white noise with the isotropic power spectrum of `target` (C, H, W).

    Coefficients at all scales are then about equally sensitive to the variables, and the
    frequencies that the network does not measure start with the right power.
    """

    def __init__(self, target: Floats, is_periodic: bool, seed: int) -> None:
        self._generator = np.random.default_rng(seed)
        self._is_periodic, (height, width) = is_periodic, target.shape[1:]
        self.mean = target.mean(axis=(1, 2), keepdims=True)
        rows, columns = (
            np.fft.fftfreq(length) if is_periodic else np.arange(length) / (2 * length)
            for length in (height, width)
        )
        rings = np.floor(np.hypot(rows[:, None], columns) * min(height, width) + 1e-9)
        rings[0, 0] = -1
        self._rings = np.unique_inverse(rings).inverse_indices
        floor = _MIN_GAIN * target.std(axis=(1, 2), keepdims=True)
        self._gains = np.maximum(self._measure_amplitudes(target - self.mean), floor)
        self._gains[:, 0, 0] = target.std(axis=(1, 2))

    def draw_variables(self) -> Floats:
        """Return white noise with zero mean, and exactly unit power in each ring of frequencies."""
        noise = self._generator.standard_normal(self._gains.shape)
        gains = 1 / self._measure_amplitudes(noise)
        gains[:, 0, 0] = 0
        return self._filter(noise, gains)

    def draw_noise(self) -> Floats:
        """Return the change of the image for a standard normal change of the variables."""
        return self.apply_filter(self._generator.standard_normal(self._gains.shape))

    def apply_filter(self, values: Floats) -> Floats:
        """Return `values` filtered. The filter is self-adjoint, so this also maps gradients."""
        return self._filter(values, self._gains)

    def _filter(self, values: Floats, gains: Floats) -> Floats:
        if self._is_periodic:
            half_gains = gains[..., : gains.shape[2] // 2 + 1]
            return fft.irfft2(fft.rfft2(values) * half_gains, values.shape[1:])
        return np.asarray(fft.idctn(fft.dctn(values, axes=(1, 2)) * gains, axes=(1, 2)))

    def _measure_amplitudes(self, values: Floats) -> Floats:
        """Return, for each frequency, the RMS of the spectrum of `values` over its ring."""
        transform = fft.fftn if self._is_periodic else fft.dctn
        spectrum = np.asarray(transform(values, axes=(1, 2), norm="ortho"))
        powers, rings = np.abs(spectrum) ** 2, self._rings.ravel()
        means = [np.bincount(rings, power.ravel()) / np.bincount(rings) for power in powers]
        return np.asarray(np.sqrt(means)[:, self._rings])
