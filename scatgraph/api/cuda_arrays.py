"""Runs a network on the CUDA arrays of PyTorch, CuPy and JAX, in the library that owns them."""

from collections.abc import Callable
from functools import cache, partial

import joblib
import numpy as np
from array_api_compat import is_cupy_array, is_jax_array, is_torch_array

from scatgraph.arrays import Array
from scatgraph.backends.tensor.emitters.array_api import StandardArray
from scatgraph.errors import DeviceError
from scatgraph.runtime.model_definition import ModelDefinition

type _OutputFunction = Callable[..., dict[str, StandardArray]]

_DLPACK_CUDA_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged


def find_cuda_index(array: StandardArray) -> int | None:
    """Return the index of the CUDA device that holds `array`, or None for any other object."""
    if not hasattr(type(array), "__dlpack_device__"):
        return None
    try:
        device_type, index = array.__dlpack_device__()
    except BufferError:  # JAX's array is on several devices
        return None
    return int(index) if device_type in _DLPACK_CUDA_TYPES else None


def copy_to_host(array: StandardArray) -> Array:
    """Return the values of a CUDA array."""
    if is_torch_array(array):
        from scatgraph.frontends.torch import convert_to_numpy

        return convert_to_numpy(array)
    return np.asarray(array.get() if is_cupy_array(array) else array)


class CudaArrayRunner:
    def __init__(self, definition: ModelDefinition) -> None:
        self._get_torch_function = cache(partial(_make_torch_function, definition))
        self._get_cupy_function = cache(partial(_make_cupy_function, definition))
        self._get_jax_function = cache(partial(_make_jax_function, definition))

    def run(
        self, images: StandardArray, cuda_index: int, weight: StandardArray = None
    ) -> dict[str, StandardArray]:
        """Return each output, by name, as an array of the library and the device of `images`."""
        if is_torch_array(images):
            return self._get_torch_function()(images, weight=weight)
        if is_cupy_array(images):
            return self._get_cupy_function()(images, weight=weight)
        if is_jax_array(images):
            return self._get_jax_function(cuda_index)(images, weight=weight)
        raise DeviceError(
            f"a CUDA array must belong to PyTorch, CuPy or JAX, not {type(images).__module__};"
            " convert it with the `from_dlpack` function of one of them"
        )


def _make_torch_function(definition: ModelDefinition) -> _OutputFunction:
    import torch

    from scatgraph.frontends.torch import get_runner

    runner = get_runner(joblib.hash(definition), lambda: definition)
    names, dtype = runner.network.output_names, getattr(torch, definition.spec.dtype)
    return lambda images, weight: dict(
        zip(names, runner(images, None, dtype, ("cuda",), weight), strict=True)
    )


def _make_cupy_function(definition: ModelDefinition) -> _OutputFunction:
    from scatgraph.frontends.cupy import make_function

    return make_function(definition)


def _make_jax_function(definition: ModelDefinition, cuda_index: int) -> _OutputFunction:
    from scatgraph.frontends.kernel_segment import KernelOptions
    from scatgraph.jax import make_output_function

    return make_output_function(definition, KernelOptions(cuda_index))
