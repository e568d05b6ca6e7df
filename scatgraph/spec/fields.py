"""The types of a spec's fields. They accept common variants, such as `32x32` or upper case."""

import re
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

MAX_SIDE = 16384
_SIDE_SEPARATOR = r"\s*[xX×,]\s*"


class SpecModel(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        validate_by_name=True,
        serialize_by_alias=True,
        use_attribute_docstrings=True,
    )

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give each field that a stored pickle predates its default."""
        fields = type(self).model_fields
        values = {name: state["__dict__"].get(name, each.default) for name, each in fields.items()}
        super().__setstate__(state | {"__dict__": values})


def make_union_validator(description: str) -> WrapValidator:
    """Return a validator that replaces the errors of a union's members with one error."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"expected {description}, not {value!r}") from None

    return WrapValidator(validate)


def to_pair(lengths: int | tuple[int, int]) -> tuple[int, int]:
    return (lengths, lengths) if isinstance(lengths, int) else lengths


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


def _parse_sides(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("("):
        raise ValueError("YAML has no tuples in parentheses; write [height, width]")
    sides = re.split(_SIDE_SEPARATOR, value.strip()) if isinstance(value, str) else value
    if not isinstance(sides, list | tuple) or len(sides) != 2:
        raise ValueError(
            f"expected [height, width], not {value!r}: scatgraph handles 2-D images, not 1-D or"
            " 3-D signals. Set `input.channels` for colour; a stack of slices is a batch"
        )
    return sides


def _validate_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+-]{0,99}", name):
        raise ValueError(f"a name has 1 to 100 letters, digits, spaces or _.+-, not {name!r}")
    if name in ("input", "image"):
        raise ValueError(f"{name!r} is reserved for the network's input")
    return name


CASE_INSENSITIVE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
NOT_BOOLEAN = BeforeValidator(_reject_boolean)

NonNegativeInteger = Annotated[int, Field(ge=0), NOT_BOOLEAN]
Side = Annotated[int, Field(ge=1, le=MAX_SIDE), NOT_BOOLEAN]
_SidesAsText = Annotated[str, Field(pattern=rf"^\s*\d+{_SIDE_SEPARATOR}\d+\s*$")]
Sides = Annotated[
    tuple[Side, Side],
    BeforeValidator(_parse_sides, json_schema_input_type=tuple[Side, Side] | _SidesAsText),
]
Lengths = Annotated[Side | Sides, make_union_validator("a side, or [height, width]")]
Name = Annotated[str, AfterValidator(_validate_name)]
_NonEmptyNames = Annotated[tuple[str, ...], Field(min_length=1)]
Names = Annotated[
    _NonEmptyNames,
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value,
        json_schema_input_type=_NonEmptyNames | str,
    ),
]
