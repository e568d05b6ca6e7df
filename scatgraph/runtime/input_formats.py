"""Converts a serialized ONNX model between the formats that its input can have."""

import json
from pathlib import Path

import onnx

from scatgraph.errors import ScatgraphError
from scatgraph.runtime.manifest import INPUT_FORMATS, InputFormat, describe_input
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.model_files import OnnxFormat, StoredModel, require_format
from scatgraph.runtime.onnx_prologue import Prologue, insert_prologue, remove_prologue


def check_input_format(input_format: InputFormat, definition: ModelDefinition, path: Path) -> None:
    """Raise an error unless `definition` can be saved to `path` with `input_format`."""
    if input_format not in INPUT_FORMATS:
        raise ScatgraphError(
            f"input_format must be {' or '.join(INPUT_FORMATS)}, not {input_format!r}"
        )
    if input_format == "float_nchw":
        return
    scale = definition.parameters.pixel_scale
    if not isinstance(require_format(path), OnnxFormat):
        reason = f"needs an .onnx model, not {path}"
    elif definition.spec.input.weight:
        reason = "has no second input, but `input.weight` is true"
    elif (channel_count := definition.spec.input.channels) not in (1, 3):
        reason = f"gives grey or RGB pixels, but `input.channels` is {channel_count}"
    elif scale and scale.white_level is None:
        reason = "needs a white level, but the model was fitted on data that has none"
    elif scale and scale.significant_bits:
        reason = (
            f"takes full-range 8-bit pixels, but the model was fitted on"
            f" {scale.significant_bits}-bit data in {scale.dtypes[0]}"
        )
    else:
        return
    raise ScatgraphError(f"the input format {input_format} {reason}; use float_nchw")


def describe_prologue(definition: ModelDefinition) -> Prologue:
    """Return the preprocessing of a uint8_nhwc model of `definition`."""
    spec, scale = definition.spec, definition.parameters.pixel_scale
    fit = describe_input(definition, "uint8_nhwc")["fit"]
    shape = None if definition.has_free_size else definition.shape
    expected = spec.input.model_copy(update={"shape": shape, "fit": fit})
    return Prologue(expected, scale.range[1] if scale else 1, spec.dtype)


def apply_input_format(
    content: bytes, definition: ModelDefinition, input_format: InputFormat
) -> bytes:
    """Return the float_nchw model `content` of `definition`, with an input of `input_format`."""
    if input_format == "float_nchw":
        return content
    model = onnx.load_model_from_string(content)
    insert_prologue(model.graph, describe_prologue(definition))
    return _serialize_with_format(model, definition, input_format)


def extract_float_model(stored: StoredModel) -> bytes:
    """Return the ONNX model of `stored`, with an input of the format float_nchw."""
    assert stored.onnx_model is not None
    if stored.input_format == "float_nchw":
        return stored.onnx_model
    model = onnx.load_model_from_string(stored.onnx_model)
    remove_prologue(model.graph)
    return _serialize_with_format(model, stored.manifest.definition, "float_nchw")


def extract_prologue_model(content: bytes) -> bytes:
    """Return the prologue of the uint8_nhwc model `content`, as a model of its own."""
    model = onnx.load_model_from_string(content)
    opsets = [opset for opset in model.opset_import if not opset.domain]
    prologue_model = onnx.helper.make_model(
        remove_prologue(model.graph), ir_version=model.ir_version, opset_imports=opsets
    )
    return bytes(prologue_model.SerializeToString())


def _serialize_with_format(
    model: onnx.ModelProto, definition: ModelDefinition, input_format: InputFormat
) -> bytes:
    (entry,) = (entry for entry in model.metadata_props if entry.key == "scatgraph.input")
    entry.value = json.dumps(describe_input(definition, input_format), separators=(",", ":"))
    return bytes(model.SerializeToString())
