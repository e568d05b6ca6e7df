"""Builds ONNX graphs with nested scopes, in which equal nodes and constants are shared."""

import hashlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

# The name of a value, or a constant: int64 for integers, and the graph's type for a float.
type Operand = str | int | float | Sequence[int]


class GraphBuilder:
    """One scope. Its values' names start with `prefix`. All scopes share the root's constants."""

    def __init__(self, dtype: str, prefix: str, parent: GraphBuilder | None = None) -> None:
        self.dtype, self.prefix = dtype, prefix
        self.float_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[Hashable, onnx.TensorProto] = parent.constants if parent else {}
        self._counter: itertools.count[int] = parent._counter if parent else itertools.count()
        self._values: ChainMap[Hashable, str] = parent._values.new_child() if parent else ChainMap()

    def create_scope(self) -> GraphBuilder:
        return GraphBuilder(self.dtype, self.prefix, self)

    def make_name(self) -> str:
        return f"{self.prefix}{next(self._counter)}"

    def add_node(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        inputs = list(map(self.resolve_operand, operands))
        key = operator, *inputs, repr(attributes)
        if key not in self._values:
            (self._values[key],) = self.add_raw_node(operator, inputs, 1, **attributes)
        return self._values[key]

    def add_raw_node(
        self, operator: str, inputs: Sequence[str], output_count: int, **attributes: Any
    ) -> list[str]:
        outputs = [self.make_name() for _ in range(output_count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, outputs[0], **attributes))
        return outputs

    def resolve_operand(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        return self.add_constant(operand, self.dtype if isinstance(operand, float) else "int64")

    def add_constant(self, values: ArrayLike, dtype: str | None = None, name: str = "") -> str:
        array = np.array(values, dtype or self.dtype, order="C")
        key = name or (array.dtype, array.shape, hashlib.sha256(array.data).digest())
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, name or self.make_name())
        return str(self.constants[key].name)

    def cast_to_float(self, value: str) -> str:
        return self.add_node("Cast", value, to=self.float_type)

    def add_assertion(self, value: str, violation_count: str, message: str) -> str:
        """Return `value`, through a node named `message` that fails if `violation_count` is not 0.

        ONNX has no assertion, but every runtime rejects a reshape to more elements, and reports
        the node's name. It reshapes data, since OpenVINO removes a reshape of a shape.
        """
        new_shape = self.add_node("Add", self.add_node("Shape", value), violation_count)
        result = self.add_node("Reshape", value, new_shape)
        self.nodes[-1].name = message
        return result

    def add_loop(
        self, count: Operand, emit_body: Callable[[GraphBuilder, str], Sequence[str]]
    ) -> list[str]:
        """Return each result of `emit_body(scope, index)`, stacked along a new first axis."""
        scope, index, condition = self.create_scope(), self.make_name(), self.make_name()
        results = emit_body(scope, index)
        inputs = [
            helper.make_tensor_value_info(index, TensorProto.INT64, []),
            helper.make_tensor_value_info(condition, TensorProto.BOOL, []),
        ]
        next_condition = scope.add_node("Identity", condition)
        body = scope._build_subgraph(inputs, results)
        body.output.insert(0, helper.make_tensor_value_info(next_condition, TensorProto.BOOL, []))
        operands = [self.resolve_operand(count), self.add_constant(True, "bool")]
        return self.add_raw_node("Loop", operands, len(results), body=body)

    def add_branch(self, condition: str, emit_branch: Callable[[GraphBuilder, bool], str]) -> str:
        """Return `emit_branch(scope, outcome)`, for the run-time outcome of `condition`."""
        branches = {}
        for name, outcome in ("then_branch", True), ("else_branch", False):
            scope = self.create_scope()
            branches[name] = scope._build_subgraph([], [emit_branch(scope, outcome)])
        return self.add_raw_node("If", [condition], 1, **branches)[0]

    def _build_subgraph(
        self, inputs: Sequence[onnx.ValueInfoProto], results: Sequence[str]
    ) -> onnx.GraphProto:
        """Each output must be a distinct value of the subgraph itself."""
        local_names = {name for node in self.nodes for name in node.output}
        outputs = []
        for name in results:
            output = name if name in local_names else self.add_raw_node("Identity", [name], 1)[0]
            local_names.discard(name)
            outputs.append(helper.make_tensor_value_info(output, self.float_type, None))
        return helper.make_graph(self.nodes, self.make_name(), inputs, outputs)
