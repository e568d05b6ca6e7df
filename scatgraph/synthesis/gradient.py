"""Differentiates a network with respect to its image, without PyTorch or JAX.

The wavelet cascades run as native kernels and their adjoints, and the rest as NumPy operations.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from scatgraph.arrays import Array
from scatgraph.backends.base import CompileOptions
from scatgraph.backends.native.backend import choose_chunk_size
from scatgraph.backends.native.codegen.machine import get_host_machine
from scatgraph.backends.partition import partition_graph
from scatgraph.backends.tensor.array_api_backend import ArrayApiBackend
from scatgraph.backends.tensor.emitters.reverse_mode import (
    NUMPY_LIBRARY,
    Pullback,
    ReverseModeProgram,
    accumulate,
)
from scatgraph.backends.tensor.limits import check_constant_bytes, estimate_min_constant_bytes
from scatgraph.frontends.kernel_segment import KernelProgram, select_kernel_steps
from scatgraph.steps import ops
from scatgraph.steps.graph import IMAGE, StepGraph
from scatgraph.steps.passes.differentiation import get_cotangent_name

type _Linearizer = Callable[[Mapping[str, Array]], tuple[dict[str, Array], Pullback]]


class DifferentiableGraph:
    """Runs `graph`, a result of `run_passes`, and its adjoint on `thread_count` threads."""

    def __init__(self, graph: StepGraph, thread_count: int) -> None:
        check_constant_bytes(estimate_min_constant_bytes(graph))
        self._output_names = list(graph.outputs)
        self._segments: list[_Linearizer] = []
        self._variable_names = {IMAGE}  # the values that have a gradient

        machine = get_host_machine(graph.dtype)
        kernel_steps = select_kernel_steps(graph, machine, (), needs_adjoint=True)
        for is_native, subgraph in partition_graph(graph, kernel_steps.__contains__):
            if is_native:
                program = KernelProgram(subgraph, machine, choose_chunk_size(graph, machine))
                self._add_segment(subgraph, partial(_linearize_kernels, program, thread_count))
                continue
            # The adjoint kernels hold the detached moments constant, so all other steps must too.
            for is_detached, part in partition_graph(subgraph, _is_detached):
                backend = ArrayApiBackend(NUMPY_LIBRARY, "cpu", graph.dtype, ())
                plan = backend.plan_graph(part, CompileOptions(backend.target, "cpu"))
                variable_names = () if is_detached else self._variable_names
                linearize = ReverseModeProgram(plan.program, variable_names).linearize
                self._add_segment(part, linearize, is_detached)

    def linearize(self, inputs: Mapping[str, Array]) -> tuple[dict[str, Array], Pullback]:
        """Return the outputs for `inputs`, and the pullback to the cotangent of the image."""
        values, tape = dict(inputs), []
        for linearize_segment in self._segments:
            outputs, pullback = linearize_segment(values)
            values |= outputs
            tape.append((outputs, pullback))

        def pull_back(output_cotangents: Mapping[str, Array]) -> dict[str, Array]:
            cotangents = {**output_cotangents, IMAGE: np.zeros_like(inputs[IMAGE])}
            for outputs, pullback in reversed(tape):
                if any(name in cotangents for name in outputs):
                    seeds = {
                        name: cotangents.pop(name) if name in cotangents else np.zeros_like(value)
                        for name, value in outputs.items()
                    }
                    for name, term in pullback(seeds).items():
                        if name in self._variable_names:
                            accumulate(cotangents, name, term)
            return cotangents

        return {name: values[name] for name in self._output_names}, pull_back

    def _add_segment(
        self, subgraph: StepGraph, linearize: _Linearizer, is_detached: bool = False
    ) -> None:
        self._segments.append(linearize)
        if not is_detached and any(step.name in self._variable_names for step in subgraph.inputs):
            self._variable_names.update(subgraph.outputs)


def _is_detached(step: ops.Step) -> bool:
    return isinstance(step, ops.Moment) and step.is_detached


def _linearize_kernels(
    program: KernelProgram, thread_count: int, inputs: Mapping[str, Array]
) -> tuple[dict[str, Array], Pullback]:
    def run_kernels(kernels: KernelProgram, values: Mapping[str, Array]) -> dict[str, Array]:
        arrays, outputs = kernels.signature.bind_arrays(values, {})
        kernels.run_on_host(arrays, thread_count)
        return outputs

    def pull_back(cotangents: Mapping[str, Array]) -> dict[str, Array]:
        seeds = {get_cotangent_name(name): value for name, value in cotangents.items()}
        results = run_kernels(program.adjoint, {**inputs, **seeds})
        keys = {name: get_cotangent_name(name) for name in program.signature.inputs}
        return {name: results[key] for name, key in keys.items() if key in results}

    return run_kernels(program, inputs), pull_back
