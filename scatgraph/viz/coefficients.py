"""The scattering coefficients of one image, taken before any log, pooling or classifier."""

from dataclasses import replace
from itertools import islice
from typing import Literal, NamedTuple

import networkx as nx
import numpy as np

from scatgraph.arrays import Floats
from scatgraph.errors import InputError, ScatgraphError
from scatgraph.graph.paths import Row
from scatgraph.graph.wiring import connect_layers
from scatgraph.inputs.image_sources import normalize_collection, read_images
from scatgraph.inputs.preprocessing import Images, preprocess_chunk
from scatgraph.inputs.weighting import preprocess_weighted_chunk, separate_weight
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec import Average
from scatgraph.spec.layers import BaseLayer
from scatgraph.viz.network_source import extract_subgraph, flatten_layers, get_wavelet_groups

type Space = Literal["window", "global"]
_MAX_PATHS = 20_000


class Coefficient(NamedTuple):
    output: str
    path: Row
    values: Floats  # a map, or a scalar


def read_single_image(definition: ModelDefinition, image: Images) -> Floats:
    """Return `image` after the network's preprocessing, as (C, H, W), with NaN in holes."""
    images = read_images(normalize_collection(image), definition.spec.input)
    first = list(islice(images, 1))
    if (image_count := len(first) + sum(1 for _ in images)) != 1:
        raise InputError(f"a plot shows one image, not {image_count}")
    batch = first[0].pixels[None]
    arguments = 0, definition.spec.input, definition.spec.dtype
    if not definition.spec.input.weight:
        return np.squeeze(preprocess_chunk(batch, *arguments), 0)
    batch, weight = separate_weight(batch, ())
    pixels, weight = preprocess_weighted_chunk(batch, weight, *arguments)
    return np.squeeze(np.where(weight > 0, pixels, np.nan), 0)


def compute_coefficients(
    definition: ModelDefinition, pixels: Floats, channel: int, space: Space
) -> list[Coefficient]:
    """Return `channel` of the first averages after the wavelet layers, averaged over `space`."""
    layers = flatten_layers(definition)
    # Colour scales follow the coefficients, so a plot accepts an image at any pixel scale.
    parameters = replace(definition.parameters, pixel_scale=None)
    definition = replace(definition, parameters=parameters).with_shape(pixels.shape[1:])
    definition.validate()
    averages = _select_averages(definition, layers, space)
    model = CompiledModel(extract_subgraph(definition, layers | averages, averages))
    selected_indices = {
        name: paths.where(channel=channel) for name, paths in model.path_tables.items()
    }
    if not (path_count := sum(map(len, selected_indices.values()))):
        raise ScatgraphError(f"the coefficients have no channel {channel!r}")
    if path_count > _MAX_PATHS:
        raise ScatgraphError(
            f"{path_count:,} paths are too many to plot; the limit is {_MAX_PATHS:,}, so lower the"
            " order, the scales or the orientations"
        )
    outputs = model.compute_outputs(pixels[None])
    return [
        Coefficient(name, model.path_tables[name][index], outputs[name][0, index])
        for name, indices in selected_indices.items()
        for index in indices
    ]


def _select_averages(
    definition: ModelDefinition, layers: dict[str, BaseLayer], space: Space
) -> dict[str, BaseLayer]:
    """Return the first averages after the wavelet layers, adding them if the spec has none."""
    layer_graph, wavelets = (
        connect_layers(list(layers.values())),
        get_wavelet_groups(definition, layers),
    )
    descendants = set().union(*(nx.descendants(layer_graph, name) for name in wavelets))
    averages = {
        name: layer
        for name, layer in layers.items()
        if name in descendants and isinstance(layer, Average) and layer.space != "none"
    }
    first = {
        n: layer
        for n, layer in averages.items()
        if not nx.ancestors(layer_graph, n) & set(averages)
    }
    first = first or {
        f"{name}/average": Average.model_validate({"from": name}) for name in wavelets
    }
    return {n: layer.model_copy(update={"name": n, "space": space}) for n, layer in first.items()}
