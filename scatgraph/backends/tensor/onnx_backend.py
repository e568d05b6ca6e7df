"""The ONNX target, which onnxruntime runs."""

import ctypes
import math
import os
from weakref import WeakSet

from scatgraph.backends.base import CompileOptions, ExecutionProfile
from scatgraph.backends.tensor.emitters.onnx import to_onnx
from scatgraph.backends.tensor.executable import TensorExecutable
from scatgraph.backends.tensor.ir.coefficients import GPU, ONNXRUNTIME
from scatgraph.backends.tensor.ir.program import Program
from scatgraph.backends.tensor.phased import ProgramFunction
from scatgraph.backends.tensor.plan import TensorBackend, TensorPlan
from scatgraph.backends.tensor.sessions import Session
from scatgraph.errors import DeviceError
from scatgraph.steps.graph import DType, StepGraph

# Above this peak memory, onnxruntime's thread pool is as fast as phased execution, and its memory
# pattern gains nothing. Both would multiply the memory footprint.
_MAX_PHASED_BYTES = 64 << 20


class OnnxBackend(TensorBackend):
    target, devices = "onnx", ("cpu", "cuda", "webgpu")
    cpu_coefficients, gpu_coefficients = ONNXRUNTIME, GPU

    def plan_graph(self, graph: StepGraph, options: CompileOptions) -> TensorPlan:
        check_dtype(graph.dtype, options.device)
        return super().plan_graph(graph, options)

    def emit_executable(self, plan: TensorPlan) -> OnnxExecutable:
        return OnnxExecutable(to_onnx(plan.program), plan.profile, plan)

    def load_executable(
        self,
        model: bytes,
        profile: ExecutionProfile,
        device: str,
        element_count: int,
        has_free_size: bool,
    ) -> OnnxExecutable:
        """Return the serialized `model` on `device`, with a chunk size for `element_count`."""
        if device != profile.device:
            chunk_size = self.get_coefficients(device).choose_chunk_size(element_count)
            peak_bytes = math.ceil(profile.peak_bytes * chunk_size / profile.chunk)
            profile = ExecutionProfile(
                chunk=chunk_size, microseconds=math.inf, peak_bytes=peak_bytes, device=device
            )
        return OnnxExecutable(model, profile, has_free_size=has_free_size)


class OnnxExecutable(TensorExecutable):
    def __init__(
        self,
        model: bytes,
        profile: ExecutionProfile,
        plan: TensorPlan | None = None,
        has_free_size: bool = False,
    ) -> None:
        self._is_small = profile.peak_bytes < _MAX_PHASED_BYTES
        super().__init__(profile, plan if self._is_small else None)
        self.model, self._has_free_size = model, has_free_size
        _executables.add(self)

    def get_session(self) -> Session:
        session = self.get_function(1)
        assert isinstance(session, Session)
        return session

    def _compile_program(self, thread_count: int) -> ProgramFunction:
        device = self.profile.device
        return Session(
            self.model,
            device,
            thread_count,
            self._is_small and device == "cpu",
            self._has_free_size,
        )

    def _compile_fragment(self, program: Program) -> ProgramFunction:
        return Session(to_onnx(program), "cpu", 1, use_memory_pattern=False)


def check_dtype(dtype: DType, device: str) -> None:
    if (device, dtype) == ("webgpu", "float64"):
        raise DeviceError("WebGPU has no float64; use `dtype: float32`, or another device")


_executables: WeakSet[OnnxExecutable] = WeakSet()


def _release_inherited_sessions() -> None:
    """Leak the parent's sessions: without their threads, running or destroying them deadlocks."""
    for executable in _executables:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(executable._functions))
        executable._functions = {}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_inherited_sessions)
