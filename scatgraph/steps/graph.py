"""The step graph: a function from named inputs to named outputs."""

import graphlib
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from scatgraph.steps.ops import Input, Parameter, Step

type DType = Literal["float32", "float64"]

IMAGE = "image"  # the name of a network's first input
WEIGHT = "weight"  # the name of its second input, under `input.weight`
# An ONNX file holds at most 2 GB.
MAX_CONSTANT_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class StepGraph:
    inputs: tuple[Input, ...]
    outputs: Mapping[str, Step]
    dtype: DType
    tolerance: float  # the relative L2 error that a back end may add to each order
    # For a graph that `extract` gave, the step of the whole graph that each step stands for.
    origins: Mapping[Step, Step] = field(default_factory=dict)

    @cached_property
    def steps(self) -> list[Step]:
        """The steps that the outputs depend on, each after its operands."""
        return sort_steps(self.outputs.values())

    @cached_property
    def consumers(self) -> dict[Step, list[Step]]:
        consumers: dict[Step, list[Step]] = {step: [] for step in self.steps}
        for step in self.steps:
            for operand in step.operands:
                consumers[operand].append(step)
        return consumers

    @property
    def parameters(self) -> list[Parameter]:
        return [step for step in self.steps if isinstance(step, Parameter)]

    def get_only_consumer(self, step: Step) -> Step | None:
        """Return the one step that uses `step`, or None if there are others or it is an output."""
        consumers = self.consumers[step]
        return consumers[0] if len(consumers) == 1 and step not in self.outputs.values() else None

    def rewrite(self, rule: Callable[[Step, Step], Step]) -> StepGraph:
        """Return the graph with each step replaced by `rule(original, updated)`.

        Steps are visited operands first, and `updated` is `original` on the replaced operands.
        """
        replacements: dict[Step, Step] = {}
        for step in self.steps:
            operands = tuple(replacements[operand] for operand in step.operands)
            replacements[step] = rule(step, with_operands(step, operands))
            replacements[step].type  # noqa: B018 - inferring types in order keeps recursion shallow
        outputs = {name: replacements[step] for name, step in self.outputs.items()}
        return replace(self, outputs=outputs)

    def extract(self, inputs: Mapping[str, Step], outputs: Mapping[str, Step]) -> StepGraph:
        """Return the subgraph that computes `outputs` from the results of the steps `inputs`."""
        arguments = {step: Input(step.layer, (), name, step.type) for name, step in inputs.items()}
        replacements: dict[Step, Step] = {**arguments}
        for step in sort_steps(outputs.values(), known=arguments):
            operands = tuple(replacements[operand] for operand in step.operands)
            replacements[step] = with_operands(step, operands)
        results = {name: replacements[step] for name, step in outputs.items()}
        origins = {replacement: step for step, replacement in replacements.items()}
        return replace(self, inputs=tuple(arguments.values()), outputs=results, origins=origins)


def with_operands(step: Step, operands: tuple[Step, ...]) -> Step:
    return step if operands == step.operands else replace(step, operands=operands)


def sort_steps(results: Iterable[Step], known: Container[Step] = ()) -> list[Step]:
    """Return the steps that `results` depend on, in topological order, up to the `known` steps."""
    dependencies: dict[Step, list[Step]] = {}
    queue = [step for step in results if step not in known]
    for step in queue:
        if step not in dependencies:
            dependencies[step] = [operand for operand in step.operands if operand not in known]
            queue += dependencies[step]
    return list(graphlib.TopologicalSorter(dependencies).static_order())
