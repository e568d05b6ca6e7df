"""A network as a JAX function, and Kymatio's `Scattering2D` for JAX arrays."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cache, partial
from typing import Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from scatgraph.arrays import Array
from scatgraph.backends.tensor.emitters.array_api import ArrayLibrary
from scatgraph.errors import InputTypeError, ScatgraphError
from scatgraph.frontends.array_network import ArrayNetwork
from scatgraph.frontends.configuration import Configuration
from scatgraph.frontends.jax_kernels import bind_segment
from scatgraph.frontends.kernel_segment import KernelOptions
from scatgraph.frontends.scattering import Coefficients, ScatteringBase
from scatgraph.inputs.preprocessing import as_batch, find_large_offsets
from scatgraph.inputs.weighting import read_weight_maps, separate_weight
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.outputs import unwrap_outputs
from scatgraph.runtime.training import check_weights

__all__ = ["NetworkFunction", "Scattering2D"]

_JAX = ArrayLibrary(
    # JAX takes NumPy arrays as constants. Its own arrays would be tracers under `jit`.
    create_constant=lambda _device, array: array,
    read_constant=lambda array: array,
    # `jit` would compile the network once for each chunk.
    split_batch=lambda batch, _chunk_size: [batch],
    stop_gradient=jax.lax.stop_gradient,
)


class NetworkFunction(Protocol):
    def __call__(
        self,
        images: ArrayLike,
        weights: Mapping[str, ArrayLike] | None = None,
        *,
        weight: ArrayLike | None = None,
    ) -> jax.Array | dict[str, jax.Array]:
        """Compute the features of `images`.

        Args:
            images: An array with the axes and types that the network takes.
            weights: Replacements for some of the network's `weights`.
            weight: For a spec with `input.weight`, one map of weights, or one for each image.
                It is a constant for `grad`.

        Returns:
            One array, or a dict of arrays by name if the spec lists `outputs`.
        """


def make_function(
    definition: ModelDefinition, uses_kernels: bool = True, threads: int | None = None
) -> NetworkFunction:
    """Return the function of `definition`. It calls the kernels only if JAX runs on the CPU."""
    options = KernelOptions() if uses_kernels and jax.default_backend() == "cpu" else None
    compute_outputs = make_output_function(definition, options, threads)

    def compute_features(
        images: ArrayLike,
        weights: Mapping[str, ArrayLike] | None = None,
        *,
        weight: ArrayLike | None = None,
    ) -> jax.Array | dict[str, jax.Array]:
        return unwrap_outputs(compute_outputs(images, weights, weight), definition.spec)

    return compute_features


def make_output_function(
    definition: ModelDefinition, options: KernelOptions | None, threads: int | None = None
) -> Callable[..., dict[str, jax.Array]]:
    """Return a function from images, and optional weights, to each output by name."""
    network, spec = ArrayNetwork(definition, _JAX, partial(bind_segment, threads)), definition.spec

    @jax.jit
    def run_network(
        images: jax.Array, weights: Mapping[str, ArrayLike], weight: jax.Array | None
    ) -> dict[str, jax.Array]:
        check_weights(weights, network.weights)
        device = jax.default_backend()
        # On a GPU, JAX otherwise multiplies with 10 bits of each factor.
        with jax.default_matmul_precision("highest"):
            return network(images, weights, spec.dtype, device, _has_float64(), options, weight)

    def compute_outputs(
        images: ArrayLike,
        weights: Mapping[str, ArrayLike] | None = None,
        weight: ArrayLike | None = None,
    ) -> dict[str, jax.Array]:
        if spec.dtype == "float64" and not _has_float64():
            raise ScatgraphError('`dtype: float64` needs jax.config.update("jax_enable_x64", True)')
        is_traced = any(isinstance(each, jax.core.Tracer) for each in (images, weight))
        if spec.input.weight and isinstance(images, np.ndarray) and not is_traced:
            maps = () if weight is None else read_weight_maps(np.asanyarray(weight), spec.input)
            images, weight = separate_weight(as_batch(images, spec.input), maps)
        if network.checks_values and not is_traced:
            network.check_values(images, weight, _convert_to_numpy, _is_on_host(images))
        # By default, `jit` rounds a NumPy array to 32 bits before the network receives it.
        has_large_offsets = isinstance(images, np.ndarray) and bool(
            len(find_large_offsets(as_batch(images, spec.input), spec.dtype))
        )
        with jax.enable_x64() if has_large_offsets else nullcontext():
            outputs: dict[str, jax.Array] = run_network(images, dict(weights or {}), weight)
        return outputs

    return compute_outputs


def _is_on_host(images: ArrayLike) -> bool:
    return not isinstance(images, jax.Array) or all(x.platform == "cpu" for x in images.devices())


def _convert_to_numpy(images: ArrayLike) -> Array:
    array = np.asarray(images)
    return array.astype(np.float32) if array.dtype == jnp.bfloat16 else array


def _has_float64() -> bool:
    return bool(jax.dtypes.canonicalize_dtype("float64") == "float64")


class Scattering2D(ScatteringBase[jax.Array]):
    """Kymatio's `Scattering2D` for JAX: (..., M, N) to (..., paths, M / 2^J, N / 2^J)."""

    frontend_name = "jax"

    def __call__(self, x: ArrayLike) -> Coefficients[jax.Array]:
        """Compute the scattering coefficients.

        Args:
            x: Real images of shape (..., M, N).

        Returns:
            An array (..., paths, M / 2^J, N / 2^J), or one dict per path if `out_type` is "list".
        """
        return self.scattering(self._convert_input(x))

    def _convert_input(self, input: object) -> jax.Array:
        if not isinstance(input, jax.Array | np.ndarray):
            raise InputTypeError(
                f"the input should be a JAX or NumPy array, not {type(input).__name__}"
            )
        if jnp.iscomplexobj(input):
            raise InputTypeError(f"the input should be real, not {input.dtype}")
        images = jnp.asarray(input)
        return images if images.dtype == jnp.float64 else images.astype(jnp.float32)

    def _create_transform(self, configuration: Configuration) -> Callable[[jax.Array], jax.Array]:
        @cache
        def get_function(dtype: str) -> NetworkFunction:
            return make_function(configuration.definition.with_spec(dtype=dtype))

        return lambda batch: cast(jax.Array, get_function(batch.dtype.name)(batch))
