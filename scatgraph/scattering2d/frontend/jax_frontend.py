"""`Scattering2D` for JAX."""

from scatgraph.jax import Scattering2D as ScatteringJax2D

__all__ = ["ScatteringJax2D"]
