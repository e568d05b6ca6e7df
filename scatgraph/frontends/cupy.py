"""Runs a network on CuPy arrays, in the current stream of their device."""

from collections.abc import Callable, Mapping

import cupy

from scatgraph.backends.tensor.emitters.array_api import ArrayLibrary, StandardArray
from scatgraph.frontends.array_network import ArrayNetwork
from scatgraph.frontends.kernel_segment import ArrayFunction, KernelOptions, KernelSegment
from scatgraph.runtime.model_definition import ModelDefinition

_CUPY = ArrayLibrary(
    # The copy is blocking, because a later call may read the constant in another stream.
    create_constant=lambda _device, array: cupy.asarray(array, blocking=True),
    read_constant=lambda array: array,
    split_batch=lambda batch, _chunk_size: [batch],
    stop_gradient=lambda array: array,
)


def make_function(
    definition: ModelDefinition,
) -> Callable[..., dict[str, StandardArray]]:
    network = ArrayNetwork(definition, _CUPY, _bind_segment)

    def compute_outputs(
        images: StandardArray, weight: StandardArray = None
    ) -> dict[str, StandardArray]:
        with images.device as device:
            weight = None if weight is None else cupy.asarray(weight)
            network.check_values(images, weight, lambda array: array.get(), is_on_host=False)
            options = KernelOptions(device.id)
            return network(
                images, {}, definition.spec.dtype, f"cuda:{device.id}", True, options, weight
            )

    return compute_outputs


def _bind_segment(segment: KernelSegment) -> ArrayFunction:
    signature = segment.program.signature

    def run_segment(values: Mapping[str, StandardArray]) -> dict[str, StandardArray]:
        inputs = [
            cupy.ascontiguousarray(values[name], signature.dtype) for name in signature.inputs
        ]
        image_count = len(inputs[0])
        outputs = {
            name: cupy.empty((image_count, *shape), signature.dtype)
            for name, shape in signature.outputs.items()
        }
        addresses = [array.data.ptr for array in (*inputs, *outputs.values())]
        segment.program.launch(addresses, image_count, cupy.cuda.get_current_stream().ptr)
        return outputs

    return run_segment
