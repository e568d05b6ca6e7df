"""The layers of a spec. Each field's docstring is its description in the schema."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, model_validator

from scatgraph.spec.fields import (
    CASE_INSENSITIVE,
    NOT_BOOLEAN,
    Lengths,
    Name,
    Names,
    Side,
    Sides,
    SpecModel,
    make_union_validator,
)

Scales = Annotated[int, Field(ge=1, le=14), NOT_BOOLEAN]
Order = Annotated[int, Field(ge=0, le=8), NOT_BOOLEAN]
AngularScales = Annotated[int, Field(ge=1, le=6), NOT_BOOLEAN]
Family = Annotated[Literal["morlet", "gabor", "cauchy", "filter_bank"], CASE_INSENSITIVE]


class BaseLayer(SpecModel):
    op: str
    name: Name | None = None
    """The name by which `from` and `outputs` refer to the layer."""
    from_: Names | None = Field(default=None, alias="from")
    """The input layers, where `input` is the image. By default, the previous layer."""


class BankFields(SpecModel):
    """A filter bank. A layer inherits omitted fields from its input layer."""

    scales: Scales | None = None
    """The number of octaves, J. The window is 2^J pixels wide."""
    orientations: Annotated[int, Field(ge=1, le=128), NOT_BOOLEAN] | None = None
    """The number of orientations over a half turn. The default is 8."""
    per_octave: Annotated[int, Field(ge=1, le=8), NOT_BOOLEAN] | None = None
    """The number of wavelet sizes in each octave. The default is 1."""
    wavelet: Family | None = None
    """The wavelet family. The default is `morlet`."""
    sigma: Annotated[float, Field(ge=0.4, le=4), NOT_BOOLEAN] | None = None
    """The standard deviation of the finest wavelet's envelope along its oscillation, in pixels."""
    xi: Annotated[float, Field(ge=0.2, le=math.pi), NOT_BOOLEAN] | None = None
    """The frequency of the finest wavelet, in radians per pixel."""
    slant: Annotated[float, Field(ge=0.125, le=4), NOT_BOOLEAN] | None = None
    """The envelope's width along the oscillation, divided by its width across it."""
    paths: Annotated[Literal["increasing", "non_decreasing", "all"], CASE_INSENSITIVE] | None = None
    """Which scales may follow a scale along a path. The default is `increasing`."""

    def get_bank_fields(self) -> dict[str, Any]:
        return self.model_dump(include=set(BankFields.model_fields), exclude_none=True)


class AngularFields(SpecModel):
    angular_scales: AngularScales | None = None
    """The number of angular wavelets, K. By default, floor(log2 of the angles) - 1."""


class CovarianceFields(BankFields):
    normalize: Annotated[Literal["p00", "p11", "none"], CASE_INSENSITIVE] = "p00"
    """The powers by whose square roots C01 and C11 are divided."""
    isotropic: bool = False
    """Whether the real parts are averaged over rotations of all wavelets together."""
    cross_channel: bool = False
    """Whether different channels are correlated too."""

    def check_covariance_bank(self) -> None:
        if self.paths not in (None, "non_decreasing"):
            raise ValueError("covariances always take `paths: non_decreasing`")
        if self.wavelet == "filter_bank":
            raise ValueError("covariances need the `wavelet` morlet, gabor or cauchy")


class Scattering(CovarianceFields, AngularFields, BaseLayer):
    """A complete scattering network. If it is named `s`, its moduli are `s.u1`, `s.u2`, etc."""

    op: Literal["scattering"] = "scattering"
    kind: Annotated[
        Literal["translation", "separable", "joint", "product", "covariance"], CASE_INSENSITIVE
    ] = "translation"
    """Whether, and how, the network filters along the angle too; or the layer `covariance`."""
    order: Order = 2
    """The highest order computed."""
    min_order: Order = 0
    """The lowest order kept."""
    angular_order: Order = 2
    """The highest order along the orbits, for `kind: separable`."""
    average: Annotated[Literal["window", "global"], CASE_INSENSITIVE] = "window"
    """Local averages as maps, or one mean over the image."""

    @model_validator(mode="after")
    def _check_field_combination(self) -> Self:
        if self.min_order > self.order:
            raise ValueError(f"min_order {self.min_order} is above order {self.order}")
        if self.angular_order != 2 and self.kind != "separable":
            raise ValueError("angular_order needs `kind: separable`")
        if self.angular_scales is not None and self.kind in ("translation", "covariance"):
            raise ValueError("angular_scales needs a `kind` of joint, separable or product")
        if self.kind == "covariance":
            self.check_covariance_bank()
            if (self.min_order, self.order) != (0, 2):
                raise ValueError("`kind: covariance` has no `order` or `min_order`")
        elif self.normalize != "p00" or self.isotropic or self.cross_channel:
            raise ValueError("normalize, isotropic and cross_channel need `kind: covariance`")
        return self


class Spatial(BankFields, BaseLayer):
    """The modulus of the spatial wavelet transform."""

    op: Literal["spatial"] = "spatial"


class Se2(BankFields, AngularFields, BaseLayer):
    """The modulus of the wavelet transform on the group of rigid motions."""

    op: Literal["se2"] = "se2"


class Product(BankFields, AngularFields, BaseLayer):
    """The modulus of a wavelet transform in space and angle whose wavelet does not rotate."""

    op: Literal["product"] = "product"


class Orbit(AngularFields, BaseLayer):
    """The modulus of the periodic wavelet transform along each rotation orbit."""

    op: Literal["orbit"] = "orbit"


class Average(BaseLayer):
    """Low-pass filters its input layers, and concatenates their paths."""

    op: Literal["average"] = "average"
    space: Annotated[Literal["window", "global", "none"], CASE_INSENSITIVE] = "window"
    """The bank's window, the plain mean over the image, or no spatial average."""
    angle: Annotated[
        StrictBool | Literal["all"] | AngularScales,
        CASE_INSENSITIVE,
        make_union_validator("true, false, all or a window's scale from 1 to 6"),
    ] = False
    """`true` averages each orbit, `all` every angle, and a number is an angular window's scale."""
    scales: Scales | None = None
    """The window's J. By default, that of the input layers."""
    wavelet: Family | None = None
    """The family whose window is used. By default, that of the input layers."""


class Pool(BaseLayer):
    """The mean or the maximum over rectangular cells."""

    op: Literal["pool"] = "pool"
    mode: Annotated[Literal["mean", "max"], CASE_INSENSITIVE] = "mean"
    """The reduction that is applied to each cell."""
    size: Annotated[
        Literal["global"] | Side | Sides,
        CASE_INSENSITIVE,
        make_union_validator("global, a side, or [height, width]"),
    ] = "global"
    """The side of a cell in samples, or `global` for the whole map."""
    stride: Lengths | None = None
    """The distance between cells, in samples. By default `size`, so that they do not overlap."""


class Log(BaseLayer):
    """log(|v| + epsilon * s), where s is the mean of |v| over the image's layer."""

    op: Literal["log"] = "log"
    epsilon: Annotated[float, Field(ge=1e-15), NOT_BOOLEAN] = 0.01
    """The floor, relative to the mean magnitude."""


class Concat(BaseLayer):
    """Concatenates the paths of several layers that share a grid."""

    op: Literal["concat"] = "concat"


class Flatten(BaseLayer):
    """Reshapes each image's maps into one vector."""

    op: Literal["flatten"] = "flatten"
