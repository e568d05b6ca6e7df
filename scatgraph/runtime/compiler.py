"""The compiler's driver: from a model definition, through the passes, to a back end's plan."""

from scatgraph.backends.base import Backend, CompileOptions
from scatgraph.backends.blas import limit_blas_to_one_thread
from scatgraph.backends.native.backend import NativeBackend
from scatgraph.backends.tensor.numpy_backend import NumpyBackend
from scatgraph.backends.tensor.onnx_backend import OnnxBackend
from scatgraph.errors import DeviceError, ScatgraphError, format_suggestion
from scatgraph.graph.layer_graph import Shape
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.plan import Plan
from scatgraph.steps.passes.pipeline import run_passes

BACKENDS: dict[str, Backend] = {
    each.target: each for each in (NativeBackend(), OnnxBackend(), NumpyBackend())
}


def resolve_options(
    target: str | None = None, device: str = "cpu", strategy: str | None = None
) -> CompileOptions:
    """Return validated options, with the default target for `device` and `strategy`."""
    target = target or ("native" if device == "cpu" and not strategy else "onnx")
    if target not in BACKENDS:
        raise ScatgraphError(f"unknown target {target!r}; {format_suggestion(target, BACKENDS)}")
    if device not in (devices := BACKENDS[target].devices):
        raise DeviceError(
            f"the {target} target has no device {device!r}; {format_suggestion(device, devices)}"
        )
    return CompileOptions(target, device, strategy)


def plan_model(
    definition: ModelDefinition,
    options: CompileOptions,
    shape: Shape | None = None,
    backend: Backend | None = None,
) -> Plan:
    """Plan for `shape` or the definition's own, on `backend` or the one that `options` name."""
    shape = shape or definition.require_shape()
    graph = definition.graph if shape == definition.shape else definition.build_graph(shape)
    with definition.document.locate_errors(), limit_blas_to_one_thread():
        backend_plan = (backend or BACKENDS[options.target]).plan_graph(
            run_passes(graph.step_graph), options
        )
    return Plan(graph, backend_plan)
