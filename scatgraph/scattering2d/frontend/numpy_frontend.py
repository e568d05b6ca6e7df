"""`Scattering2D` for NumPy."""

from scatgraph.numpy import Scattering2D as ScatteringNumPy2D

__all__ = ["ScatteringNumPy2D"]
