"""The base class of the ONNX and NumPy targets' executables."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from scatgraph.arrays import Array
from scatgraph.backends.base import ChunkFunction, Executable, ExecutionProfile
from scatgraph.backends.tensor.ir.program import Program
from scatgraph.backends.tensor.phased import PhasedFunction, ProgramFunction
from scatgraph.backends.tensor.plan import TensorPlan


class TensorExecutable(Executable):
    """Given a `plan`, multithreaded runs execute independent program fragments in parallel."""

    def __init__(self, profile: ExecutionProfile, plan: TensorPlan | None) -> None:
        self.profile, self._plan = profile, plan
        self._functions: dict[int, ProgramFunction] = {}  # by thread count

    def get_function(self, thread_count: int) -> ProgramFunction:
        if thread_count not in self._functions:
            if self._plan and thread_count > 1:
                function = PhasedFunction(self._plan, thread_count, self._compile_fragment)
                self._functions[thread_count] = function
            else:
                self._functions[thread_count] = self._compile_program(thread_count)
        return self._functions[thread_count]

    @contextmanager
    def open_function(self, thread_count: int) -> Iterator[ChunkFunction]:
        function = self.get_function(thread_count)

        def run_chunk(
            inputs: Mapping[str, Array], _outputs: Mapping[str, Array]
        ) -> dict[str, Array]:
            return function(**inputs)

        yield run_chunk

    @abstractmethod
    def _compile_program(self, thread_count: int) -> ProgramFunction: ...

    @abstractmethod
    def _compile_fragment(self, program: Program) -> ProgramFunction: ...
