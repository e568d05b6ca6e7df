"""Layers with weights: convolutions, and the heads that turn features into answers."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from scatgraph.spec.fields import (
    CASE_INSENSITIVE,
    NOT_BOOLEAN,
    Lengths,
    NonNegativeInteger,
    make_union_validator,
)
from scatgraph.spec.layers import BaseLayer

Padding = Annotated[int, Field(ge=0, le=1024), NOT_BOOLEAN]


def _check_distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("a class is listed twice")
    return names


class WeightedLayer(BaseLayer):
    weights: str | None = None
    """An .npz file of weights in PyTorch's layout, relative to the spec."""


class BaseConv(WeightedLayer):
    out_channels: Annotated[int, Field(ge=1, le=65536), NOT_BOOLEAN]
    """The number of output channels."""
    kernel: Lengths = 3
    """The side of a filter, or [height, width]."""
    stride: Lengths = 1
    """The distance between outputs, in input samples."""
    padding: Annotated[
        Padding | tuple[Padding, Padding] | Literal["same", "valid"],
        CASE_INSENSITIVE,
        make_union_validator("a number of zeros, [rows, columns], same or valid"),
    ] = 0
    """The zeros added on each side. `same` adds `kernel` - 1 zeros in total."""
    bias: bool = True
    """Whether a constant is added to each channel."""
    seed: NonNegativeInteger = 0
    """Without `weights`: the seed of the initialisation, together with the layer's name."""


class Conv(BaseConv):
    """A dense correlation over all channels. Its file has `weight` and `bias`."""

    op: Literal["conv"] = "conv"


class SeparableConv(BaseConv):
    """Filters each channel, then mixes them. Its file has `depthwise`, `pointwise`, `bias`."""

    op: Literal["separable_conv"] = "separable_conv"
    multiplier: Annotated[int, Field(ge=1, le=1024), NOT_BOOLEAN] = 1
    """The number of filters on each input channel."""


class Head(BaseLayer):
    per: Annotated[Literal["image", "position"], CASE_INSENSITIVE] = "image"
    """Whether an example is a whole image, or one position of its maps, which are then kept."""


class AffinePca(Head):
    """Scores each class by the negative distance to the affine span of its principal components."""

    op: Literal["affine_pca"] = "affine_pca"
    dimension: Annotated[
        NonNegativeInteger | Literal["auto", "all"],
        CASE_INSENSITIVE,
        make_union_validator("a non-negative integer, auto or all"),
    ] = "auto"
    """The components kept for each class. `auto` cross-validates it on the training images."""
    soften: Annotated[float, Field(ge=0), NOT_BOOLEAN] = 0
    """A component of this many times the mean variance counts half toward the distance."""
    whiten: Annotated[float, Field(ge=0), NOT_BOOLEAN] = 0
    """How strongly directions in which all classes vary are discounted; a typical value is 1."""


class Nearest(Head):
    """Scores each class by the negative distance to its nearest training image."""

    op: Literal["nearest"] = "nearest"


class Linear(Head, WeightedLayer):
    """A linear SVM on standardised features. Its file has `weight`, `bias` and `classes`."""

    op: Literal["linear"] = "linear"
    c: Annotated[float, Field(gt=0), NOT_BOOLEAN] = 1.0
    """The SVM's penalty on errors; smaller values regularise more."""
    classes: (
        Annotated[
            Annotated[int, Field(ge=2, le=65536), NOT_BOOLEAN]
            | Annotated[tuple[str, ...], Field(min_length=2), AfterValidator(_check_distinct)],
            make_union_validator("a number from 2 to 65536, or a list of distinct class names"),
        ]
        | None
    ) = None
    """The number of classes, or their names. With it, the layer can be trained without `fit`."""
    seed: NonNegativeInteger = 0
    """With `classes`: the seed of the initialisation, together with the layer's name."""


class Ridge(Head):
    """Ridge regression of one or several targets on standardised features."""

    op: Literal["ridge"] = "ridge"
    penalty: Annotated[
        Annotated[float, Field(gt=0), NOT_BOOLEAN] | Literal["auto"],
        CASE_INSENSITIVE,
        make_union_validator("a positive number or auto"),
    ] = "auto"
    """The weight of the squared norm, as scikit-learn's `alpha`. `auto` cross-validates it."""
    kernel: Annotated[Literal["linear", "polyharmonic"], CASE_INSENSITIVE] = "linear"
    """`polyharmonic` fits a nonlinear function: a spline of the distances to training examples."""


class Mahalanobis(Head):
    """The distance from the training features, in units of their spread. It needs no labels."""

    op: Literal["mahalanobis"] = "mahalanobis"
    shrinkage: Annotated[
        Annotated[float, Field(ge=1e-4, le=1), NOT_BOOLEAN] | Literal["auto"],
        CASE_INSENSITIVE,
        make_union_validator("a number from 0.0001 to 1, or auto"),
    ] = "auto"
    """The weight of the identity in the features' correlation matrix. `auto` estimates it."""
    centers: Annotated[int, Field(ge=1, le=4096), NOT_BOOLEAN] = 1
    """The number of k-means centres. The distance is that to the nearest one."""


class Calibrate(BaseLayer):
    """Turns a classifier's scores into probabilities. Their remainder is an unknown class."""

    op: Literal["calibrate"] = "calibrate"
    unknown: Annotated[float, Field(ge=0, le=0.9), NOT_BOOLEAN] = 0.1
    """The expected fraction of images that belong to none of the classes."""


Classifier = AffinePca | Nearest | Linear
AnyHead = Classifier | Ridge | Mahalanobis
