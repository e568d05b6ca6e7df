"""Compiles a model definition to one ONNX graph for images of any size."""

import math
from collections.abc import Callable
from dataclasses import replace

from scatgraph.backends.base import CompileOptions, ExecutionProfile
from scatgraph.backends.blas import limit_blas_to_one_thread
from scatgraph.backends.dynamic.model import SizeLimits
from scatgraph.backends.tensor.onnx_backend import OnnxBackend
from scatgraph.errors import CompilerError, FreeSizeError, SpecError
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec.fields import MAX_SIDE
from scatgraph.steps.graph import StepGraph
from scatgraph.steps.passes.pipeline import run_passes

# The time for each element of each step's result. It only sets how many threads a run gets.
_NANOSECONDS_PER_ELEMENT = 10


def compile_any_size[T](
    definition: ModelDefinition,
    compile_free: Callable[[StepGraph, SizeLimits], T],
    compile_fixed: Callable[[], T],
) -> tuple[ModelDefinition, T]:
    """Return the definition to store, and its free-size graph if it should and can have one."""
    definition.require_fitted()
    if definition.shape and not definition.has_free_size:
        return definition, compile_fixed()
    free = replace(definition.with_example_shape(), has_free_size=True)
    limits = free.min_shape, (MAX_SIDE, MAX_SIDE)
    try:
        with limit_blas_to_one_thread():
            return free, compile_free(_build_free_graph(free), limits)
    except FreeSizeError as error:
        if definition.shape is None:
            raise FreeSizeError(
                f"{error}: give `--shape HxW` on the command line, or `shape=(H, W)` to `compile`"
            ) from None
    return replace(definition, has_free_size=False), compile_fixed()


def estimate_profile(definition: ModelDefinition, options: CompileOptions) -> ExecutionProfile:
    """Return the profile of the free-size graph at the size of `definition`, without planning."""
    graph = run_passes(definition.graph.step_graph)
    sizes = [math.prod(step.type.shape) for step in graph.steps if step.type.is_batched]
    coefficients = OnnxBackend().get_coefficients(options.device)
    chunk_size = coefficients.choose_chunk_size(math.prod(graph.inputs[0].type.shape))
    return ExecutionProfile(
        chunk=chunk_size,
        microseconds=round(sum(sizes) * chunk_size * _NANOSECONDS_PER_ELEMENT / 1000),
        peak_bytes=sum(sizes) * chunk_size * (8 if graph.dtype == "float64" else 4),
        strategy=options.strategy,
        device=options.device,
    )


def _build_free_graph(definition: ModelDefinition) -> StepGraph:
    if definition.spec.convention == "kymatio":
        raise FreeSizeError("`convention: kymatio` needs a fixed size")
    try:
        return run_passes(definition.build_graph(None).step_graph)
    except SpecError, CompilerError:
        raise FreeSizeError("the network's parameters or outputs need a fixed size") from None
