"""Assembles the ONNX model of a step graph whose image size is free."""

from collections.abc import Callable

import onnx
from onnx import TensorProto, helper, numpy_helper

from scatgraph.backends.base import CompileOptions
from scatgraph.backends.dynamic.builder import GraphBuilder
from scatgraph.backends.dynamic.lowering import Lowering
from scatgraph.backends.dynamic.values import Scope, Value
from scatgraph.backends.tensor.emitters.onnx import assemble_model, to_onnx
from scatgraph.backends.tensor.ir.values import PARAMETER_PREFIX
from scatgraph.backends.tensor.onnx_backend import OnnxBackend
from scatgraph.sampling.length import HEIGHT, WIDTH
from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph

_RESULT = "result"

type SizeLimits = tuple[tuple[int, int], tuple[int, int]]  # the smallest and the largest image
# Emits a fixed-size step graph of one output, given the name of each input's value.
type GraphEmitter = Callable[[GraphBuilder, StepGraph, dict[str, str]], str]


def build_free_model(
    graph: StepGraph, size_limits: SizeLimits, emit_graph: GraphEmitter
) -> onnx.ModelProto:
    """Return the model of `graph`. It fails on an image outside the smallest and largest size."""
    (image, *others), builder = graph.inputs, GraphBuilder(graph.dtype, "%")

    def call_fixed(scope: GraphBuilder, step: ops.Step, inputs: dict[ops.Step, str]) -> str:
        names = {f"operand{index}": operand for index, operand in enumerate(inputs)}
        subgraph = graph.extract(names, {_RESULT: step})
        return emit_graph(scope, subgraph, {name: inputs[each] for name, each in names.items()})

    pixels = _check_size(builder, image.name, *size_limits)
    shape = builder.add_node("Shape", pixels)
    symbols = {
        HEIGHT: builder.add_node("Gather", shape, 2),
        WIDTH: builder.add_node("Gather", shape, 3),
    }
    scope = Scope(builder, symbols)
    values: dict[ops.Step, Value] = {image: Value(pixels, image.type.axes)}
    values |= {each: Value(each.name, each.type.axes) for each in others}
    Lowering(graph, call_fixed).lower_steps(scope, graph.outputs.values(), values)
    for name, step in graph.outputs.items():
        builder.nodes.append(helper.make_node("Identity", [values[step].name], [name]))

    def describe(name: str, step: ops.Step) -> onnx.ValueInfoProto:
        shape = [n if isinstance(n, int) else str(n) for n in step.type.axes.values()]
        return helper.make_tensor_value_info(name, builder.float_type, ["batch", *shape])

    inputs = [describe(each.name, each) for each in graph.inputs]
    outputs = [describe(*item) for item in graph.outputs.items()]
    return assemble_model(builder.nodes, inputs, outputs, list(builder.constants.values()))


def build_standard_model(
    graph: StepGraph, size_limits: SizeLimits, options: CompileOptions
) -> onnx.ModelProto:
    """Return the model of `graph` in standard operators."""

    def emit_graph(builder: GraphBuilder, subgraph: StepGraph, inputs: dict[str, str]) -> str:
        return inline_model(builder, compile_standard_graph(subgraph, options), inputs)

    return build_free_model(graph, size_limits, emit_graph)


def compile_standard_graph(graph: StepGraph, options: CompileOptions) -> onnx.ModelProto:
    return onnx.load_model_from_string(to_onnx(OnnxBackend().plan_graph(graph, options).program))


def inline_model(builder: GraphBuilder, model: onnx.ModelProto, inputs: dict[str, str]) -> str:
    """Add the nodes of `model`, which has one output, and return that output."""
    names = dict(inputs)
    for tensor in model.graph.initializer:
        array, is_parameter = (
            numpy_helper.to_array(tensor),
            tensor.name.startswith(PARAMETER_PREFIX),
        )
        names[tensor.name] = builder.add_constant(
            array, array.dtype.name, tensor.name * is_parameter
        )
    for node in model.graph.node:
        operands = [names[name] for name in node.input]
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        is_copy = node.op_type == "Identity"
        names[node.output[0]] = (
            operands[0] if is_copy else builder.add_node(node.op_type, *operands, **attributes)
        )
    return names[model.graph.output[0].name]


def _check_size(
    builder: GraphBuilder, image: str, minimum: tuple[int, int], maximum: tuple[int, int]
) -> str:
    add, size = builder.add_node, builder.add_node("Shape", image, start=2)
    is_invalid = add("Or", add("Less", size, minimum), add("Greater", size, maximum))
    violation_count = add("ReduceSum", add("Cast", is_invalid, to=TensorProto.INT64))
    sizes = " to ".join(f"{height}x{width}" for height, width in (minimum, maximum))
    return builder.add_assertion(image, violation_count, f"the image size must be from {sizes}")
