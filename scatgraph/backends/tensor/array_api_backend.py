"""The array API target, which runs on the arrays of PyTorch or JAX."""

from collections.abc import Container, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from scatgraph.backends.base import ChunkFunction, Executable
from scatgraph.backends.tensor.emitters.array_api import ArrayLibrary, Interpreter, StandardArray
from scatgraph.backends.tensor.ir.coefficients import AUTODIFF, AUTODIFF_GPU
from scatgraph.backends.tensor.plan import TensorBackend, TensorPlan
from scatgraph.steps.graph import DType


@dataclass(frozen=True)
class ArrayApiBackend(TensorBackend):
    """Compiles executables in `dtype` that take the `trainable` parameters as further inputs."""

    target, devices = "array_api", ("cpu", "gpu")
    cpu_coefficients, gpu_coefficients = AUTODIFF, AUTODIFF_GPU

    library: ArrayLibrary
    library_device: Hashable
    dtype: DType
    trainable: Container[str]

    def emit_executable(self, plan: TensorPlan) -> Executable:
        return _ArrayApiExecutable(self, plan)


class _ArrayApiExecutable(Executable):
    def __init__(self, backend: ArrayApiBackend, plan: TensorPlan) -> None:
        self.profile = plan.profile
        self._interpreter = Interpreter(
            plan.program, backend.dtype, backend.library, backend.library_device, backend.trainable
        )

    @contextmanager
    def open_function(self, thread_count: int) -> Iterator[ChunkFunction]:
        """Yield the chunk function. The array library chooses its own thread count."""

        def run_chunk(
            inputs: Mapping[str, StandardArray], _outputs: Mapping[str, StandardArray]
        ) -> dict[str, StandardArray]:
            return self._interpreter(inputs)

        yield run_chunk
