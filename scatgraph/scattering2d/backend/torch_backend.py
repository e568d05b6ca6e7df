"""The default `backend` of `Scattering2D` for PyTorch."""

from scatgraph.frontends.scattering import Backend

backend = Backend("torch")
