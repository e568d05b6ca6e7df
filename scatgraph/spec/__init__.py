"""Specs: the pydantic models, YAML with line numbers, and the expansion of shorthand."""

from scatgraph.spec.catalogue import Dilations, DomainSizePool
from scatgraph.spec.conditioning import Center, Color, Crop, Normalize, Relu, Resize, Standardize
from scatgraph.spec.layers import (
    Average,
    Concat,
    Flatten,
    Log,
    Orbit,
    Pool,
    Product,
    Scattering,
    Se2,
    Spatial,
)
from scatgraph.spec.learned import (
    AffinePca,
    Calibrate,
    Conv,
    Linear,
    Mahalanobis,
    Nearest,
    Ridge,
    SeparableConv,
)
from scatgraph.spec.network import Input, Spec
from scatgraph.spec.statistics import Covariance, Ratios

__all__ = [
    "AffinePca", "Average", "Calibrate", "Center", "Color", "Concat", "Conv", "Covariance", "Crop",
    "Dilations", "DomainSizePool", "Flatten", "Input", "Linear", "Log", "Mahalanobis", "Nearest",
    "Normalize", "Orbit", "Pool", "Product", "Ratios", "Relu", "Resize", "Ridge", "Scattering",
    "Se2", "SeparableConv", "Spatial", "Spec", "Standardize",
]  # fmt: skip
