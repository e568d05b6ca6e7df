"""Turns each step of a graph into stages."""

import math
from dataclasses import replace

import numpy as np

from scatgraph.backends.base import Cost, Decision
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.native.program import Buffer, Program, Region, Stage
from scatgraph.backends.native.schedule.adjoint import schedule_wavelet_adjoint
from scatgraph.backends.native.schedule.context import ScheduleContext
from scatgraph.backends.native.schedule.elementwise import schedule_map, schedule_moment
from scatgraph.backends.native.schedule.linear import schedule_linear
from scatgraph.backends.native.schedule.planar import PlanarValue
from scatgraph.backends.native.schedule.products import (
    schedule_inner_products,
    schedule_inner_products_adjoint,
)
from scatgraph.backends.native.schedule.wavelets import (
    plan_wavelet,
    schedule_responses,
    schedule_wavelet,
)
from scatgraph.errors import CompilerError
from scatgraph.sampling.grid import PLANE
from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph
from scatgraph.steps.printer import list_fused_operations
from scatgraph.steps.types import CHANNEL, COMPLEX, PATH

_CYCLES_PER_NANOSECOND = 3


def is_schedulable(step: ops.Step) -> bool:
    """Return whether the scheduler has kernels for `step`."""
    if isinstance(step, ops.ConcatPaths):
        return all(set(axes).isdisjoint(PLANE) for axes in step.path_axes)
    if isinstance(step, ops.Adjoint):
        return is_schedulable(step.primal)
    is_elementwise = isinstance(step, ops.Modulus | ops.Pointwise | ops.Rescale)
    return is_elementwise or isinstance(
        step, ops.WaveletConvolution | ops.Linear | ops.Moment | ops.InnerProducts
    )


class Scheduler:
    def __init__(self, graph: StepGraph, machine: Machine, chunk_size: int) -> None:
        self._graph = graph
        self._context = ScheduleContext(machine, chunk_size)
        self._inputs = {
            step.name: Buffer("input", math.prod(step.type.shape), step.name)
            for step in graph.inputs
        }
        self._outputs = {
            name: Buffer("output", math.prod(step.type.shape), name)
            for name, step in graph.outputs.items()
        }
        self._values: dict[ops.Step, PlanarValue] = {}

    def schedule(self) -> tuple[Program, tuple[Decision, ...]]:
        context, decisions = self._context, []
        for step in self._graph.steps:
            first_stage = len(context.stages)
            decision = Decision(step, "kernels", "", Cost())
            if isinstance(step, ops.WaveletModulus):
                decision = self._schedule_wavelet(step)
            elif isinstance(step, ops.WaveletConvolution):
                plan = plan_wavelet(step, context.machine, context.chunk_size)
                source = self._values[step.operands[0]]
                self._values[step] = schedule_responses(context, step, plan, source)
                decision = Decision(step, "fft", plan.description, Cost())
            elif step in self._values:
                decision = replace(decision, strategy="in the wavelets' kernels")
            elif not self._is_deferred(step):
                self._values[step] = self._schedule_step(step)
            decisions.append(
                replace(decision, cost=self._estimate_cost(context.stages[first_stage:]))
            )
        for name, step in self._graph.outputs.items():
            target = PlanarValue.from_type(step.type, Region(self._outputs[name]))
            if not isinstance(step, ops.ConcatPaths) or self._values[step].source != target.source:
                schedule_map(context, "copy", self._values[step], target=target)
        return Program(
            list(self._inputs.values()), list(self._outputs.values()), context.stages
        ), tuple(decisions)

    def _is_deferred(self, step: ops.Step) -> bool:
        """A concatenation multiplies by the scale while it copies."""
        return isinstance(step, ops.Rescale) and isinstance(
            self._graph.get_only_consumer(step), ops.ConcatPaths
        )

    def _schedule_wavelet(self, step: ops.WaveletModulus) -> Decision:
        consumers: list[ops.Step | None] = [*self._graph.consumers[step]]
        consumers += [None] * (step in self._graph.outputs.values())
        plan = plan_wavelet(step, self._context.machine, self._context.chunk_size)
        source = self._values[step.operands[0]]
        moduli, fused = schedule_wavelet(self._context, step, plan, source, consumers)
        self._values |= fused | ({step: moduli} if moduli else {})
        epilogues = [
            "modulus",
            *dict.fromkeys(name for each in fused for name in list_fused_operations(each)),
        ]
        note = (
            f"{self._context.lane_count} lanes, {plan.tiling.working_bytes >> 10} KiB of tiles;"
            f" fused: {' + '.join(epilogues)}; moduli {'stored' if moduli else 'never stored'}"
        )
        return Decision(step, "fft", plan.description, Cost(), notes=(note,))

    def _schedule_step(self, step: ops.Step) -> PlanarValue:
        context = self._context
        if isinstance(step, ops.ConcatPaths):
            return self._schedule_concatenation(step)
        operands = [self._values[operand] for operand in step.operands]
        match step:
            case ops.Input():
                return PlanarValue.from_type(step.type, Region(self._inputs[step.name]))
            case ops.Parameter():  # a plan may be made before its parameters are fitted
                return PlanarValue.from_type(
                    step.type, np.zeros(step.type.shape) if step.array is None else step.array
                )
            case ops.SelectPaths():
                sizes = {axis: size for axis, size in step.type.sizes.items() if axis not in PLANE}
                return _select_paths(operands[0], step, sizes)
            case ops.Linear():
                return schedule_linear(context, operands[0], step.operators)
            case ops.Adjoint(primal=ops.WaveletConvolution() as primal):
                return schedule_wavelet_adjoint(context, primal, step.average, *operands)
            case ops.Adjoint(primal=ops.InnerProducts() as primal):
                return schedule_inner_products_adjoint(context, primal, step.index, *operands)
            case ops.Adjoint(primal=ops.ConcatPaths() as primal):
                return _split_paths(operands[0], primal)[step.index]
            case ops.Adjoint(primal=ops.Linear(operators=operators)):
                return schedule_linear(context, operands[0], [x.transpose() for x in operators])
            case ops.Adjoint(primal=ops.Modulus()):
                result = operands[0].allocate_like()
                real, imag = _split_parts(operands[0])
                for target, parts in zip(
                    _split_parts(result), [(real, imag), (imag, real)], strict=True
                ):
                    schedule_map(context, "modulus adjoint", *parts, operands[1], target=target)
                return result
            case ops.Modulus():
                return schedule_map(context, "modulus", *_split_parts(operands[0]))
            case ops.InnerProducts():
                return schedule_inner_products(context, step, *operands)
            case ops.Moment():
                return schedule_moment(context, step, operands)
            case ops.Pointwise(function="mean"):
                total = schedule_map(context, "multiply", operands[0], 1 / len(operands))
                for operand in operands[1:]:
                    total = schedule_map(context, "multiply add", operand, 1 / len(operands), total)
                return total
            case ops.Pointwise():
                return schedule_map(context, step.function, *operands, *step.constants)
            case ops.Rescale():
                return schedule_map(context, "multiply", *operands)
        raise CompilerError(f"{step} has no kernel")

    def _schedule_concatenation(self, step: ops.ConcatPaths) -> PlanarValue:
        buffer = next(
            (self._outputs[name] for name, each in self._graph.outputs.items() if each is step),
            None,
        )
        result = PlanarValue.from_type(step.type, Region(buffer) if buffer else None)
        for operand, target in zip(step.operands, _split_paths(result, step), strict=True):
            function, sources = (
                ("multiply", operand.operands)
                if self._is_deferred(operand)
                else ("copy", (operand,))
            )
            schedule_map(
                self._context, function, *(self._values[each] for each in sources), target=target
            )
        return result

    def _estimate_cost(self, stages: list[Stage]) -> Cost:
        machine, chunk_size, total = self._context.machine, self._context.chunk_size, Cost()
        for stage in stages:
            job_count = math.ceil(stage.unit_count * chunk_size / machine.lane_count)
            total += Cost(
                multiply_adds=round(job_count * stage.job_operations * machine.lane_count),
                bytes_moved=sum(buffer.size for buffer in stage.accesses)
                * chunk_size
                * machine.itemsize,
                nanoseconds=job_count * stage.job_cycles / _CYCLES_PER_NANOSECOND,
            )
        return total


def _split_parts(value: PlanarValue) -> list[PlanarValue]:
    """Return views of the real and the imaginary part."""
    parts = value.move_to_front(COMPLEX)
    return [replace(parts, axes=parts.axes[1:], offsets=offsets) for offsets in parts.offsets]


def _split_paths(value: PlanarValue, step: ops.ConcatPaths) -> list[PlanarValue]:
    """Return the view of `value`, a concatenation, that each operand of `step` fills."""
    offsets = value.offsets.reshape(-1, len(step.order))[:, np.argsort(step.order)]
    views, start = [], 0
    for operand, axes in zip(step.operands, step.path_axes, strict=True):
        shape = [operand.type.sizes[axis] for axis in axes]
        block = offsets[:, start : (start := start + math.prod(shape))].reshape(-1, *shape)
        views.append(replace(value, axes=(CHANNEL, *axes), offsets=block))
    return views


def _select_paths(
    parameter: PlanarValue, step: ops.SelectPaths, sizes: dict[str, int]
) -> PlanarValue:
    """Return a view of `parameter`. If its paths were flattened, each run of them is a plane."""
    offsets = parameter.arrange([CHANNEL, PATH]).offsets[:, step.indices]
    if step.path_axes.keys().isdisjoint(PLANE):
        return replace(parameter, axes=tuple(sizes), offsets=offsets.reshape(list(sizes.values())))
    assert isinstance(parameter.source, np.ndarray)
    return PlanarValue.from_type(step.type, parameter.source.ravel()[offsets])
