"""The native kernels as PyTorch operators: `scatgraph::run_kernels` and its gradient."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.autograd import forward_ad

from scatgraph.backends.native.cuda.driver import import_driver
from scatgraph.errors import CompilerError, DeviceError
from scatgraph.frontends.kernel_segment import ArrayFunction, KernelProgram, KernelSegment
from scatgraph.steps.passes.differentiation import get_cotangent_name

# An operator cannot take arbitrary objects, so it finds its segment by a key.
_segments: WeakValueDictionary[str, KernelSegment] = WeakValueDictionary()
# A graph of `torch.compile` holds only the key, and can outlive the module that it was traced from.
_traced_segments: set[KernelSegment] = set()


def bind_segment(model_key: str, segment: KernelSegment) -> ArrayFunction:
    """Return a differentiable function that runs `segment` of the model with `model_key`."""
    key = hashlib.sha256((model_key + segment.key).encode()).hexdigest()
    segment = _segments.setdefault(key, segment)

    def run_segment(values: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        signature = segment.program.signature
        inputs = [values[name] for name in signature.inputs]
        needs_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
        # Without a gradient, the operator's autograd kernel would only add time.
        with nullcontext() if needs_gradient else torch._C._AutoDispatchBelowAutograd():
            outputs = torch.ops.scatgraph.run_kernels.default(inputs, key)
        return dict(zip(signature.outputs, outputs, strict=True))

    return run_segment


def has_kernels(tensor: torch.Tensor) -> bool:
    """Return whether there are kernels for the device of `tensor`."""
    return tensor.is_cpu or (tensor.is_cuda and _has_cuda_driver())


def is_transform_active() -> bool:
    """Return whether a `torch.func` transform or forward-mode differentiation is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


@cache
def _has_cuda_driver() -> bool:
    try:
        import_driver()
    except DeviceError:
        return False
    return torch.version.hip is None  # ROCm's devices also have the type "cuda"


def _get_program(key: str, is_adjoint: bool) -> KernelProgram:
    program = _segments[key].program
    return program.adjoint if is_adjoint else program


def _allocate_outputs(program: KernelProgram, first_input: torch.Tensor) -> list[torch.Tensor]:
    shapes = program.signature.outputs.values()
    return [first_input.new_empty((first_input.shape[0], *shape)) for shape in shapes]


def _run_on_cpu(is_adjoint: bool, inputs: list[torch.Tensor], key: str) -> list[torch.Tensor]:
    program = _get_program(key, is_adjoint)
    outputs = _allocate_outputs(program, inputs[0])
    arrays = [tensor.numpy(force=True) for tensor in (*inputs, *outputs)]
    program.run_on_host(arrays, torch.get_num_threads())
    return outputs


def _run_on_cuda(is_adjoint: bool, inputs: list[torch.Tensor], key: str) -> list[torch.Tensor]:
    program, first = _get_program(key, is_adjoint), inputs[0]
    image_count, dtype = first.shape[0], getattr(torch, program.graph.dtype)
    for tensor, shape in zip(inputs, program.signature.inputs.values(), strict=True):
        expected = (image_count, *shape), dtype, first.device
        if (actual := (tensor.shape, tensor.dtype, tensor.device)) != expected:
            raise CompilerError(f"expected a tensor with {expected}, not {actual}")
    outputs = _allocate_outputs(program, first)
    # PyTorch's allocator reuses a temporary copy only after the work queued on this stream.
    tensors = [*(tensor.contiguous() for tensor in inputs), *outputs]
    stream = torch.cuda.current_stream(first.device).cuda_stream
    program.launch([tensor.data_ptr() for tensor in tensors], image_count, stream)
    return outputs


def _trace(is_adjoint: bool, inputs: list[torch.Tensor], key: str) -> list[torch.Tensor]:
    _traced_segments.add(_segments[key])
    return _allocate_outputs(_get_program(key, is_adjoint), inputs[0])


def _save_inputs(ctx: Any, inputs: tuple[list[torch.Tensor], str], output: object) -> None:
    tensors, ctx.key = inputs
    ctx.segment = _segments[ctx.key]
    ctx.save_for_backward(*tensors)


def _compute_gradients(
    ctx: Any, cotangents: list[torch.Tensor]
) -> tuple[list[torch.Tensor | None], None]:
    segment, inputs = ctx.segment, ctx.saved_tensors
    # `is_grads_batched` and `vectorize` use a vmap that predates `torch.func`.
    is_batched = any(map(torch._C._functorch.is_legacy_batchedtensor, cotangents))
    if torch.is_grad_enabled() or is_batched or is_transform_active():
        return _differentiate_tensor_program(segment, inputs, cotangents), None
    results = torch.ops.scatgraph.run_adjoint_kernels.default([*inputs, *cotangents], ctx.key)
    gradients = dict(zip(segment.program.adjoint.signature.outputs, results, strict=True))
    names = segment.program.signature.inputs
    return [gradients.get(get_cotangent_name(name)) for name in names], None


def _differentiate_tensor_program(
    segment: KernelSegment, inputs: Sequence[torch.Tensor], cotangents: Sequence[torch.Tensor]
) -> list[torch.Tensor | None]:
    """Return the gradients of `inputs` by operations that can be batched and differentiated."""
    signature, create_graph = segment.program.signature, torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast(inputs[0].device.type, enabled=False):
        # The views keep the derivatives partial where one input was computed from another.
        values = {name: x.view_as(x) for name, x in zip(signature.inputs, inputs, strict=True)}
        outputs = segment.get_tensor_function()(values)
        seeds = dict(zip(signature.outputs, cotangents, strict=True))
        output_names = [name for name in seeds if outputs[name].requires_grad]
        input_names = [name for name in values if values[name].requires_grad]
        results = torch.autograd.grad(
            [outputs[name] for name in output_names],
            [values[name] for name in input_names],
            [seeds[name] for name in output_names],
            create_graph=create_graph,
            allow_unused=True,
        )
    gradients = dict(zip(input_names, results, strict=True))
    return [gradients.get(name) for name in values]


def _register_operator(name: str, is_adjoint: bool) -> None:
    """`torch.library.custom_op` would add more time to each call than a small image takes."""
    torch.library.define(name, "(Tensor[] inputs, str key) -> Tensor[]")
    torch.library.impl(name, "cpu", partial(_run_on_cpu, is_adjoint))
    torch.library.impl(name, "cuda", partial(_run_on_cuda, is_adjoint))
    torch.library.register_fake(name, partial(_trace, is_adjoint))


_register_operator("scatgraph::run_kernels", is_adjoint=False)
_register_operator("scatgraph::run_adjoint_kernels", is_adjoint=True)
torch.library.register_autograd(
    "scatgraph::run_kernels", _compute_gradients, setup_context=_save_inputs
)
