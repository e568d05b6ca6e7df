"""Translates an ONNX graph with loops and branches to NumPy source."""

import itertools
from collections.abc import Iterable, Iterator

import onnx
from onnx import helper, numpy_helper

from scatgraph.arrays import Array
from scatgraph.backends.base import CompileOptions
from scatgraph.backends.dynamic.builder import GraphBuilder
from scatgraph.backends.dynamic.model import SizeLimits, build_free_model, inline_model
from scatgraph.backends.dynamic_numpy.operators import (
    FUNCTION_SOURCES,
    INPUT_VARIABLE,
    TUPLE_OPERATORS,
    format_expression,
)
from scatgraph.backends.tensor.emitters.numpy import NumpyCode, format_build_function
from scatgraph.backends.tensor.emitters.onnx import to_onnx
from scatgraph.backends.tensor.ir.values import PARAMETER_PREFIX
from scatgraph.backends.tensor.numpy_backend import NumpyBackend
from scatgraph.errors import CompilerError
from scatgraph.steps.graph import WEIGHT, StepGraph

_INPUT_VARIABLES = INPUT_VARIABLE, WEIGHT


def build_free_code(
    graph: StepGraph, size_limits: SizeLimits, options: CompileOptions
) -> NumpyCode:
    """Return the code of the free-size `graph`, for images within `size_limits`."""

    def emit_graph(builder: GraphBuilder, subgraph: StepGraph, inputs: dict[str, str]) -> str:
        program = NumpyBackend().plan_graph(subgraph, options).program
        return inline_model(builder, onnx.load_model_from_string(to_onnx(program)), inputs)

    model = build_free_model(graph, size_limits, emit_graph)
    return NumpyCode(*translate_graph(model.graph), graph.dtype, size_limits)


def translate_graph(graph: onnx.GraphProto) -> tuple[str, dict[str, Array]]:
    """Return source that defines `build(constants)` for `graph`, and those constants."""
    translator = _Translator(graph)
    body, outputs = translator.translate_scope(graph)
    results = dict(zip((output.name for output in graph.output), outputs, strict=True))
    inputs = _INPUT_VARIABLES[: len(graph.input)]
    zeros = ", ".join(f"np.zeros((1, *{name}.shape[1:]), {name}.dtype)" for name in inputs)
    empty_batch_lines = (
        f"if not len({INPUT_VARIABLE}):  # a reshape cannot infer a length from zero elements",
        f"    outputs = forward({zeros})",
        "    return {name: output[:0] for name, output in outputs.items()}",
    )
    source = format_build_function(translator.setup, inputs, [*empty_batch_lines, *body], results)
    for name, function in FUNCTION_SOURCES.items():
        if f"{name}(" in source:
            source = f"{function}\n\n{source}"
    return source, translator.constants


class _Translator:
    """Generates each variable's name, so that no name from the graph becomes code."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.setup: list[str] = []  # the statements that run once
        self.constants: dict[str, Array] = {}
        self._initializers = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self._constant_names = set(self._initializers)
        self._variables = dict(zip((x.name for x in graph.input), _INPUT_VARIABLES, strict=False))
        self._counter = itertools.count()
        for name in self._initializers:
            if name.startswith(PARAMETER_PREFIX):  # `load` needs even those that no node reads
                self._load_constant(name)

    def translate_scope(self, graph: onnx.GraphProto) -> tuple[list[str], list[str]]:
        """Return the statements of `graph`, and the expression of each output."""
        last_uses = {
            name: index for index, node in enumerate(graph.node) for name in _list_names(node)
        }
        local_names = {name for node in graph.node for name in node.output}
        local_names -= {output.name for output in graph.output}
        lines: list[str] = []
        for index, node in enumerate(graph.node):
            lines += self._translate_node(node)
            lines += self._format_deletion(
                name
                for name in _list_names(node)
                if name in local_names and last_uses[name] == index
            )
        return lines, [self._format_operand(output.name) for output in graph.output]

    def _translate_node(self, node: onnx.NodeProto) -> list[str]:
        if node.op_type == "Loop":
            return self._translate_loop(node)
        if node.op_type == "If":
            return self._translate_branch(node)
        operands = [
            self._format_operand(name, index > 0 and node.op_type in TUPLE_OPERATORS)
            for index, name in enumerate(node.input)
        ]
        expression, output = format_expression(node, operands), node.output[0]
        # The result of a cast may depend on the image's type.
        if node.op_type != "Cast" and self._constant_names.issuperset(node.input):
            self._constant_names.add(output)
            self.setup.append(f"{self._declare_variable(output, 'c')} = {expression}")
            return []
        return [f"{self._declare_variable(output)} = {expression}"]

    def _translate_loop(self, node: onnx.NodeProto) -> list[str]:
        body = onnx.GraphProto()
        body.CopyFrom(helper.get_node_attr_value(node, "body"))
        index, condition, *state = (each.name for each in body.input)
        next_condition = body.output.pop(0).name
        (update,) = (each for each in body.node if next_condition in each.output)
        if state or (update.op_type, *update.input) != ("Identity", condition):
            raise CompilerError("a Loop with state or a stop condition has no NumPy statement")
        body.node.remove(update)
        stacks = [self._declare_variable(name) for name in node.output]
        count = self._format_operand(node.input[0])
        return [
            *(f"{stack} = []" for stack in stacks),
            f"for {self._declare_variable(index, 'i')} in range({count}):",
            *self._translate_block(body, [f"{stack}.append({{}})" for stack in stacks]),
            *(f"{stack} = np.stack({stack})" for stack in stacks),
        ]

    def _translate_branch(self, node: onnx.NodeProto) -> list[str]:
        assignments = [f"{self._declare_variable(name)} = {{}}" for name in node.output]
        return [
            f"if {self._format_operand(node.input[0])}:",
            *self._translate_block(helper.get_node_attr_value(node, "then_branch"), assignments),
            "else:",
            *self._translate_block(helper.get_node_attr_value(node, "else_branch"), assignments),
        ]

    def _translate_block(self, graph: onnx.GraphProto, templates: list[str]) -> list[str]:
        """Return the indented statements of `graph`. Each of `templates` stores one output."""
        lines, outputs = self.translate_scope(graph)
        lines += (each.format(output) for each, output in zip(templates, outputs, strict=True))
        lines += self._format_deletion(output.name for output in graph.output)
        return [f"    {line}" for line in lines]

    def _format_deletion(self, names: Iterable[str]) -> list[str]:
        variables = [
            self._variables[x] for x in dict.fromkeys(names) if x not in self._constant_names
        ]
        return [f"del {', '.join(variables)}"] if variables else []

    def _format_operand(self, name: str, accepts_tuple: bool = False) -> str:
        array = self._initializers.get(name)
        if array is not None and array.dtype.kind == "i" and (accepts_tuple or not array.ndim):
            return str(tuple(array.tolist()) if array.ndim else array.item())
        if name not in self._variables:
            self._load_constant(name)
        return self._variables[name]

    def _load_constant(self, name: str) -> None:
        variable = self._declare_variable(name, "c")
        key = name if name.startswith(PARAMETER_PREFIX) else variable
        self.constants[key] = self._initializers[name]
        self.setup.append(f"{variable} = constants[{key!r}]")

    def _declare_variable(self, name: str, prefix: str = "x") -> str:
        self._variables[name] = f"{prefix}{next(self._counter)}"
        return self._variables[name]


def _list_names(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the values that `node` and the nodes of its subgraphs read or write."""
    yield from (*node.input, *node.output)
    for attribute in node.attribute:
        for child in attribute.g.node:
            yield from _list_names(child)
