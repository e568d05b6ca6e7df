"""Builds step graphs by hand or from layers, and runs them through the back-end interface."""

from scatgraph.backends.base import CompileOptions
from scatgraph.filters.angular import AngularBank, GroupFilter
from scatgraph.filters.families import make_bank
from scatgraph.graph.layer_graph import build_layer_graph
from scatgraph.runtime.compiler import BACKENDS
from scatgraph.sampling.grid import PLANE, Axis
from scatgraph.sampling.operator import Operator
from scatgraph.spec import Spec
from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph, sort_steps
from scatgraph.steps.types import ValueType

SHAPE = (12, 10)
PLANE_AXES = dict(zip(PLANE, SHAPE, strict=True))


def make_input(name="image", channel=1, **path_axes):
    return ops.Input("input", (), name, ValueType({"channel": channel, **path_axes, **PLANE_AXES}))


def make_convolution(operand, orientation_axis="theta1"):
    """Return the convolution with scale 1 of 2, at 4 orientations and stride 1."""
    wavelet = make_bank(2, orientations=4).make_wavelet(scale=1, level=0, stride=1)
    samplings = tuple(Axis(side).sample_at(Axis(side), "symmetric") for side in SHAPE)
    prologue = tuple(map(Operator.make_identity, PLANE, SHAPE, strict=True))
    return ops.WaveletConvolution(
        "u", (operand,), wavelet, samplings, orientation_axis, (1,), prologue
    )


def make_angular_convolution(responses, rotates):
    """Return the filters of `se2` if `rotates`, else those of `product`, for 4 input angles."""
    bank = AngularBank(8, 2) if rotates else AngularBank(4, 1)
    return ops.AngularConvolution(
        "u", (responses,), GroupFilter(bank, 4, rotates), "theta1", "theta2"
    )


def make_graph(**outputs):
    inputs = tuple(step for step in sort_steps(outputs.values()) if isinstance(step, ops.Input))
    return StepGraph(inputs, outputs, "float32", 1e-5)


def build_step_graph(*layers, shape=SHAPE, channels=1, **fields):
    """Return the step graph of `layers`, before any pass."""
    spec = Spec(input={"channels": channels}, layers=layers, **fields)
    return build_layer_graph(spec, shape).step_graph


def list_steps(graph, step_type):
    """Return the steps of exactly `step_type`, without those of its subclasses."""
    return [step for step in graph.steps if type(step) is step_type]


def run_graph(graph, target="numpy", **inputs):
    executable = BACKENDS[target].compile_graph(graph, CompileOptions(target))
    with executable.open_function(1) as run_chunk:
        return run_chunk({name: array.astype(graph.dtype) for name, array in inputs.items()}, {})
