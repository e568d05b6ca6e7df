"""The default `backend` of `Scattering2D` for NumPy."""

from scatgraph.frontends.scattering import Backend

backend = Backend("numpy")
