"""Runs a network on PyTorch tensors: eagerly, and under `torch.compile` and `torch.export`."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from weakref import WeakValueDictionary

import torch
from torch._subclasses.fake_tensor import is_fake

from scatgraph.arrays import Array
from scatgraph.backends.tensor.emitters.array_api import ArrayLibrary
from scatgraph.errors import InputTypeError
from scatgraph.frontends.array_network import ArrayNetwork
from scatgraph.frontends.kernel_segment import KernelOptions
from scatgraph.frontends.torch_operator import bind_segment, has_kernels, is_transform_active
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.steps.graph import DType

# The CUDA kernels are chosen only by `target="native"` with `device="cuda"`.
DEFAULT_KERNEL_DEVICES = ("cpu",)

# An `allow_in_graph` function cannot take arbitrary objects, so it finds its runner by a key.
_runners: WeakValueDictionary[str, TorchRunner] = WeakValueDictionary()


class TorchRunner:
    """Runs a model definition on tensors. Use `get_runner` to create one."""

    def __init__(self, key: str, get_definition: Callable[[], ModelDefinition]) -> None:
        self._key, self._get_definition = key, get_definition

    @cached_property
    def network(self) -> ArrayNetwork:
        library = ArrayLibrary(
            create_constant=_create_constant,
            # The identity, with which `torch.tensor` passes its result to an active tracer.
            read_constant=torch.ops.aten.lift_fresh.default,
            split_batch=_split_batch,
            stop_gradient=torch.Tensor.detach,
        )
        return ArrayNetwork(self._get_definition(), library, partial(bind_segment, self._key))

    def __call__(
        self,
        images: torch.Tensor,
        weights: dict[str, torch.Tensor] | None = None,
        dtype: torch.dtype | None = None,
        kernel_devices: tuple[str, ...] = DEFAULT_KERNEL_DEVICES,
        weight: torch.Tensor | None = None,
    ) -> list[torch.Tensor]:
        """Return one tensor for each output name, in `dtype` or else in that of `images`."""
        dtype = dtype or images.dtype
        precision: DType = "float64" if dtype == torch.float64 else "float32"
        if weight is not None:
            weight = torch.as_tensor(weight, device=images.device).detach()
        outputs = _run_network(
            self._key,
            images,
            weights or {},
            precision,
            images.device.type in kernel_devices,
            weight,
        )
        return [x if x.dtype == dtype else x.to(dtype) for x in outputs]


def get_runner(key: str, get_definition: Callable[[], ModelDefinition]) -> TorchRunner:
    """Return the runner for `key`, which must identify the result of `get_definition`.

    Equal modules share a runner and its key, so `torch.compile` reuses one graph for them.
    """
    return _runners.setdefault(key, TorchRunner(key, get_definition))


def require_tensor(images: object) -> torch.Tensor:
    if not isinstance(images, torch.Tensor):
        raise InputTypeError(f"the input should be a PyTorch Tensor, not {type(images).__name__}")
    return images


def convert_to_numpy(tensor: torch.Tensor) -> Array:
    """Return the values of `tensor` on the host. Half precision becomes float32."""
    is_narrow = tensor.is_floating_point() and tensor.dtype.itemsize < 4
    return (tensor.float() if is_narrow else tensor).numpy(force=True)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _run_network(
    key: str,
    images: torch.Tensor,
    weights: dict[str, torch.Tensor],
    dtype: DType,
    uses_kernels: bool,
    weight: torch.Tensor | None,
) -> list[torch.Tensor]:
    """Dynamo does not trace the planner. The later stages record the tensor operations."""
    network = _runners[key].network
    if network.checks_values and _has_readable_values(images):
        network.check_values(images, weight, convert_to_numpy, images.is_cpu)
    options = _choose_kernel_options(images, weights) if uses_kernels else None
    run = partial(
        network, images, weights, dtype, images.device, not images.is_mps, options, weight
    )
    if options and not torch.is_autocast_enabled("cpu" if images.is_cpu else "cuda"):
        outputs = run()
    else:
        has_autocast = torch.amp.is_autocast_available(images.device.type)
        # The rounding error of half precision would exceed the second-order coefficients.
        with torch.autocast(images.device.type if has_autocast else "cpu", enabled=False):
            outputs = run()
    return [outputs[name] for name in network.output_names]


def _choose_kernel_options(
    images: torch.Tensor, weights: dict[str, torch.Tensor]
) -> KernelOptions | None:
    """Return None where only standard operators apply, as in an exported program."""
    is_exported = torch.compiler.is_exporting() or _is_jit_tracing()
    if is_exported or is_transform_active() or not has_kernels(images):
        return None
    needs_adjoint = torch.is_grad_enabled() and (
        images.requires_grad or any(weight.requires_grad for weight in weights.values())
    )
    return KernelOptions(None if images.is_cpu else images.device.index, needs_adjoint)


def _has_readable_values(images: torch.Tensor) -> bool:
    is_traced = torch.compiler.is_compiling() or _is_jit_tracing() or is_fake(images)
    if is_traced or images.is_meta or torch._C._are_functorch_transforms_active():
        return False
    return not (images.is_cuda and torch.cuda.is_current_stream_capturing())


def _is_jit_tracing() -> bool:
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def _create_constant(device: Hashable, array: Array) -> torch.Tensor:
    """Create an ordinary tensor, whichever mode the calling thread is in.

    Fake tensors, tracers, `torch.func` and inference mode are thread-local state, and a tensor
    created under one of them is not valid in later calls.
    """
    dtype = torch.int64 if array.dtype.kind == "i" else None
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(torch.tensor, array, dtype=dtype, device=str(device)).result()


def _split_batch(batch: torch.Tensor, chunk_size: int) -> Sequence[torch.Tensor]:
    """Chunks fit in a CPU's cache. A traced graph would be specialised to their count."""
    if _is_jit_tracing() or torch.compiler.is_compiling() or not batch.is_cpu:
        return [batch]
    return torch.split(batch, chunk_size)
