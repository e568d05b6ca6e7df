"""Compiles a step graph to a function on a library's arrays: tensor programs and kernels."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from array_api_compat import array_namespace

from scatgraph.backends.base import CompileOptions
from scatgraph.backends.native.backend import choose_chunk_size
from scatgraph.backends.native.codegen.machine import Machine
from scatgraph.backends.partition import partition_graph
from scatgraph.backends.tensor.array_api_backend import ArrayApiBackend
from scatgraph.backends.tensor.emitters.array_api import StandardArray
from scatgraph.backends.tensor.limits import check_constant_bytes, estimate_min_constant_bytes
from scatgraph.frontends.kernel_segment import (
    ArrayFunction,
    KernelOptions,
    KernelProgram,
    KernelSegment,
    select_kernel_steps,
)
from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph

# Returns the function that runs a segment's kernels on one library's arrays.
type SegmentBinder = Callable[[KernelSegment], ArrayFunction]


class ArrayCompiler:
    """Compiles `graph` for the library, device and dtype of `backend`."""

    def __init__(
        self, graph: StepGraph, backend: ArrayApiBackend, bind_segment: SegmentBinder
    ) -> None:
        self._graph, self._backend, self._bind_segment = graph, backend, bind_segment
        self._functions: dict[frozenset[ops.Step], ArrayFunction] = {}

    def compile_function(self, options: KernelOptions | None) -> ArrayFunction:
        """Return the graph's function. Without `options`, it is one tensor program."""
        if options is None:
            return _compile_tensor_program(self._graph, self._backend)
        graph = replace(self._graph, dtype=self._backend.dtype)
        check_constant_bytes(estimate_min_constant_bytes(graph))
        machine = options.get_machine(graph.dtype)
        steps = select_kernel_steps(graph, machine, self._backend.trainable, options.needs_adjoint)
        if steps not in self._functions:
            self._functions[steps] = self._compile_segments(graph, steps, machine)
        return self._functions[steps]

    def _compile_segments(
        self, graph: StepGraph, kernel_steps: frozenset[ops.Step], machine: Machine
    ) -> ArrayFunction:
        chunk_size = choose_chunk_size(graph, machine)
        functions: list[ArrayFunction] = []
        indices = [index for index, step in enumerate(graph.steps) if step in kernel_steps]
        for is_native, subgraph in partition_graph(graph, kernel_steps.__contains__):
            if is_native:
                program = KernelProgram(subgraph, machine, chunk_size)
                segment = KernelSegment(
                    repr((indices, len(functions), program.signature.shapes, machine)),
                    program,
                    cache(partial(_compile_with_detached_moments, subgraph, self._backend)),
                )
                functions.append(self._bind_segment(segment))
            else:
                functions.append(_compile_tensor_program(subgraph, self._backend))
        return _chain_functions(functions, graph.outputs)


def _compile_tensor_program(graph: StepGraph, backend: ArrayApiBackend) -> ArrayFunction:
    options = CompileOptions(
        backend.target, "cpu" if str(backend.library_device) == "cpu" else "gpu"
    )
    executable = backend.compile_graph(graph, options)
    names, chunk_size = [step.name for step in graph.inputs], executable.profile.chunk

    def run_program(values: Mapping[str, StandardArray]) -> dict[str, StandardArray]:
        chunks = [backend.library.split_batch(values[name], chunk_size) for name in names]
        with executable.open_function(1) as function:
            results = [
                function({**values, **dict(zip(names, chunk, strict=True))}, {})
                for chunk in zip(*chunks, strict=True)
            ]
        if len(results) == 1:
            return results[0]
        xp = array_namespace(values[names[0]])
        return {name: xp.concat([result[name] for result in results]) for name in results[0]}

    return run_program


def _compile_with_detached_moments(graph: StepGraph, backend: ArrayApiBackend) -> ArrayFunction:
    """Return tensor programs that hold each detached moment constant, as the adjoint kernels do.

    The derivatives through such a moment cancel only in the whole network, not in one segment.
    """

    def is_detached(step: ops.Step) -> bool:
        return isinstance(step, ops.Moment) and step.is_detached

    def compile_part(is_constant: bool, subgraph: StepGraph) -> ArrayFunction:
        function, detach = _compile_tensor_program(subgraph, backend), backend.library.stop_gradient
        if not is_constant:
            return function
        return lambda values: {name: detach(x) for name, x in function(values).items()}

    parts = [compile_part(*part) for part in partition_graph(graph, is_detached)]
    return _chain_functions(parts, graph.outputs)


def _chain_functions(
    functions: Sequence[ArrayFunction], output_names: Iterable[str]
) -> ArrayFunction:
    if len(functions) == 1:
        return functions[0]

    def run_functions(inputs: Mapping[str, StandardArray]) -> dict[str, StandardArray]:
        values = dict(inputs)
        for function in functions:
            values |= function(values)
        return {name: values[name] for name in output_names}

    return run_functions
