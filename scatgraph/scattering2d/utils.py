"""The padded size of `Scattering2D`."""

from scatgraph.frontends.filter_bank import compute_padding

__all__ = ["compute_padding"]
