"""The union of all layer types, and the two types that contain nested layers."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from scatgraph.spec.conditioning import Center, Color, Crop, Normalize, Relu, Resize, Standardize
from scatgraph.spec.fields import CASE_INSENSITIVE, NOT_BOOLEAN, Side
from scatgraph.spec.layers import (
    Average,
    BaseLayer,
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
from scatgraph.spec.learned import AnyHead, Calibrate, Conv, Head, SeparableConv
from scatgraph.spec.statistics import Covariance, Ratios

Primitive = (
    (Spatial | Se2 | Product | Orbit | Average | Pool | Log | Concat | Flatten)
    | (Color | Resize | Crop | Center | Standardize | Normalize | Relu)
    | (Conv | SeparableConv | AnyHead | Calibrate)
    | (Covariance | Ratios)
)


def _lowercase_op(layer: Any) -> Any:
    if isinstance(layer, dict) and isinstance(layer.get("op"), str):
        return {**layer, "op": layer["op"].lower()}
    return layer


_OP_DISCRIMINATOR = Field(discriminator="op")
_CASE_INSENSITIVE_OP = BeforeValidator(_lowercase_op)
_COPY_COUNT_LIMITS = Field(min_length=1, max_length=16)


class CopyAveragingLayer(BaseLayer):
    layers: Annotated[
        tuple[Annotated[Scattering | Primitive, _OP_DISCRIMINATOR, _CASE_INSENSITIVE_OP], ...],
        Field(min_length=1, max_length=64),
    ]
    """The network that is applied to each copy. Within it, `input` refers to the copy."""


class Dilations(CopyAveragingLayer):
    """The mean of a network's output over downscaled copies of the layer's input."""

    op: Literal["dilations"] = "dilations"
    factors: Annotated[
        tuple[Annotated[float, Field(ge=0.25, le=64), NOT_BOOLEAN], ...], _COPY_COUNT_LIMITS
    ]
    """The factor by which each copy is downscaled."""
    fit: Annotated[Literal["separate", "average"], CASE_INSENSITIVE] = "separate"
    """Whether later layers are fitted on each copy as a separate example, or on the mean."""


class DomainSizePool(CopyAveragingLayer):
    """The mean of a network's output over centred square regions, resized to one size."""

    op: Literal["domain_size_pool"] = "domain_size_pool"
    sizes: Annotated[tuple[Side, ...], _COPY_COUNT_LIMITS]
    """The side of each region, in samples."""
    resize: Side | None = None
    """The side that each region is resized to. By default, that of the smallest."""


Layer = Annotated[
    Scattering | Primitive | Dilations | DomainSizePool, _OP_DISCRIMINATOR, _CASE_INSENSITIVE_OP
]
LAYER_TYPES: dict[str, type[BaseLayer]] = {
    layer.model_fields["op"].default: layer for layer in get_args(get_args(Layer)[0])
}


def is_fitted(layer: BaseLayer | None) -> bool:
    """Return whether `fit` estimates the layer's parameters."""
    match layer:
        case Standardize(per="feature") | Normalize(by="path_norm"):
            return True
    return isinstance(layer, Head | Calibrate)
