"""The native target: generated kernels. Steps that gain nothing go to the tensor back end."""

import math
from collections.abc import Callable
from functools import cached_property

from scatgraph.backends.base import Backend, BackendPlan, CompileOptions, Cost, Executable
from scatgraph.backends.native.codegen.machine import Machine, get_host_machine
from scatgraph.backends.native.cuda.driver import get_device
from scatgraph.backends.native.cuda.executable import CudaExecutable
from scatgraph.backends.native.cuda.linker import CudaLinker
from scatgraph.backends.native.cuda.machine import CudaMachine
from scatgraph.backends.native.executable import NativeExecutable
from scatgraph.backends.native.linker import LinkedProgram, link_program
from scatgraph.backends.native.program import format_program
from scatgraph.backends.native.schedule.scheduler import Scheduler, is_schedulable
from scatgraph.backends.native.schedule.wavelets import plan_wavelet
from scatgraph.backends.native.signature import Signature
from scatgraph.backends.partition import PartitionedPlan, partition_graph
from scatgraph.backends.tensor.limits import check_constant_bytes, estimate_min_constant_bytes
from scatgraph.backends.tensor.onnx_backend import OnnxBackend
from scatgraph.errors import ScatgraphError
from scatgraph.filters.kernel import Taps
from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph, sort_steps

# A convolution whose tile is the whole of a large plane would leave most lanes of it unused.
_MAX_WORKING_BYTES = 512 << 20


class NativeBackend(Backend):
    target, devices = "native", ("cpu", "cuda")

    def plan_graph(self, graph: StepGraph, options: CompileOptions) -> BackendPlan:
        if options.device == "cuda":
            return plan_for_machine(graph, options, get_device(0).describe_machine(graph.dtype))
        return plan_for_machine(graph, options, get_host_machine(graph.dtype))


def plan_for_machine(
    graph: StepGraph, options: CompileOptions, machine: Machine
) -> PartitionedPlan:
    if options.strategy:
        raise ScatgraphError("`strategy` applies to the onnx and numpy targets, not to native")
    check_constant_bytes(estimate_min_constant_bytes(graph))
    chunk_size = choose_chunk_size(graph, machine)
    native_steps = select_native_steps(graph, machine, chunk_size)
    plans = [
        plan_kernels(subgraph, options, machine, chunk_size)
        if is_native
        else OnnxBackend().plan_graph(subgraph, CompileOptions("onnx"))
        for is_native, subgraph in partition_graph(graph, native_steps.__contains__)
    ]
    return PartitionedPlan(graph, options, plans, chunk_size)


def choose_chunk_size(graph: StepGraph, machine: Machine) -> int:
    return machine.choose_chunk_size(sum(math.prod(step.type.shape) for step in graph.inputs))


def plan_kernels(
    graph: StepGraph, options: CompileOptions, machine: Machine, chunk_size: int
) -> NativePlan:
    plan_type = CudaPlan if isinstance(machine, CudaMachine) else NativePlan
    return plan_type(graph, options, machine, chunk_size)


class NativePlan(BackendPlan):
    """The plan of a graph whose steps all have kernels."""

    def __init__(
        self, graph: StepGraph, options: CompileOptions, machine: Machine, chunk_size: int
    ) -> None:
        self.graph, self.options, self.machine, self._chunk_size = (
            graph,
            options,
            machine,
            chunk_size,
        )
        self.program, self.decisions = Scheduler(graph, machine, chunk_size).schedule()

    @cached_property
    def linked_program(self) -> LinkedProgram:
        return link_program(self.program, self.machine, self._chunk_size)

    @property
    def chunk_size(self) -> int:
        return self._chunk_size

    @cached_property
    def cost(self) -> Cost:
        constants = Cost(constant_bytes=len(self.linked_program.constants))
        return sum((decision.cost for decision in self.decisions), constants)

    @property
    def peak_bytes(self) -> int:
        arguments = sum(buffer.size for buffer in (*self.program.inputs, *self.program.outputs))
        workspace = self.linked_program.arena_bytes + self.linked_program.scratch_bytes
        return workspace + arguments * self._chunk_size * self.machine.itemsize

    def format_program(self) -> str:
        return format_program(self.program)

    def compile(self) -> Executable:
        return NativeExecutable(
            Signature(self.graph), self.linked_program, self.machine, self.profile
        )


class CudaPlan(NativePlan):
    machine: CudaMachine

    def compile(self) -> CudaExecutable:
        return CudaExecutable(
            Signature(self.graph), CudaLinker(self.program, self.machine), self.profile
        )


def select_native_steps(
    graph: StepGraph,
    machine: Machine,
    chunk_size: int,
    is_eligible: Callable[[ops.Step], bool] = lambda _step: True,
) -> set[ops.Step]:
    """Return the wavelet steps, their ancestors, and the steps that read only native results."""
    wavelets = {step for step in graph.steps if isinstance(step, ops.WaveletConvolution)}
    oversized = {
        step
        for step in wavelets
        if not isinstance(step.kernel, Taps)
        and plan_wavelet(step, machine, chunk_size).tiling.working_bytes > _MAX_WORKING_BYTES
    }
    ancestors = set(sort_steps(wavelets - oversized))
    selected: set[ops.Step] = set()
    for step in graph.steps:
        operands = (
            each
            for each in step.operands
            if each.type.is_batched and not isinstance(each, ops.Input)
        )
        if (
            wavelets
            and is_schedulable(step)
            and is_eligible(step)
            and step not in oversized
            and (step in ancestors or selected.issuperset(operands))
        ):
            selected.add(step)
    return selected
