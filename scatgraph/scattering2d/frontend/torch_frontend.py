"""`Scattering2D` for PyTorch."""

from scatgraph.torch import Scattering2D as ScatteringTorch2D

__all__ = ["ScatteringTorch2D"]
