"""An onnxruntime session on one device. GPU sessions disable TF32 and the CPU fallback."""

import os
import threading
from contextlib import nullcontext
from functools import cache
from typing import Any, Protocol, cast

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import DeviceError, InputError, ModelError

# onnxruntime's telemetry thread hangs forked processes at exit. The variable is read when
# onnxruntime is first imported, so this module imports it lazily.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_CUDA = "CUDAExecutionProvider"


class DeviceArray(Protocol):
    """An `onnxruntime.OrtValue`: an array in host or GPU memory."""

    def shape(self) -> list[int]: ...

    def data_type(self) -> str: ...

    def numpy(self) -> Array: ...


class Session:
    def __init__(
        self,
        model: bytes,
        device: str,
        thread_count: int,
        use_memory_pattern: bool,
        has_free_size: bool = False,
    ) -> None:
        """A graph that `has_free_size` computes its lengths and loops on the CPU, on any device."""
        if device == "cuda":
            _require_cuda_build()
        self._device = device
        options = _make_session_options(thread_count, use_memory_pattern)
        if device != "cpu" and has_free_size:
            options.log_severity_level = 3  # onnxruntime warns about each such node
        elif device != "cpu":
            options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        self._session = _SESSION_FACTORIES[device](model, options)
        self._output_shapes = {output.name: output.shape for output in self._session.get_outputs()}
        # A GPU has one queue, and WebGPU sessions are not thread-safe.
        self._lock = nullcontext() if device == "cpu" else threading.Lock()

    def __call__(self, **inputs: Array) -> dict[str, Array]:
        with self._lock:
            return dict(zip(self._output_shapes, self._session.run(None, inputs), strict=True))

    def upload(self, batch: Array) -> DeviceArray:
        import onnxruntime

        if self._device != "webgpu":
            return cast(
                DeviceArray, onnxruntime.OrtValue.ortvalue_from_numpy(batch.copy(), self._device)
            )
        value: DeviceArray = self._session.create_ortvalue_from_shape_and_type(
            batch.shape, batch.dtype, "webgpu"
        )
        with self._lock:
            onnxruntime.copy_tensors([onnxruntime.OrtValue.ortvalue_from_numpy(batch)], [value])
        return value

    def download(self, value: DeviceArray) -> Array:
        import onnxruntime

        if self._device != "webgpu":
            return np.array(value.numpy())
        array = np.empty(value.shape(), np.float32)
        with self._lock:
            onnxruntime.copy_tensors([value], [onnxruntime.OrtValue.ortvalue_from_numpy(array)])
        return array

    def run_on_device(self, image: DeviceArray) -> dict[str, DeviceArray]:
        """Run the whole batch `image` at once, with no transfer to or from the device."""
        (expected,) = self._session.get_inputs()
        pairs = zip(image.shape(), expected.shape, strict=False)
        lengths = [free if isinstance(free, str) else length for length, free in pairs]
        if (image.data_type(), len(image.shape()), lengths) != (
            expected.type,
            len(expected.shape),
            expected.shape,
        ):
            raise InputError(
                f"expected a {expected.type} of shape {expected.shape},"
                f" not a {image.data_type()} of shape {image.shape()}"
            )
        binding = self._session.io_binding()
        binding.bind_ortvalue_input(expected.name, image)
        for name in self._output_shapes:
            binding.bind_output(name, self._device)
        with self._lock:
            binding.synchronize_inputs()
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()
        return dict(zip(self._output_shapes, binding.get_outputs(), strict=True))


def _make_session_options(thread_count: int, use_memory_pattern: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Without a memory pattern, concurrent runs exchange buffers, and so cache lines, at every node.
    options.enable_mem_pattern = use_memory_pattern
    # The file's node order executes row blocks depth-first, which saves memory and cache misses.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    # Threads that spin after a run would compete with the caller for cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def _create_cpu_session(model: bytes, options: Any) -> Any:
    import onnxruntime

    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no narrower common base
        raise ModelError(f"onnxruntime cannot load the model: {error}") from error


def _require_cuda_build() -> None:
    """The CPU and CUDA builds share their files, so uninstalling either one breaks the other."""
    try:
        import onnxruntime

        providers = onnxruntime.get_available_providers()
    except ImportError, AttributeError:
        providers = []
    if _CUDA not in providers:
        raise DeviceError(
            "the device 'cuda' needs onnxruntime's CUDA build: pip uninstall -y onnxruntime"
            ' onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'
        )


def _create_cuda_session(model: bytes, options: Any) -> Any:
    import onnxruntime

    onnxruntime.preload_dlls()
    # TF32, the default, keeps 10 bits of each factor.
    return _create_session_without_fallback(model, options, _CUDA, [(_CUDA, {"use_tf32": "0"})])


def _create_webgpu_session(model: bytes, options: Any) -> Any:
    adapter = _find_webgpu_adapter()
    options.add_provider_for_devices([adapter], {})
    return _create_session_without_fallback(model, options, adapter.ep_name, None)


def _create_session_without_fallback(model: bytes, options: Any, name: str, providers: Any) -> Any:
    """Create a session that raises where onnxruntime would fall back to the CPU provider."""
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    except Exception as error:
        raise DeviceError(f"{name} cannot run the model: {error}") from error
    if session.get_providers()[0] != name:
        raise DeviceError(f"{name} did not start; check the GPU's driver and libraries")
    return session


def _find_webgpu_adapter() -> Any:
    import onnxruntime

    name = _register_webgpu_provider()
    for device in onnxruntime.get_ep_devices():
        if device.ep_name == name:
            return device
    raise DeviceError("WebGPU found no GPU; on Linux it needs a Vulkan driver and libvulkan1")


@cache
def _register_webgpu_provider() -> str:
    import onnxruntime

    try:
        import onnxruntime_ep_webgpu as plugin
    except ImportError:
        raise DeviceError(
            "the device 'webgpu' needs its plugin: pip install onnxruntime-ep-webgpu"
        ) from None
    try:
        onnxruntime.register_execution_provider_library("scatgraph", plugin.get_library_path())
    except Exception as error:
        raise DeviceError(f"onnxruntime cannot load the WebGPU plugin: {error}") from error
    return str(plugin.get_ep_name())


_SESSION_FACTORIES = {
    "cpu": _create_cpu_session,
    "cuda": _create_cuda_session,
    "webgpu": _create_webgpu_session,
}
