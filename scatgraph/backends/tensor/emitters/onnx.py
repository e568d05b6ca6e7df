"""The ONNX target: one file of standard operators."""

from typing import Any, assert_never

import numpy as np
import onnx
from onnx import helper, numpy_helper

from scatgraph.arrays import Array
from scatgraph.backends.tensor.ir import ops
from scatgraph.backends.tensor.ir.program import Node, Program
from scatgraph.backends.tensor.ir.shapes import Batched, to_reshape_argument
from scatgraph.backends.tensor.ir.values import PARAMETER_PREFIX, ParameterValue
from scatgraph.errors import CompilerError
from scatgraph.version import __version__

# onnxruntime supports these from version 1.12; the onnx package's defaults are newer.
OPSET, IR_VERSION = 17, 8
_SYMBOLIC_DIMENSIONS = {Batched(): "batch"}

_ELEMENTWISE_OPERATORS = {
    "abs": "Abs",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "relu": "Relu",
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
}


def to_onnx(program: Program) -> bytes:
    graph = _GraphBuilder(program)
    names = {value: name for name, value in program.inputs.items()}
    for current in program.computed_nodes:
        names[current] = graph.translate_node(
            current, [names[operand] for operand in current.operands]
        )
    for name, output in program.outputs.items():
        graph.nodes.append(helper.make_node("Identity", [names[output]], [name]))

    def make_value_info(name: str, value: Node) -> onnx.ValueInfoProto:
        shape = [
            _SYMBOLIC_DIMENSIONS.get(length) if isinstance(length, Batched) else length
            for length in value.shape
        ]
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(program.dtype))
        return helper.make_tensor_value_info(name, element_type, shape)

    inputs, outputs = (
        [make_value_info(*item) for item in x.items()] for x in (program.inputs, program.outputs)
    )
    return bytes(assemble_model(graph.nodes, inputs, outputs, graph.constants).SerializeToString())


def assemble_model(
    nodes: list[onnx.NodeProto],
    inputs: list[onnx.ValueInfoProto],
    outputs: list[onnx.ValueInfoProto],
    constants: list[onnx.TensorProto],
) -> onnx.ModelProto:
    return helper.make_model(
        helper.make_graph(nodes, "scatgraph", inputs, outputs, constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="scatgraph",
        producer_version=__version__,
    )


class _GraphBuilder:
    """Collects nodes and constants. Their names start with %, which no layer name can."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._vectors: dict[tuple[int, ...], str] = {}

    def translate_node(self, current: Node, operands: list[str]) -> str:
        match op := current.op:
            case ops.Input():
                raise CompilerError("an Input node has no ONNX operator")
            case ops.Constant(ParameterValue(name)):
                return self._add_constant(
                    self.program.materialize_constant(op), PARAMETER_PREFIX + name
                )
            case ops.Constant():
                return self._add_constant(self.program.materialize_constant(op))
            case ops.Reshape(shape):
                return self._add_node(
                    "Reshape", *operands, self._add_int64_vector(*to_reshape_argument(shape))
                )
            case ops.Transpose(order):
                return self._add_node("Transpose", *operands, perm=order)
            case ops.Slice(axis, start, stop):
                return self._add_node(
                    "Slice", *operands, *map(self._add_int64_vector, (start, stop, axis))
                )
            case ops.Gather(axis) | ops.Concat(axis):
                return self._add_node(type(op).__name__, *operands, axis=axis)
            case ops.MatMul():
                return self._add_node("MatMul", *operands)
            case ops.Conv(strides):
                return self._add_node("Conv", *operands, strides=strides)
            case ops.Binary("or_else"):
                value, fallback = operands
                is_zero = self._add_node(
                    "Equal", value, self._add_constant(np.zeros(1, self.program.dtype))
                )
                return self._add_node("Where", is_zero, fallback, value)
            case ops.Binary("select"):
                value, weight = operands
                zero = self._add_constant(np.zeros(1, self.program.dtype))
                return self._add_node("Where", self._add_node("Greater", weight, zero), value, zero)
            case ops.Unary() | ops.Binary():
                return self._add_node(_ELEMENTWISE_OPERATORS[op.function], *operands)
            case ops.Max(axis):
                return self._add_node("ReduceMax", *operands, axes=[axis], keepdims=0)
            case _:
                assert_never(op)

    def _add_node(self, operator: str, *operands: str, **attributes: Any) -> str:
        name = f"%{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, operands, [name], name, **attributes))
        return name

    def _add_constant(self, array: Array, name: str = "") -> str:
        self.constants.append(numpy_helper.from_array(array, name or f"%c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def _add_int64_vector(self, *values: int) -> str:
        if values not in self._vectors:
            self._vectors[values] = self._add_constant(np.array(values, np.int64))
        return self._vectors[values]
