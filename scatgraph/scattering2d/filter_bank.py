"""The filters of `Scattering2D` in the Fourier domain."""

from scatgraph.frontends.filter_bank import filter_bank

__all__ = ["filter_bank"]
