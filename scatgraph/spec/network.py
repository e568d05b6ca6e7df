"""The spec of a whole network."""

from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
)

from scatgraph.spec.catalogue import Layer
from scatgraph.spec.fields import (
    CASE_INSENSITIVE,
    NOT_BOOLEAN,
    Names,
    NonNegativeInteger,
    Sides,
    SpecModel,
    make_union_validator,
)

_FIXED_BY_KYMATIO = ("boundary", "oversampling")


class Input(SpecModel):
    """The images that a network takes."""

    shape: Sides | None = None
    """[height, width]. Without it, the network is compiled for each input size."""
    channels: Annotated[int, Field(ge=1, le=4096), NOT_BOOLEAN] = 1
    """The number of channels. Each is transformed independently."""
    fit: Annotated[Literal["exact", "crop", "resize"], CASE_INSENSITIVE] = "exact"
    """The handling of an image of another size: an error, a centred crop, or resizing."""
    weight: bool = False
    """Whether a second input weights the averages. Pixels of zero weight are masked."""


def _get_default_tolerance(fields: dict[str, Any]) -> float:
    if fields["dtype"] == "float64":
        return 1e-10
    return 1e-5 if fields["convention"] == "kymatio" else 1e-4


class Spec(SpecModel):
    """A scattering network: its input, its layers, and the conventions that they share."""

    name: str | None = None
    """A title, which is stored in the model file."""
    input: Input = Input()
    """The images that the network takes."""
    convention: Annotated[Literal["scatgraph", "kymatio"], CASE_INSENSITIVE] = "scatgraph"
    """Centred grids, or the map sizes and numbers of Kymatio 0.3.0."""
    boundary: Annotated[Literal["symmetric", "periodic", "zero"], CASE_INSENSITIVE] = "symmetric"
    """How each convolution extends its input."""
    oversampling: Annotated[
        NonNegativeInteger | Literal["full"],
        CASE_INSENSITIVE,
        make_union_validator("a non-negative integer or full"),
    ] = 0
    """Samples every scale 2^oversampling times as finely, or at every pixel."""
    dtype: Annotated[Literal["float32", "float64"], CASE_INSENSITIVE] = "float32"
    """The type of the input, the output and all arithmetic."""
    tolerance: Annotated[float, Field(ge=1e-13, le=0.1), NOT_BOOLEAN] = Field(
        default_factory=_get_default_tolerance
    )
    """The relative L2 error that the plan may add to each order."""
    layers: Annotated[tuple[Layer, ...], Field(min_length=1, max_length=256)]
    """The layers. The input of each is the previous layer, unless it has `from`."""
    outputs: Names | None = None
    """The layers to return, by name. By default, the last one."""

    @field_validator(*_FIXED_BY_KYMATIO)
    @classmethod
    def _reject_under_kymatio(cls, value: Any, info: ValidationInfo) -> Any:
        if info.data.get("convention") == "kymatio":
            raise ValueError(
                f"`convention: kymatio` fixes the {info.field_name}; remove one of them"
            )
        return value

    @model_serializer(mode="wrap")
    def _omit_fixed_fields(self, serialize: SerializerFunctionWrapHandler) -> Any:
        omitted = _FIXED_BY_KYMATIO if self.convention == "kymatio" else ()
        return {key: value for key, value in serialize(self).items() if key not in omitted}
