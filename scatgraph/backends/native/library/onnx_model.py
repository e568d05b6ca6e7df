"""Joins the ONNX models of a graph's partitions into one model with custom operators.

Each custom operator has a model-local function of the same name, which onnxruntime inlines unless a
library implements the operator. The operators' domain is unique to the model, so the libraries of
several models do not conflict. All libraries implement `CHECK_OPERATOR`, which fails in a session
that lacks the library of the node's own model.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import onnx
import onnx.inliner
from onnx import helper

from scatgraph.backends.tensor.emitters.onnx import assemble_model
from scatgraph.backends.tensor.ir.values import PARAMETER_PREFIX

CHECK_DOMAIN, CHECK_OPERATOR, CHECK_ATTRIBUTE = "scatgraph", "CheckKernelLibrary", "domain"
# The domain of custom operators until the model is complete, since theirs is derived from it.
PENDING_DOMAIN = "pending"
_DOMAIN_VERSION = 1


class Partition(NamedTuple):
    model: onnx.ModelProto  # standard operators only
    operator_name: str | None  # of the custom operator that replaces `model`, if there is one

    @property
    def parameters(self) -> list[onnx.TensorProto]:
        """The initializers that follow the graph's inputs among the custom operator's inputs."""
        return [each for each in self.model.graph.initializer if _is_parameter(each)]

    @property
    def signature(self) -> tuple[list[str], list[str]]:
        """The names of the custom operator's inputs and outputs."""
        graph = self.model.graph
        inputs = [value.name for value in graph.input] + [x.name for x in self.parameters]
        return inputs, [value.name for value in graph.output]


def compute_domain(partitions: Iterable[Partition]) -> str:
    """Return the operator domain that identifies the computation of `partitions`."""
    digest = hashlib.sha256()
    for model, operator_name in partitions:
        digest.update(repr(operator_name).encode() + model.SerializeToString())
    return f"{CHECK_DOMAIN}.{digest.hexdigest()[:32]}"


def join_partitions(
    partitions: Sequence[Partition],
    domain: str,
    input_names: Iterable[str],
    output_names: Iterable[str],
) -> onnx.ModelProto:
    """Return the model that runs `partitions` in order. They exchange values by name."""
    nodes: list[onnx.NodeProto] = []
    initializers: dict[str, onnx.TensorProto] = {}
    values: dict[str, onnx.ValueInfoProto] = {}
    for index, partition in enumerate(partitions):
        graph = _prefix_local_names(partition.model.graph, f"%partition{index}")
        values |= {value.name: value for value in (*graph.input, *graph.output)}
        if name := partition.operator_name:
            initializers |= {tensor.name: tensor for tensor in partition.parameters}
            nodes.append(helper.make_node(name, *partition.signature, f"%{name}", domain=domain))
        else:
            initializers |= {tensor.name: tensor for tensor in graph.initializer}
            nodes += graph.node
    inputs, outputs = (
        [values.pop(name) for name in names] for names in (input_names, output_names)
    )
    model = assemble_model(nodes, inputs, outputs, list(initializers.values()))
    model.graph.value_info.extend(values.values())
    add_custom_operators(model, [each for each in partitions if each.operator_name], domain)
    return model


def add_custom_operators(
    model: onnx.ModelProto, partitions: Sequence[Partition], domain: str
) -> None:
    """Give `model` the function of each of `partitions`, and the check for the library."""
    opsets = list(model.opset_import)
    check = helper.make_node(CHECK_OPERATOR, [], ["%check"], "%check", domain=CHECK_DOMAIN)
    check.attribute.append(helper.make_attribute(CHECK_ATTRIBUTE, domain))
    model.graph.node.insert(0, check)
    check_body = [helper.make_node("Constant", [], ["result"], value_int=0)]
    model.functions.append(
        helper.make_function(
            CHECK_DOMAIN, CHECK_OPERATOR, [], ["result"], check_body, opsets, [CHECK_ATTRIBUTE]
        )
    )
    for partition in partitions:
        graph, name = (
            _prefix_local_names(partition.model.graph, "%body"),
            str(partition.operator_name),
        )
        constants = [
            helper.make_node("Constant", [], [tensor.name], value=tensor)
            for tensor in graph.initializer
            if not _is_parameter(tensor)
        ]
        body = [*constants, *graph.node]
        model.functions.append(
            helper.make_function(domain, name, *partition.signature, body, opsets)
        )
    model.opset_import.extend(
        helper.make_opsetid(x, _DOMAIN_VERSION) for x in (CHECK_DOMAIN, domain)
    )
    _resolve_domains(model.graph, domain)


def _resolve_domains(graph: onnx.GraphProto, domain: str) -> None:
    for node in graph.node:
        if node.domain == PENDING_DOMAIN:
            node.domain = domain
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _resolve_domains(attribute.g, domain)


def inline_custom_operators(content: bytes) -> bytes:
    """Return the serialized model `content` with standard operators only."""
    model = onnx.load_model_from_string(content)
    if not model.functions:
        return content
    nodes = model.graph.node
    if nodes and nodes[0].op_type == CHECK_OPERATOR:
        del nodes[0]
    model = onnx.inliner.inline_local_functions(model)
    standard_opsets = [opset for opset in model.opset_import if not opset.domain]
    del model.opset_import[:], model.functions[:]
    model.opset_import.extend(standard_opsets)
    return bytes(model.SerializeToString())


def _prefix_local_names(graph: onnx.GraphProto, prefix: str) -> onnx.GraphProto:
    """Return a copy of `graph` in which only inputs, outputs and parameters keep their names."""
    result = onnx.GraphProto()
    result.CopyFrom(graph)
    shared_names = {value.name for value in (*graph.input, *graph.output)}
    shared_names |= {tensor.name for tensor in graph.initializer if _is_parameter(tensor)}

    def add_prefix(name: str) -> str:
        return name if not name or name in shared_names else prefix + name

    for node in result.node:
        node.name = add_prefix(node.name)
        node.input[:] = [add_prefix(name) for name in node.input]
        node.output[:] = [add_prefix(name) for name in node.output]
    for tensor in result.initializer:
        tensor.name = add_prefix(tensor.name)
    return result


def _is_parameter(tensor: onnx.TensorProto) -> bool:
    return tensor.name.startswith(PARAMETER_PREFIX)
