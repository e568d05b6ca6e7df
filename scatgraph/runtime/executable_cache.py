"""Compiles a model for each image size on demand, and keeps the most recent executables."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from scatgraph.backends.base import CompileOptions, Executable, ExecutionProfile
from scatgraph.backends.dynamic.model import SizeLimits, build_standard_model
from scatgraph.backends.dynamic_numpy.translator import build_free_code
from scatgraph.backends.native.library.onnx_model import inline_custom_operators
from scatgraph.backends.tensor.emitters.numpy import NumpyCode
from scatgraph.backends.tensor.numpy_backend import NumpyExecutable
from scatgraph.backends.tensor.onnx_backend import OnnxBackend, OnnxExecutable, check_dtype
from scatgraph.errors import SpecError
from scatgraph.files import replace_atomically
from scatgraph.graph.layer_graph import LayerGraph, Shape
from scatgraph.inputs.preprocessing import BadImageError
from scatgraph.runtime.compiler import plan_model
from scatgraph.runtime.free_size import compile_any_size, estimate_profile
from scatgraph.runtime.input_formats import (
    apply_input_format,
    check_input_format,
    extract_float_model,
)
from scatgraph.runtime.kernel_library import save_with_library
from scatgraph.runtime.manifest import InputFormat
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.model_files import (
    NumpyFormat,
    OnnxFormat,
    StoredModel,
    append_onnx_metadata,
    require_format,
)
from scatgraph.runtime.plan import Plan
from scatgraph.steps.graph import StepGraph

MAX_CACHED_SIZES = 24
_log = logging.getLogger("scatgraph")


class SizedExecutable(NamedTuple):
    executable: Executable
    output_shapes: dict[str, tuple[int, ...]]  # for one image


class ExecutableCache:
    """With the `onnx` target, the graph of a `stored` ONNX file serves the sizes that it takes."""

    def __init__(
        self,
        definition: ModelDefinition,
        options: CompileOptions,
        stored: StoredModel | None = None,
    ) -> None:
        check_dtype(definition.spec.dtype, options.device)
        self.definition, self.options, self.stored = definition, options, stored
        self.get_executable = lru_cache(MAX_CACHED_SIZES)(self._compile)

    @cached_property
    def plan(self) -> Plan:
        """The plan at the definition's size: for a stored graph, the one that produced it."""
        options = self.options
        if self.stored and self._stored_graph:
            options = self.stored.manifest.get_options(options.target)
        return plan_model(self.definition, options)

    def with_target(self, target: str) -> ExecutableCache:
        """Return the cache of the same model for `target`, on a CPU if that is another one."""
        if target == self.options.target:
            return self
        return ExecutableCache(
            self.definition, CompileOptions(target, "cpu", self._strategy), self.stored
        )

    def save(
        self, path: Path, kernel_library: bool = False, input_format: InputFormat | None = None
    ) -> None:
        """Write the model. By default, an ONNX file keeps the input format of the stored one."""
        definition, model_format = self.definition, require_format(path)
        if input_format is None:
            is_onnx = isinstance(model_format, OnnxFormat)
            input_format = self.stored.input_format if self.stored and is_onnx else "float_nchw"
        check_input_format(input_format, definition, path)
        cache = self.with_target(model_format.target)
        if kernel_library:
            saved = save_with_library(definition, self._strategy, path, input_format)
        elif isinstance(model_format, NumpyFormat):
            saved, (code, profile) = cache._generate_numpy_code()
            model_format.write_model(path, saved, code, profile)
        else:
            saved, content = cache._serialize_onnx()
            with replace_atomically(path) as file:
                file.write(apply_input_format(content, saved, input_format))
        if not (saved.spec.input.shape or saved.has_free_size) and (
            definition.has_free_size or input_format == "uint8_nhwc"
        ):
            _log.info("the model's graph takes only images of %dx%d", *saved.require_shape())

    def _serialize_onnx(self) -> tuple[ModelDefinition, bytes]:
        """Return the stored definition, and its model: float_nchw, in standard operators only."""
        if content := self._stored_graph:
            return self.definition, inline_custom_operators(content)

        def compile_free(graph: StepGraph, limits: SizeLimits) -> tuple[bytes, ExecutionProfile]:
            model = build_standard_model(graph, limits, self.options)
            return model.SerializeToString(), self._estimate_free_profile()

        def compile_fixed() -> tuple[bytes, ExecutionProfile]:
            executable, _ = self.get_executable(self.definition.require_shape())
            assert isinstance(executable, OnnxExecutable)
            return executable.model, executable.profile

        saved, (content, profile) = compile_any_size(self.definition, compile_free, compile_fixed)
        return saved, append_onnx_metadata(content, saved, profile)

    def _generate_numpy_code(self) -> tuple[ModelDefinition, tuple[NumpyCode, ExecutionProfile]]:
        """Return the stored definition, and the code and the profile of its module."""

        def compile_free(
            graph: StepGraph, limits: SizeLimits
        ) -> tuple[NumpyCode, ExecutionProfile]:
            return build_free_code(graph, limits, self.options), self._estimate_free_profile()

        def compile_fixed() -> tuple[NumpyCode, ExecutionProfile]:
            executable, _ = self.get_executable(self.definition.require_shape())
            assert isinstance(executable, NumpyExecutable)
            return executable.code, executable.profile

        return compile_any_size(self.definition, compile_free, compile_fixed)

    def _estimate_free_profile(self) -> ExecutionProfile:
        return estimate_profile(self.definition.with_example_shape(), self.options)

    @property
    def _strategy(self) -> str | None:
        return self.stored.manifest.profile.strategy if self.stored else self.options.strategy

    @cached_property
    def _stored_graph(self) -> bytes | None:
        """The stored ONNX model without its prologue, since images are preprocessed in Python."""
        if self.stored and self.stored.onnx_model and self.options.target == "onnx":
            return extract_float_model(self.stored)
        return None

    def _compile(self, shape: Shape) -> SizedExecutable:
        definition = self.definition
        takes_size = shape == definition.shape or definition.has_free_size
        if takes_size and self.stored and (content := self._stored_graph):
            with _blame_image_size(shape):
                sized = definition.with_shape(shape)
                output_shapes = _get_output_shapes(sized.graph)
            profile, device = self.stored.manifest.profile, self.options.device
            if definition.has_free_size:
                profile = estimate_profile(sized, self.options)
            element_count = definition.spec.input.channels * math.prod(shape)
            executable = OnnxBackend().load_executable(
                content, profile, device, element_count, definition.has_free_size
            )
            return SizedExecutable(executable, output_shapes)
        definition.require_fitted()
        plan = self.plan if shape == definition.shape else self._plan_other_size(shape)
        return SizedExecutable(plan.backend_plan.compile(), _get_output_shapes(plan.graph))

    def _plan_other_size(self, shape: Shape) -> Plan:
        if self._stored_graph:
            _log.info("compiling for images of %dx%d, which the model's graph is not for", *shape)
        with _blame_image_size(shape):
            return plan_model(self.definition, self.options, shape)


@contextmanager
def _blame_image_size(shape: Shape) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        raise BadImageError(0, f"is {shape[0]}x{shape[1]}, which does not suit {error}") from None


def _get_output_shapes(graph: LayerGraph) -> dict[str, tuple[int, ...]]:
    return {name: result.shape for name, result in graph.results.items()}
