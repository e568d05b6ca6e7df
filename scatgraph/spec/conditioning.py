"""Layers that preprocess images or condition features."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from scatgraph.spec.fields import CASE_INSENSITIVE, NOT_BOOLEAN, Side, Sides, make_union_validator
from scatgraph.spec.layers import BaseLayer

_ACCEPT_GRAY = BeforeValidator(
    lambda value: "grey" if value == "gray" else value,
    json_schema_input_type=Literal["grey", "gray", "yuv"],
)


class Color(BaseLayer):
    """Converts RGB to grey or YUV, with the weights of BT.601."""

    op: Literal["color"] = "color"
    to: Annotated[Literal["grey", "yuv"], _ACCEPT_GRAY, CASE_INSENSITIVE] = "grey"
    """One channel of luma, or luma and two of chroma."""


class Resize(BaseLayer):
    """Linear interpolation, with antialiasing when it downscales."""

    op: Literal["resize"] = "resize"
    size: Annotated[
        Literal["input"] | Side | Sides,
        CASE_INSENSITIVE,
        make_union_validator("a side, [height, width], or input"),
    ]
    """The new side, or [height, width]. `input` interpolates maps at the image's pixels."""


class Crop(BaseLayer):
    """Removes the border of each map."""

    op: Literal["crop"] = "crop"
    margin: Side
    """The number of samples removed from each of the four sides."""


class Center(BaseLayer):
    """Subtracts from each map its local mean, under a Gaussian window."""

    op: Literal["center"] = "center"
    deviation: Annotated[float, Field(ge=0.5, le=1024), NOT_BOOLEAN]
    """The standard deviation of the window, in pixels."""
    fraction: Annotated[float, Field(gt=0, le=1), NOT_BOOLEAN] = 1
    """The fraction of the mean that is subtracted."""


class Standardize(BaseLayer):
    """Subtracts a mean and divides by a standard deviation."""

    op: Literal["standardize"] = "standardize"
    per: Annotated[Literal["image", "feature"], CASE_INSENSITIVE] = "image"
    """Whether the statistics are those of each image, or of each feature in the training set."""


class Normalize(BaseLayer):
    """Equalises the magnitudes of features."""

    op: Literal["normalize"] = "normalize"
    by: Annotated[Literal["parent", "path_norm", "l1", "l2", "sqrt"], CASE_INSENSITIVE]
    """The parent path, each path's largest training norm, the image's norm, or a signed root."""
    epsilon: Annotated[float, Field(ge=1e-15), NOT_BOOLEAN] = 0.1
    """For `parent`: the term added to the divisor, relative to the layer's mean magnitude."""


class Relu(BaseLayer):
    """max(v, 0)"""

    op: Literal["relu"] = "relu"
