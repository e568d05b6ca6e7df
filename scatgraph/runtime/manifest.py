"""The metadata of a model file, as JSON that a program in any language can read."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Literal, NamedTuple, get_args

from pydantic import TypeAdapter

from scatgraph.arrays import Array
from scatgraph.backends.base import CompileOptions, ExecutionProfile
from scatgraph.backends.tensor.ir.values import PARAMETER_PREFIX
from scatgraph.errors import ModelError
from scatgraph.graph.parameters import Parameters, PixelScale
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.outputs import unwrap_outputs
from scatgraph.runtime.weights import serialize_without_weight_paths
from scatgraph.spec import Spec
from scatgraph.spec.document import Document
from scatgraph.spec.fields import Sides

FORMAT_VERSION = 1

InputFormat = Literal["float_nchw", "uint8_nhwc"]
INPUT_FORMATS: tuple[InputFormat, ...] = get_args(InputFormat)

_COLOR_DESCRIPTIONS = {1: "grey: 0.299 R + 0.587 G + 0.114 B", 3: "RGB"}


class Manifest(NamedTuple):
    definition: ModelDefinition
    profile: ExecutionProfile

    def get_options(self, target: str) -> CompileOptions:
        """Return the options that the file was compiled with."""
        return CompileOptions(target, self.profile.device, self.profile.strategy)


def build_metadata(definition: ModelDefinition, profile: ExecutionProfile) -> dict[str, str]:
    graph = definition.graph
    path_tables = {name: result.paths for name, result in graph.results.items()}
    entries = {
        "version": FORMAT_VERSION,
        "spec": serialize_without_weight_paths(graph.spec),
        "paths": unwrap_outputs(path_tables, graph.spec),
        "classes": graph.parameters.classes,
        "input": describe_input(definition, "float_nchw"),
        "run": profile.model_dump(),
    }
    if graph.parameters.targets:
        entries["targets"] = graph.parameters.targets
    if graph.parameters.threshold is not None:
        entries["threshold"] = graph.parameters.threshold
    return {f"scatgraph.{k}": json.dumps(v, separators=(",", ":")) for k, v in entries.items()}


def describe_input(definition: ModelDefinition, input_format: InputFormat) -> dict[str, object]:
    """Return the entry `scatgraph.input` of a model that takes `input_format`."""
    graph = definition.graph
    input_spec, scale = graph.spec.input, graph.parameters.pixel_scale
    description: dict[str, object] = {
        "format": input_format,
        "shape": graph.shape,
        "min_shape": definition.min_shape if definition.has_free_size else None,
        "channels": input_spec.channels,
        "layout": "NCHW",
        "dtype": graph.spec.dtype,
        "range": scale.range if scale else [0, 1],
        "pixels": _describe_scaling(scale.white_level if scale else 1),
        "pixel_scale": asdict(scale) if scale else None,
        "color": _COLOR_DESCRIPTIONS.get(input_spec.channels, "as stored"),
        "fit": input_spec.fit,
    }
    if input_format == "uint8_nhwc":
        description |= {
            "layout": "NHWC",
            "dtype": "uint8",
            "range": [0, 255],
            "pixels": "grey, RGB or RGBA as decoded; the graph scales, converts and fits them",
            # Without `input.shape`, scatgraph neither crops nor resizes, so the graph must not.
            "fit": input_spec.fit if input_spec.shape else "exact",
        }
    return description


def parse_input_format(metadata: Mapping[str, str]) -> InputFormat:
    """Return the input format in `metadata`, which `parse_metadata` has accepted."""
    name = dict(json.loads(metadata["scatgraph.input"])).get("format", "float_nchw")
    if name not in INPUT_FORMATS:
        raise ModelError(f"the model has the unknown input format {name!r:.40}; upgrade scatgraph")
    return INPUT_FORMATS[INPUT_FORMATS.index(name)]


def parse_metadata(metadata: Mapping[str, str], constants: Mapping[str, Array]) -> Manifest:
    if "scatgraph.version" not in metadata:
        raise ModelError("scatgraph did not write this model")
    if metadata["scatgraph.version"] != str(FORMAT_VERSION):
        raise ModelError(
            f"the model has format version {metadata['scatgraph.version']:.40}, and this"
            f" scatgraph reads up to {FORMAT_VERSION}; upgrade scatgraph"
        )
    arrays = {
        k.removeprefix(PARAMETER_PREFIX): v
        for k, v in constants.items()
        if k.startswith(PARAMETER_PREFIX)
    }
    try:
        input_metadata = dict(json.loads(metadata["scatgraph.input"]))
        scale: PixelScale | None = TypeAdapter(PixelScale | None).validate_python(
            input_metadata.get("pixel_scale")
        )
        definition = ModelDefinition(
            Document(Spec.model_validate_json(metadata["scatgraph.spec"])),
            Parameters(
                arrays,
                tuple(json.loads(metadata["scatgraph.classes"])),
                scale,
                TypeAdapter(tuple[str, ...]).validate_json(metadata.get("scatgraph.targets", "[]")),
                TypeAdapter(float | None).validate_json(
                    metadata.get("scatgraph.threshold", "null")
                ),
            ),
            TypeAdapter(Sides).validate_python(input_metadata["shape"]),
            has_free_size=input_metadata.get("min_shape") is not None,
        )
        return Manifest(definition, ExecutionProfile.model_validate_json(metadata["scatgraph.run"]))
    except (KeyError, TypeError, ValueError) as error:
        raise ModelError("the model's metadata is damaged; compile it again") from error


def _describe_scaling(white_level: float | None) -> str:
    if white_level is None:
        return "unsigned integers are refused; other numbers are as given"
    factor = "" if white_level == 1 else f" and multiplied by {white_level:g}"
    return (
        f"unsigned integers are divided by their type's maximum{factor}; other numbers are as given"
    )
