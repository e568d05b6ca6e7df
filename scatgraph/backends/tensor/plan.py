"""The tensor back end's plan, which all its targets share."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

from scatgraph.backends.base import Backend, BackendPlan, CompileOptions, Cost, Executable
from scatgraph.backends.tensor.ir.coefficients import CostCoefficients
from scatgraph.backends.tensor.ir.printer import format_program
from scatgraph.backends.tensor.ir.program import Program
from scatgraph.backends.tensor.ir.rewrite import simplify_program
from scatgraph.backends.tensor.ir.verifier import verify_program
from scatgraph.backends.tensor.planner import lower_graph, make_cost_model
from scatgraph.steps.graph import StepGraph


class TensorPlan(BackendPlan):
    def __init__(self, backend: TensorBackend, graph: StepGraph, options: CompileOptions) -> None:
        self.graph, self.options, self._backend = graph, options, backend
        self.cost_model = make_cost_model(graph, backend.get_coefficients(options.device))
        self.unoptimized_program, self.decisions = lower_graph(
            graph, self.cost_model, options.strategy
        )

    @cached_property
    def program(self) -> Program:
        """The simplified program, with its constants computed."""
        program = simplify_program(self.unoptimized_program)
        verify_program(program)
        return program

    @property
    def chunk_size(self) -> int:
        return self.cost_model.batch_size

    @cached_property
    def cost(self) -> Cost:
        return self.cost_model.compute_total_cost(self.program.outputs.values())

    @property
    def peak_bytes(self) -> int:
        return self.cost_model.compute_peak_bytes(self.program)

    def format_program(self) -> str:
        return format_program(self.program)

    def compile(self) -> Executable:
        return self._backend.emit_executable(self)


class TensorBackend(Backend):
    """A target of the tensor program: its cost coefficients, and its emitter."""

    cpu_coefficients: ClassVar[CostCoefficients]
    gpu_coefficients: ClassVar[CostCoefficients]

    def get_coefficients(self, device: str) -> CostCoefficients:
        return self.cpu_coefficients if device == "cpu" else self.gpu_coefficients

    def plan_graph(self, graph: StepGraph, options: CompileOptions) -> TensorPlan:
        return TensorPlan(self, graph, options)

    @abstractmethod
    def emit_executable(self, plan: TensorPlan) -> Executable: ...
