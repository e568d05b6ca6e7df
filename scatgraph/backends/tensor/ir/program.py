"""Nodes, and the program that they form."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from scatgraph.arrays import Array
from scatgraph.backends.tensor.ir import ops
from scatgraph.backends.tensor.ir.shapes import Shape
from scatgraph.backends.tensor.ir.values import ParameterValue, StoredValue
from scatgraph.steps.graph import DType


@dataclass(frozen=True, eq=False)
class Node:
    """An immutable value. `make_node` interns nodes, so equal nodes are the same object."""

    op: ops.Op
    operands: tuple[Node, ...]
    shape: Shape
    is_constant: bool


_interned_nodes: WeakValueDictionary[tuple[ops.Op, tuple[Node, ...]], Node] = WeakValueDictionary()


def make_node(op: ops.Op, *operands: Node) -> Node:
    result = _interned_nodes.get((op, operands))
    if result is None:
        shape = ops.infer_shape(op, tuple(operand.shape for operand in operands))
        is_constant = not isinstance(op, ops.Input) and all(
            operand.is_constant for operand in operands
        )
        result = _interned_nodes[op, operands] = Node(op, operands, shape, is_constant)
    return result


def make_constant_node(array: Array) -> Node:
    return make_node(ops.Constant(StoredValue(array), array.shape))


def sort_post_order(results: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """Return the dependencies of `results` in depth-first post-order, without the `known` nodes."""
    order: dict[Node, None] = {}
    stack = [(result, False) for result in reversed(list(results))]
    while stack:
        current, is_expanded = stack.pop()
        if is_expanded:
            order[current] = None
        elif current not in order and current not in known:
            stack.append((current, True))
            stack.extend((operand, False) for operand in reversed(current.operands))
    return list(order)


def schedule_consumers_early(nodes: list[Node]) -> list[Node]:
    """Reorder topologically sorted `nodes` so that each consumer runs as early as possible.

    Row blocks then execute depth-first: one passes through all layers, and is freed, before distant
    blocks start.
    """
    order = [current for current in nodes if current.is_constant]
    pending_counts = {current: 0 for current in nodes if not current.is_constant}
    consumers: dict[Node, list[Node]] = {current: [] for current in pending_counts}
    for current in reversed(pending_counts):
        for operand in pending_counts.keys() & current.operands:
            pending_counts[current] += 1
            consumers[operand].append(current)
    stack = [current for current in reversed(pending_counts) if not pending_counts[current]]
    while stack:
        order.append(stack.pop())
        for consumer in consumers[order[-1]]:
            pending_counts[consumer] -= 1
            if not pending_counts[consumer]:
                stack.append(consumer)
    return order


@dataclass(frozen=True, eq=False)
class Program:
    """A function from a batch of images to named arrays, all of one floating-point type."""

    inputs: Mapping[str, Node]  # the image; in a fragment of a program, any values
    outputs: Mapping[str, Node]
    dtype: DType

    @cached_property
    def nodes(self) -> list[Node]:
        input_nodes = self.inputs.values()
        return [
            *input_nodes,
            *schedule_consumers_early(sort_post_order(self.outputs.values(), set(input_nodes))),
        ]

    @property
    def computed_nodes(self) -> list[Node]:
        return self.nodes[len(self.inputs) :]

    @cached_property
    def freed_after(self) -> dict[Node, list[Node]]:
        """For each node, the intermediate values whose last consumer it is."""
        last_consumers = {
            operand: consumer for consumer in self.computed_nodes for operand in consumer.operands
        }
        live_nodes = {*self.inputs.values(), *self.outputs.values()}
        freed: dict[Node, list[Node]] = {consumer: [] for consumer in self.nodes}
        for operand, consumer in last_consumers.items():
            if not operand.is_constant and operand not in live_nodes:
                freed[consumer].append(operand)
        return freed

    def materialize_constant(self, constant: ops.Constant) -> Array:
        """Return the array of `constant` in the dtype that targets store."""
        array = constant.value.compute().reshape(constant.shape)
        if array.dtype.kind != "f":
            return np.ascontiguousarray(array, np.int32)
        if isinstance(constant.value, ParameterValue):
            return np.ascontiguousarray(array, self.dtype)
        # Products of tiny entries are subnormal, which many processors handle very slowly.
        is_negligible = np.abs(array) < np.finfo(self.dtype).eps ** 2 * np.abs(array).max()
        return np.ascontiguousarray(np.where(is_negligible, 0, array), self.dtype)
