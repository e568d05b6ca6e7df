"""The default `backend` of `Scattering2D` for JAX."""

from scatgraph.frontends.scattering import Backend

backend = Backend("jax")
