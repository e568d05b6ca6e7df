"""Compiles layers of a spec alone, to run them on stored features instead of on images."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace

from scatgraph.arrays import Array, Floats
from scatgraph.backends.base import CompileOptions
from scatgraph.graph.parameters import Parameters
from scatgraph.runtime.batching import run_batch
from scatgraph.runtime.executable_cache import ExecutableCache
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec import Flatten, Standardize
from scatgraph.spec.layers import BaseLayer
from scatgraph.spec.learned import Head

type LayerFunction = Callable[[Floats, int], Floats]


class LayerRunner:
    """Runs layers of `definition`. A layer is compiled again only when its parameters change."""

    def __init__(self, definition: ModelDefinition, thread_count: int) -> None:
        self._definition, self._thread_count = definition, thread_count
        self._local = threading.local()  # each thread evaluates a split with its own parameters

    def run_layers(
        self, layers: Mapping[str, BaseLayer], parameters: Parameters, features: Floats
    ) -> Floats:
        """Apply `layers` in turn to `features`, which is (images, channels, paths, ...)."""
        arrays = {key: x for key, x in parameters.arrays.items() if key.split("/")[0] in layers}
        cache: dict[str, tuple[dict[str, Array], LayerFunction]] = vars(self._local)
        name = list(layers)[-1]
        if name not in cache or any(cache[name][0][key] is not x for key, x in arrays.items()):
            layer_parameters = replace(parameters, arrays=arrays, pixel_scale=None)
            function = _compile_layers(
                self._definition, layers, layer_parameters, features.shape[1:]
            )
            cache[name] = arrays, function
        return cache[name][1](features, self._thread_count)


def _compile_layers(
    definition: ModelDefinition,
    layers: Mapping[str, BaseLayer],
    parameters: Parameters,
    feature_shape: tuple[int, ...],
) -> LayerFunction:
    """Return `layers` as a function of an array (images, *feature_shape) and a thread count.

    `feature_shape` is (channels, paths), followed by the rows and columns of unpooled maps. Each
    path becomes a channel of the input, so the layers must not depend on path labels.
    """
    channel_count, path_count, *plane = feature_shape
    height, width = plane or (1, 1)
    input_shape = channel_count * path_count, height, width
    arrays, layer = parameters.arrays, next(iter(layers.values()))
    if not isinstance(layer, Head):  # these parameters have a channel and a path axis
        positions = (height, width) if isinstance(layer, Standardize) else ()
        arrays = {key: array.reshape(-1, 1, *positions) for key, array in arrays.items()}

    input_spec = definition.spec.input.model_copy(
        update={"shape": (height, width), "channels": input_shape[0], "weight": False}
    )
    chain = [each.model_copy(update={"name": name, "from_": None}) for name, each in layers.items()]
    layer_definition = replace(
        definition.with_spec(input=input_spec, layers=tuple(chain), outputs=None),
        parameters=replace(parameters, arrays=arrays),
        shape=(height, width),
    )
    cache = ExecutableCache(layer_definition, CompileOptions("numpy"))
    executable = cache.get_executable((height, width))

    def compute_output(features: Floats, thread_count: int) -> Floats:
        batch = features.reshape(len(features), *input_shape)
        (output,) = run_batch(executable, batch, layer_definition.spec, thread_count).values()
        if isinstance(layer, Head):
            return output
        if isinstance(layer, Flatten):
            return output.reshape(len(features), channel_count, -1)
        return output.reshape(features.shape)

    return compute_output
