"""The native kernels as a JAX function. Its derivatives are those of the tensor program."""

import math
from collections.abc import Mapping

import jax
import numpy as np
from jax.experimental.buffer_callback import Buffer, ExecutionContext, buffer_callback

from scatgraph.backends.native.cuda.machine import CudaMachine
from scatgraph.frontends.kernel_segment import ArrayFunction, KernelSegment
from scatgraph.runtime.batching import count_usable_cores

type _Arrays = dict[str, jax.Array]


def bind_segment(threads: int | None, segment: KernelSegment) -> ArrayFunction:
    """Return a function that runs `segment`, on `threads` threads or else on all usable cores."""
    program, signature = segment.program, segment.program.signature
    program.executable  # noqa: B018 - XLA would replace the type of an error in the callback

    # `pure_callback` would convert XLA's buffers to JAX arrays, which can deadlock its thread pool.
    def run_on_buffers(context: ExecutionContext, outputs: list[Buffer], *inputs: Buffer) -> None:
        buffers = *inputs, *outputs
        # `vmap` adds leading axes, which merge with the batch axis.
        image_count = math.prod(inputs[0].shape) // math.prod(signature.shapes[0])
        if isinstance(program.machine, CudaMachine):
            addresses = [buffer.__cuda_array_interface__["data"][0] for buffer in buffers]
            program.launch(addresses, image_count, context.stream)
        else:
            arrays = [
                np.asarray(buffer).reshape(image_count, *shape)
                for buffer, shape in zip(buffers, signature.shapes, strict=True)
            ]
            program.run_on_host(arrays, threads or count_usable_cores(), owns_memory=False)

    @jax.custom_jvp
    def run_kernels(inputs: _Arrays) -> _Arrays:
        arrays = [inputs[name] for name in signature.inputs]
        output_types = [
            jax.ShapeDtypeStruct((len(arrays[0]), *shape), signature.dtype)  # type: ignore[no-untyped-call]
            for shape in signature.outputs.values()
        ]
        call = buffer_callback(run_on_buffers, output_types, vmap_method="broadcast_all")
        # Under `shard_map`, a callback's results are typed as equal on all devices.
        axes = tuple(jax.typeof(arrays[0]).manual_axis_type.varying)
        outputs = jax.lax.pcast(call(*arrays), axes, to="varying")
        return dict(zip(signature.outputs, outputs, strict=True))

    @run_kernels.defjvp
    def compute_tangents(
        primals: tuple[_Arrays], tangents: tuple[_Arrays]
    ) -> tuple[_Arrays, _Arrays]:
        # JAX traces this rule later, outside the contexts of the call.
        with jax.default_matmul_precision("highest"), jax.enable_x64(signature.dtype == np.float64):
            outputs, output_tangents = jax.jvp(segment.get_tensor_function(), primals, tangents)
        return outputs, output_tangents

    def run_segment(values: Mapping[str, jax.Array]) -> _Arrays:
        return run_kernels({name: values[name] for name in signature.inputs})

    return run_segment
