"""The JSON Schema of specs, for editors. It accepts the same variants as the pydantic models."""

import re
from collections.abc import Iterable
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from scatgraph.spec.network import Spec

# The draft that most editors read.
_SCHEMA_DIALECT = "http://json-schema.org/draft-07/schema#"


def build_json_schema() -> dict[str, Any]:
    return {
        "$schema": _SCHEMA_DIALECT,
        **Spec.model_json_schema(schema_generator=_EditorSchemaGenerator),
    }


class _EditorSchemaGenerator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def literal_schema(self, schema: core_schema.LiteralSchema) -> JsonSchemaValue:
        return _make_case_insensitive_enum(schema["expected"])

    def int_schema(self, schema: core_schema.IntSchema) -> JsonSchemaValue:
        return _allow_quoted_number(super().int_schema(schema), r"^\d+$")

    def float_schema(self, schema: core_schema.FloatSchema) -> JsonSchemaValue:
        return _allow_quoted_number(
            super().float_schema(schema), r"^(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
        )

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        result = super().tuple_schema(schema)
        # Draft 7 has no `prefixItems`, and both items of each pair have the same schema.
        if item_schemas := result.pop("prefixItems", None):
            result["items"] = item_schemas[0]
        return result

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        result = super().model_schema(schema)
        if op := result["properties"].get("op"):
            op["description"] = result["description"]
        return result

    def tagged_union_schema(self, schema: core_schema.TaggedUnionSchema) -> JsonSchemaValue:
        """Use `if`, so that editors report errors only for the layer type that `op` names."""
        layers = {str(op): self.generate_inner(layer) for op, layer in schema["choices"].items()}
        return {
            "type": "object",
            "required": ["op"],
            "properties": {
                "op": {"description": "The kind of layer.", **_make_case_insensitive_enum(layers)}
            },
            "allOf": [
                {
                    "if": {
                        "required": ["op"],
                        "properties": {"op": _make_case_insensitive_enum([op])},
                    },
                    "then": then,
                }
                for op, then in layers.items()
            ],
        }


def _make_case_insensitive_enum(words: Iterable[str]) -> JsonSchemaValue:
    """Return an `enum`, for completion, or a pattern that matches `words` in any case."""
    choices = list(words)
    pattern = re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", "|".join(choices))
    return {"anyOf": [{"enum": choices}, {"type": "string", "pattern": f"^({pattern})$"}]}


def _allow_quoted_number(number: JsonSchemaValue, pattern: str) -> JsonSchemaValue:
    return {**number, "type": [number["type"], "string"], "pattern": pattern}
