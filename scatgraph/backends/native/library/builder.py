"""Builds an ONNX model and its kernel library from a step graph."""

from typing import NamedTuple

import onnx

from scatgraph.backends.base import CompileOptions, ExecutionProfile
from scatgraph.backends.dynamic.builder import GraphBuilder
from scatgraph.backends.dynamic.model import (
    SizeLimits,
    build_free_model,
    compile_standard_graph,
    inline_model,
)
from scatgraph.backends.native.backend import NativePlan, plan_for_machine
from scatgraph.backends.native.codegen.compiler import compile_object
from scatgraph.backends.native.kernels.driver import generate_driver_ir
from scatgraph.backends.native.library.cpu import select_library_machine
from scatgraph.backends.native.library.model_header import CustomOperator, format_model_header
from scatgraph.backends.native.library.onnx_model import (
    PENDING_DOMAIN,
    Partition,
    add_custom_operators,
    compute_domain,
    join_partitions,
)
from scatgraph.backends.native.library.toolchain import link_library
from scatgraph.backends.partition import PartitionedPlan
from scatgraph.backends.tensor.emitters.onnx import to_onnx
from scatgraph.backends.tensor.onnx_backend import OnnxBackend
from scatgraph.steps.graph import DType, StepGraph


class ModelWithLibrary(NamedTuple):
    model: bytes
    library: bytes
    profile: ExecutionProfile  # of `model` without `library`


def build_model_with_library(graph: StepGraph, options: CompileOptions) -> ModelWithLibrary:
    """Return the files for `graph`. `options` apply to the standard operators only."""
    library = _LibraryBuilder(graph.dtype)
    plans = plan_for_machine(graph, CompileOptions("native"), library.machine).plans
    tensor_plans = [OnnxBackend().plan_graph(plan.graph, options) for plan in plans]
    partitions = []
    for plan, tensor_plan in zip(plans, tensor_plans, strict=True):
        model = onnx.load_model_from_string(to_onnx(tensor_plan.program))
        partitions.append(
            library.add_operator(plan, model)
            if isinstance(plan, NativePlan)
            else Partition(model, None)
        )

    domain = compute_domain(partitions)
    model = join_partitions(partitions, domain, [step.name for step in graph.inputs], graph.outputs)
    chunk_size = min(plan.chunk_size for plan in tensor_plans)
    profile = PartitionedPlan(graph, options, tensor_plans, chunk_size).profile
    return ModelWithLibrary(model.SerializeToString(), library.link(domain), profile)


def build_free_model_with_library(
    graph: StepGraph, size_limits: SizeLimits, options: CompileOptions
) -> tuple[bytes, bytes]:
    """Return the model and the library. Each distinct computation on tiles is a custom operator."""
    library = _LibraryBuilder(graph.dtype)
    partitions: dict[bytes, Partition] = {}

    def emit_graph(builder: GraphBuilder, subgraph: StepGraph, inputs: dict[str, str]) -> str:
        model = compile_standard_graph(subgraph, options)
        if (key := model.SerializeToString()) not in partitions:
            plan, *others = plan_for_machine(
                subgraph, CompileOptions("native"), library.machine
            ).plans
            if others or not isinstance(plan, NativePlan):
                return inline_model(builder, model, inputs)
            partitions[key] = library.add_operator(plan, model)
        (result,) = builder.add_raw_node(
            str(partitions[key].operator_name), list(inputs.values()), 1, domain=PENDING_DOMAIN
        )
        return result

    model = build_free_model(graph, size_limits, emit_graph)
    domain = compute_domain([Partition(model, None), *partitions.values()])
    add_custom_operators(model, list(partitions.values()), domain)
    return model.SerializeToString(), library.link(domain)


class _LibraryBuilder:
    def __init__(self, dtype: DType) -> None:
        self.machine = select_library_machine(dtype)
        self._driver = compile_object(generate_driver_ir(self.machine), self.machine)
        self._objects = [self._driver]
        self._operators: list[CustomOperator] = []

    def add_operator(self, plan: NativePlan, standard_model: onnx.ModelProto) -> Partition:
        name, machine = f"Kernels{len(self._operators)}", self.machine
        partition = Partition(standard_model, name)
        kernels = [
            compile_object(x.generate_ir(machine), machine) for x in plan.linked_program.kernels
        ]
        self._objects += kernels
        symbols = [kernel.symbol for kernel in kernels]
        self._operators.append(CustomOperator(name, plan, symbols, partition.parameters))
        return partition

    def link(self, domain: str) -> bytes:
        header = format_model_header(domain, self._operators, self._driver.symbol, self.machine)
        return link_library(header, self._objects)
