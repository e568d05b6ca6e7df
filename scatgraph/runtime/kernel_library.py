"""Writes an ONNX model together with its kernel library."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from scatgraph.backends.base import CompileOptions
from scatgraph.backends.dynamic.model import SizeLimits
from scatgraph.backends.native.library.builder import (
    ModelWithLibrary,
    build_free_model_with_library,
    build_model_with_library,
)
from scatgraph.backends.native.library.toolchain import find_compiler
from scatgraph.errors import ScatgraphError
from scatgraph.files import check_outputs_are_not_inputs, check_writable, replace_atomically
from scatgraph.provenance import CHECKSUM_PREFIX, check_replaceable
from scatgraph.runtime.free_size import compile_any_size, estimate_profile
from scatgraph.runtime.input_formats import apply_input_format
from scatgraph.runtime.manifest import InputFormat
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.model_files import OnnxFormat, append_onnx_metadata, require_format
from scatgraph.steps.graph import StepGraph
from scatgraph.steps.passes.pipeline import run_passes


def get_library_path(model_path: Path) -> Path:
    return model_path.with_suffix(".kernels.so")


def check_library_output(model_path: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise an error unless the library of `model_path` can be built and written without loss."""
    if not isinstance(require_format(model_path), OnnxFormat):
        raise ScatgraphError(f"a kernel library needs an .onnx model, not {model_path}")
    library_path = get_library_path(model_path)
    check_outputs_are_not_inputs([library_path], inputs)
    check_replaceable(library_path, _is_generated_library)
    check_writable(library_path)
    find_compiler()


def save_with_library(
    definition: ModelDefinition, strategy: str | None, model_path: Path, input_format: InputFormat
) -> ModelDefinition:
    """Write both files, and return the stored definition. `strategy` is for standard operators."""
    check_library_output(model_path)
    options = CompileOptions("onnx", "cpu", strategy)

    def compile_free(graph: StepGraph, limits: SizeLimits) -> ModelWithLibrary:
        profile = estimate_profile(definition.with_example_shape(), options)
        return ModelWithLibrary(*build_free_model_with_library(graph, limits, options), profile)

    def compile_fixed() -> ModelWithLibrary:
        with definition.document.locate_errors():
            return build_model_with_library(run_passes(definition.graph.step_graph), options)

    saved, (model, library, profile) = compile_any_size(definition, compile_free, compile_fixed)
    model = append_onnx_metadata(model, saved, profile)
    model = apply_input_format(model, saved, input_format)
    check_library_output(model_path)  # another program may have written there during the build
    with (
        replace_atomically(model_path) as model_file,
        replace_atomically(get_library_path(model_path)) as library_file,
    ):
        model_file.write(model)
        model_file.flush()
        library_file.write(_append_checksum(library))
    return saved


def _append_checksum(library: bytes) -> bytes:
    """Dynamic loaders ignore trailing bytes. Unlike a text's checksum, this one is byte-exact."""
    return library + CHECKSUM_PREFIX + hashlib.sha256(library).hexdigest().encode()


def _is_generated_library(path: Path) -> bool:
    content = path.read_bytes()
    return content == _append_checksum(content.rpartition(CHECKSUM_PREFIX)[0])
