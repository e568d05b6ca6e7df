"""The subgraphs of a network that run as native kernels on another library's arrays."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from scatgraph.arrays import Array
from scatgraph.backends.base import ChunkFunction, CompileOptions, Executable
from scatgraph.backends.native.backend import choose_chunk_size, plan_kernels, select_native_steps
from scatgraph.backends.native.codegen.machine import Machine, get_host_machine
from scatgraph.backends.native.cuda.driver import get_device
from scatgraph.backends.native.cuda.executable import CudaExecutable
from scatgraph.backends.native.cuda.machine import CudaMachine
from scatgraph.backends.native.signature import Signature
from scatgraph.backends.tensor.emitters.array_api import StandardArray
from scatgraph.runtime.batching import divide_batch, run_chunks
from scatgraph.steps import ops
from scatgraph.steps.graph import DType, StepGraph, sort_steps
from scatgraph.steps.passes.differentiation import differentiate, has_adjoint

# Maps a batch of each input, and the trainable weights, to a batch of each output.
type ArrayFunction = Callable[[Mapping[str, StandardArray]], dict[str, StandardArray]]


class KernelOptions(NamedTuple):
    cuda_index: int | None = None  # None for the CPU
    needs_adjoint: bool = False

    def get_machine(self, dtype: DType) -> Machine:
        if self.cuda_index is None:
            return get_host_machine(dtype)
        return get_device(self.cuda_index).describe_machine(dtype)


def select_kernel_steps(
    graph: StepGraph, machine: Machine, trainable: Container[str], needs_adjoint: bool
) -> frozenset[ops.Step]:
    """Return the steps that run as kernels. A kernel's parameters are compile-time constants."""

    def is_eligible(step: ops.Step) -> bool:
        shared = sort_steps(each for each in step.operands if not each.type.is_batched)
        if any(isinstance(each, ops.Parameter) and each.name in trainable for each in shared):
            return False
        return not needs_adjoint or has_adjoint(step, graph)

    chunk_size = choose_chunk_size(graph, machine)
    return frozenset(select_native_steps(graph, machine, chunk_size, is_eligible))


class KernelProgram:
    """The kernels of `graph`, which are compiled on their first run."""

    def __init__(self, graph: StepGraph, machine: Machine, chunk_size: int) -> None:
        self.graph, self.machine, self._chunk_size = graph, machine, chunk_size
        self.signature = Signature(graph)

    @cached_property
    def adjoint(self) -> KernelProgram:
        """The program from the inputs and the outputs' cotangents to the inputs' cotangents."""
        return KernelProgram(differentiate(self.graph), self.machine, self._chunk_size)

    @cached_property
    def executable(self) -> Executable:
        options = CompileOptions(
            "native", "cuda" if isinstance(self.machine, CudaMachine) else "cpu"
        )
        return plan_kernels(self.graph, options, self.machine, self._chunk_size).compile()

    def run_on_host(
        self, arrays: Sequence[Array], thread_count: int, owns_memory: bool = True
    ) -> None:
        """Fill the outputs. `arrays` has one contiguous batch for each of `signature.shapes`.

        `owns_memory` tells whether a reference to `arrays` keeps their memory allocated.
        """
        executable, signature = self.executable, self.signature
        named_arrays = list(zip((*signature.inputs, *signature.outputs), arrays, strict=True))
        input_count = len(signature.inputs)

        def run_chunk(function: ChunkFunction, rows: slice) -> None:
            chunks = [(name, array[rows]) for name, array in named_arrays]
            function(dict(chunks[:input_count]), dict(chunks[input_count:]))

        schedule = divide_batch(len(arrays[0]), executable, thread_count)
        run_chunks(executable, schedule, run_chunk, waits_on_interrupt=not owns_memory)

    def launch(self, addresses: Sequence[int], image_count: int, stream: int) -> None:
        """Queue a run on `stream`, on one contiguous GPU array for each of `signature.shapes`."""
        assert isinstance(self.executable, CudaExecutable)
        self.executable.launch(addresses, image_count, stream)


@dataclass(frozen=True, eq=False)
class KernelSegment:
    key: str  # equal for equal segments of one model, also in another process
    program: KernelProgram
    # Returns the same function as a tensor program, for the derivatives that have no kernels.
    get_tensor_function: Callable[[], ArrayFunction]
