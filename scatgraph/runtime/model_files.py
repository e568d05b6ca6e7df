"""Reads and writes the two kinds of model file: ONNX, and a NumPy module with its constants."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from scatgraph.backends.base import ExecutionProfile
from scatgraph.backends.tensor.emitters.numpy import CONSTANTS_SUFFIX, NumpyCode
from scatgraph.backends.tensor.ir.values import PARAMETER_PREFIX
from scatgraph.errors import InputError, ModelError, ScatgraphError
from scatgraph.files import open_archive, replace_atomically
from scatgraph.graph.layer_graph import get_default_output_name
from scatgraph.provenance import (
    CHECKSUM_PREFIX,
    append_checksum,
    check_replaceable,
    has_valid_checksum,
)
from scatgraph.runtime.manifest import (
    InputFormat,
    Manifest,
    build_metadata,
    parse_input_format,
    parse_metadata,
)
from scatgraph.runtime.model_definition import ModelDefinition

# Stored modules may lack a checksum, and are then identified by their first line.
_FIRST_LINE_WITHOUT_CHECKSUM = b'"""A scattering network, compiled by scatgraph.'


class StoredModel(NamedTuple):
    manifest: Manifest
    onnx_model: bytes | None  # a module's code is never run, so it is not read
    input_format: InputFormat = "float_nchw"


class ModelFormat(ABC):
    target: ClassVar[str]
    suffix: ClassVar[str]

    @abstractmethod
    def read_model(self, path: Path) -> StoredModel: ...

    @abstractmethod
    def is_generated(self, path: Path) -> bool:
        """Return whether scatgraph wrote the file at `path`."""

    def list_files(self, path: Path) -> list[Path]:
        """Return every file that saving to `path` writes."""
        return [path]

    def check_companion_files(self, path: Path) -> None:  # noqa: B027 - ONNX has none
        """Raise if saving to `path` would replace another file that scatgraph did not write."""


class OnnxFormat(ModelFormat):
    target, suffix = "onnx", ".onnx"

    def read_model(self, path: Path) -> StoredModel:
        return parse_onnx_model(path.read_bytes())

    def is_generated(self, path: Path) -> bool:
        try:
            model = onnx.load_model_from_string(path.read_bytes())
        except DecodeError:
            return False
        return any(entry.key == "scatgraph.version" for entry in model.metadata_props)


class NumpyFormat(ModelFormat):
    target, suffix = "numpy", ".py"

    def read_model(self, path: Path) -> StoredModel:
        try:
            with open_archive(path.with_suffix(CONSTANTS_SUFFIX)) as file:
                metadata = json.loads(file["metadata"].tobytes())
                constants = {key: file[key] for key in file if key.startswith(PARAMETER_PREFIX)}
        except InputError as error:
            raise ModelError(
                f"its {CONSTANTS_SUFFIX} file is missing, truncated or foreign: {error}"
            ) from None
        except KeyError, ValueError:
            raise ModelError(f"its {CONSTANTS_SUFFIX} file is damaged or foreign") from None
        return StoredModel(parse_metadata(metadata, constants), None)

    def write_model(
        self, path: Path, definition: ModelDefinition, code: NumpyCode, profile: ExecutionProfile
    ) -> None:
        graph = definition.graph
        self.check_companion_files(path)
        name = get_default_output_name(graph.spec)
        only_output = name if name in graph.results and not graph.spec.outputs else None
        image_shape = graph.step_graph.inputs[0].type.shape
        source = code.format_module(
            image_shape, profile.chunk, only_output, graph.spec.input.weight
        )
        metadata = json.dumps(build_metadata(definition, profile)).encode()
        arrays: dict[str, Any] = {
            "metadata": np.frombuffer(metadata, np.uint8),
            **code.constants,
        }
        with (
            replace_atomically(path) as module,
            replace_atomically(path.with_suffix(CONSTANTS_SUFFIX)) as constants,
        ):
            module.write(append_checksum(source.encode(), b"#"))
            module.flush()
            np.savez(constants, **arrays)

    def is_generated(self, path: Path) -> bool:
        content = path.read_bytes()
        if CHECKSUM_PREFIX in content:
            return has_valid_checksum(content)
        return content.startswith(_FIRST_LINE_WITHOUT_CHECKSUM)

    def list_files(self, path: Path) -> list[Path]:
        return [path, path.with_suffix(CONSTANTS_SUFFIX)]

    def check_companion_files(self, path: Path) -> None:
        check_replaceable(path.with_suffix(CONSTANTS_SUFFIX), _is_constants_file)


FORMATS: dict[str, ModelFormat] = {each.target: each for each in (OnnxFormat(), NumpyFormat())}


def find_format(path: Path) -> ModelFormat | None:
    """Return the format that the suffix of `path` names, or None for another file."""
    return next((each for each in FORMATS.values() if each.suffix == path.suffix.lower()), None)


def require_format(path: Path) -> ModelFormat:
    if (model_format := find_format(path)) is None:
        raise ScatgraphError(f"cannot write {path}: a model's name ends in .onnx, or .py for NumPy")
    return model_format


def read_model(path: Path) -> StoredModel:
    try:
        return (find_format(path) or FORMATS["onnx"]).read_model(path)
    except OSError as error:
        raise ModelError(f"{error.filename}: {error.strerror}") from None
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def parse_onnx_model(content: bytes) -> StoredModel:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        raise ModelError("not an ONNX model, or a truncated one") from None
    nodes = (*model.graph.node, *(node for function in model.functions for node in function.node))
    tensors = (*model.graph.initializer, *(each.t for node in nodes for each in node.attribute))
    if any(map(onnx.external_data_helper.uses_external_data, tensors)):
        raise ModelError("it refers to other files, which scatgraph's models never do")
    parameters = (
        tensor for tensor in model.graph.initializer if tensor.name.startswith(PARAMETER_PREFIX)
    )
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in parameters}
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    return StoredModel(parse_metadata(metadata, constants), content, parse_input_format(metadata))


def append_onnx_metadata(
    content: bytes, definition: ModelDefinition, profile: ExecutionProfile
) -> bytes:
    """Return the serialized model `content` of `graph`, with its metadata."""
    model = onnx.ModelProto()
    onnx.helper.set_model_props(model, build_metadata(definition, profile))
    return content + bytes(model.SerializeToString())  # protocol buffers merge when concatenated


def _is_constants_file(path: Path) -> bool:
    with open_archive(path) as arrays:
        return "metadata" in arrays and b'"scatgraph.version"' in arrays["metadata"].tobytes()
