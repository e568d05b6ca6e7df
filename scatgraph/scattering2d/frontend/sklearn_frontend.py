"""`Scattering2D` for scikit-learn."""

from scatgraph.sklearn import Scattering2D as ScatteringTransformer2D

__all__ = ["ScatteringTransformer2D"]
