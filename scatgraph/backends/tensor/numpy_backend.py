"""The NumPy target, which runs generated source in this process."""

from collections.abc import Iterator
from contextlib import contextmanager

from scatgraph.backends.base import ChunkFunction
from scatgraph.backends.blas import limit_blas_to_one_thread
from scatgraph.backends.tensor.emitters.numpy import to_numpy
from scatgraph.backends.tensor.executable import TensorExecutable
from scatgraph.backends.tensor.ir.coefficients import NUMPY
from scatgraph.backends.tensor.ir.program import Program
from scatgraph.backends.tensor.phased import ProgramFunction
from scatgraph.backends.tensor.plan import TensorBackend, TensorPlan


class NumpyBackend(TensorBackend):
    target, devices = "numpy", ("cpu",)
    cpu_coefficients = NUMPY

    def emit_executable(self, plan: TensorPlan) -> NumpyExecutable:
        return NumpyExecutable(plan)


class NumpyExecutable(TensorExecutable):
    def __init__(self, plan: TensorPlan) -> None:
        super().__init__(plan.profile, plan)
        self.code = to_numpy(plan.program)

    @contextmanager
    def open_function(self, thread_count: int) -> Iterator[ChunkFunction]:
        with limit_blas_to_one_thread(), super().open_function(thread_count) as function:
            yield function

    def _compile_program(self, thread_count: int) -> ProgramFunction:
        return self.code.compile_function()

    def _compile_fragment(self, program: Program) -> ProgramFunction:
        return to_numpy(program).compile_function()
