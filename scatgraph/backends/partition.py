"""Splits a graph between two back ends, and runs the parts in sequence."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from scatgraph.arrays import Array
from scatgraph.backends.base import (
    BackendPlan,
    ChunkFunction,
    CompileOptions,
    Cost,
    Executable,
    ExecutionProfile,
)
from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph


def partition_graph(
    graph: StepGraph, is_selected: Callable[[ops.Step], bool]
) -> list[tuple[bool, StepGraph]]:
    """Return subgraphs that in turn hold only selected steps and only other steps.

    Values pass between them by name. Parameters are copied into each subgraph that reads them.
    """
    segments: dict[ops.Step, int] = {}  # even segments are selected
    for step in graph.steps:
        if step.type.is_batched and not isinstance(step, ops.Input):
            earliest = max((segments.get(operand, 0) for operand in step.operands), default=0)
            segments[step] = earliest + (earliest % 2 == is_selected(step))
    indices = sorted(set(segments.values()))
    if len(indices) == 1:
        return [(indices[0] % 2 == 0, graph)]

    names: dict[ops.Step, str] = {step: step.name for step in graph.inputs}
    names |= {step: f"%value{index}" for index, step in enumerate(segments)}
    subgraphs = []
    for index in indices:
        members = [step for step, segment in segments.items() if segment == index]
        operands = itertools.chain.from_iterable(step.operands for step in members)
        inputs = {
            names[each]: each for each in operands if each in names and segments.get(each) != index
        }
        outputs = {name: step for name, step in graph.outputs.items() if segments[step] == index}
        for step in members:
            if any(segments[consumer] != index for consumer in graph.consumers[step]):
                outputs[names[step]] = step
        subgraphs.append((index % 2 == 0, graph.extract(inputs, outputs)))
    return subgraphs


class PartitionedPlan(BackendPlan):
    """The `plans` of the subgraphs, with their costs scaled to one chunk size."""

    def __init__(
        self,
        graph: StepGraph,
        options: CompileOptions,
        plans: Sequence[BackendPlan],
        chunk_size: int,
    ) -> None:
        self.graph, self.options, self.plans, self._chunk_size = graph, options, plans, chunk_size
        self.decisions = tuple(
            replace(
                decision,
                step=plan.graph.origins.get(decision.step, decision.step),
                cost=self._scale_cost(decision.cost, plan),
            )
            for plan in plans
            for decision in plan.decisions
            if not isinstance(decision.step, ops.Input) or plan is plans[0]
        )

    @property
    def chunk_size(self) -> int:
        return self._chunk_size

    @property
    def cost(self) -> Cost:
        return sum((self._scale_cost(plan.cost, plan) for plan in self.plans), Cost())

    @property
    def peak_bytes(self) -> int:
        return max(-(-plan.peak_bytes * self._chunk_size // plan.chunk_size) for plan in self.plans)

    def format_program(self) -> str:
        return "\n\n".join(plan.format_program() for plan in self.plans)

    def compile(self) -> Executable:
        if len(self.plans) == 1:
            return self.plans[0].compile()
        return _PartitionedExecutable(self.plans, list(self.graph.outputs), self.profile)

    def _scale_cost(self, cost: Cost, plan: BackendPlan) -> Cost:
        ratio = self._chunk_size / plan.chunk_size
        return Cost(
            round(cost.multiply_adds * ratio),
            round(cost.bytes_moved * ratio),
            cost.constant_bytes,
            cost.nanoseconds * ratio,
        )


class _PartitionedExecutable(Executable):
    def __init__(
        self, plans: Sequence[BackendPlan], output_names: list[str], profile: ExecutionProfile
    ) -> None:
        self.profile, self._output_names = profile, output_names
        self._parts = [
            (plan.compile(), [step.name for step in plan.graph.inputs]) for plan in plans
        ]
        self.shares_chunks = any(executable.shares_chunks for executable, _ in self._parts)

    @contextmanager
    def open_function(self, thread_count: int) -> Iterator[ChunkFunction]:
        with ExitStack() as stack:
            functions = [
                (
                    stack.enter_context(
                        executable.open_function(executable.profile.limit_threads(thread_count))
                    ),
                    names,
                )
                for executable, names in self._parts
            ]

            def run_chunk(
                inputs: Mapping[str, Array], outputs: Mapping[str, Array]
            ) -> dict[str, Array]:
                values = dict(inputs)
                for function, input_names in functions:
                    values |= function({name: values[name] for name in input_names}, outputs)
                return {name: values[name] for name in self._output_names}

            yield run_chunk
