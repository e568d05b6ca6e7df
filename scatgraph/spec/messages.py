"""Converts pydantic's validation errors to `SpecError`s with a spec's terms and locations."""

import re
from typing import Any

from pydantic import BaseModel
from pydantic_core import ErrorDetails

from scatgraph.errors import Location, SpecError, format_suggestion
from scatgraph.spec.catalogue import LAYER_TYPES
from scatgraph.spec.network import Input, Spec

# The names that other scattering libraries and Sifre's thesis use for spec fields.
_FIELD_SYNONYMS = {
    "J": "scales",
    "L": "orientations",
    "C": "orientations",
    "Q": "per_octave",
    "K": "angular_scales",
    "M": "order",
    "max_order": "order",
    "type": "op",
}


def convert_validation_errors(errors: list[ErrorDetails]) -> list[SpecError]:
    causes = [error for error in errors if not _is_secondary_error(error, errors)]
    # A misspelt field explains a missing one, so it comes first.
    return [
        _convert_error(error)
        for error in sorted(causes, key=lambda each: each["type"] == "missing")
    ]


def _is_secondary_error(error: ErrorDetails, errors: list[ErrorDetails]) -> bool:
    """Return whether `error` is only a consequence of another of `errors`."""
    match error:
        case {"type": "too_short", "input": entries}:
            return bool(entries)
        case {"type": "extra_forbidden", "loc": (*_, str(key)), "input": None} if key.endswith(")"):
            # In a flow mapping, YAML splits `(32, 32)` at the comma and parses the rest as a key.
            return any(
                isinstance(other["input"], str) and other["input"][:1] == "(" for other in errors
            )
    return error["type"] == "default_factory_not_called"


def _convert_error(error: ErrorDetails) -> SpecError:
    location, model = _resolve_location(error["loc"])
    value: Any = error["input"]
    match error["type"]:
        case "extra_forbidden":
            return SpecError(_format_unknown_field(str(location[-1]), model), location)
        case "union_tag_invalid":
            op = error["ctx"]["tag"]
            message = f"unknown op {op!r}; {format_suggestion(op, LAYER_TYPES)}"
            if op in LAYER_TYPES:
                message = f"`{op}` cannot be nested in another layer"
            return SpecError(message, (*location, "op"))
        case "union_tag_not_found":
            message = (
                f"a layer needs an `op` (and a space after `op:`): one of {', '.join(LAYER_TYPES)}"
            )
            return SpecError(message, location)
        case "literal_error":
            valid_names = re.findall(r"'(\w+)'", error["ctx"]["expected"])
            return SpecError(
                f"unknown value {value!r}; {format_suggestion(value, valid_names)}", location
            )
        case "missing":
            return SpecError("this field is required", location)
        case "too_short":
            return SpecError("the list is empty", location)
        case "too_long":
            return SpecError(f"the limit is {error['ctx']['max_length']} entries", location)
        case "tuple_type":
            return SpecError("expected a list; start each entry with `- `", location)
        case "model_type" | "model_attributes_type":
            return SpecError(f"expected fields such as `name: value`, not {value!r:.60}", location)
        case "value_error":
            return SpecError(str(error["ctx"]["error"]), location)
        case _:
            expectation = error["msg"].replace("Input should be", "expected", 1)
            return SpecError(f"{expectation}, not {value!r:.60}", location)


def _resolve_location(location: Location) -> tuple[Location, type[BaseModel]]:
    """Return `location` without pydantic's union tags, and the model that has the field."""
    match location:
        case ("layers", index, str(op), *field) if op in LAYER_TYPES:
            inner_location, model = _resolve_location(tuple(field))
            return ("layers", index, *inner_location), LAYER_TYPES[op] if model is Spec else model
        case ("input", _, *_):
            return location, Input
    return location, Spec


def _format_unknown_field(name: str, model: type[BaseModel]) -> str:
    valid_names = [field.alias or key for key, field in model.model_fields.items()]
    field_name = _FIELD_SYNONYMS.get(name, _FIELD_SYNONYMS.get(name.upper(), name))
    if field_name not in valid_names:
        models_by_section: dict[str, type[BaseModel]] = {
            "at the top level": Spec,
            "under `input`": Input,
        }
        models_by_section |= {f"in a `{op}` layer": layer for op, layer in LAYER_TYPES.items()}
        for section, section_model in models_by_section.items():
            if field_name in section_model.model_fields:
                return f"unknown field {name!r}; '{field_name}' belongs {section}"
    return f"unknown field {name!r}; {format_suggestion(field_name, valid_names)}"
