"""Kymatio's `Scattering2D` for NumPy arrays."""

from scatgraph.frontends.numpy import NumpyScattering

__all__ = ["Scattering2D"]


class Scattering2D(NumpyScattering):
    """From (..., M, N) to (..., paths, M / 2^J, N / 2^J), in float32 only if the input is."""
