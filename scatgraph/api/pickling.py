"""The versioned payload of a pickled network. It holds only built-in types and NumPy arrays."""

from dataclasses import asdict
from typing import Any, NotRequired, TypedDict

from scatgraph.arrays import Array
from scatgraph.backends.base import CompileOptions
from scatgraph.errors import ModelError
from scatgraph.graph.layer_graph import Shape
from scatgraph.graph.parameters import ClassName, Parameters, PixelScale
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.model_files import parse_onnx_model
from scatgraph.spec import Spec
from scatgraph.spec.document import Document

_VERSION = 1


class Payload(TypedDict):
    version: int
    spec: str  # JSON
    arrays: dict[str, Array]
    classes: tuple[ClassName, ...]
    pixel_scale: dict[str, Any] | None
    targets: NotRequired[tuple[str, ...]]
    threshold: NotRequired[float | None]
    shape: Shape | None
    has_free_size: bool
    options: dict[str, Any]
    threads: int | None
    onnx_model: bytes | None  # the file that the network was loaded from


def serialize_model(model: CompiledModel) -> Payload:
    parameters, stored = model.definition.parameters, model.executables.stored
    return Payload(
        version=_VERSION,
        spec=model.spec.model_dump_json(exclude_none=True),
        arrays=dict(parameters.arrays),
        classes=parameters.classes,
        pixel_scale=asdict(parameters.pixel_scale) if parameters.pixel_scale else None,
        targets=parameters.targets,
        threshold=parameters.threshold,
        shape=model.definition.shape,
        has_free_size=model.definition.has_free_size,
        options=asdict(model.options),
        threads=model.threads,
        onnx_model=stored.onnx_model if stored else None,
    )


def deserialize_model(payload: Payload) -> CompiledModel:
    if payload["version"] > _VERSION:
        raise ModelError(
            f"the pickle has version {payload['version']}, and this scatgraph reads up to"
            f" {_VERSION}; upgrade scatgraph"
        )
    pixel_scale = PixelScale(**payload["pixel_scale"]) if payload["pixel_scale"] else None
    definition = ModelDefinition(
        Document(Spec.model_validate_json(payload["spec"])),
        Parameters(
            payload["arrays"],
            payload["classes"],
            pixel_scale,
            payload.get("targets", ()),
            payload.get("threshold"),
        ),
        payload["shape"],
        has_free_size=payload["has_free_size"],
    )
    stored = parse_onnx_model(payload["onnx_model"]) if payload["onnx_model"] else None
    return CompiledModel(
        definition, CompileOptions(**payload["options"]), payload["threads"], stored
    )
