"""Resolves the argument of a plot to a model definition, and extracts its wavelet layers."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

import networkx as nx

from scatgraph.errors import ScatgraphError
from scatgraph.graph.groups import Groups
from scatgraph.graph.wiring import connect_layers
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.model_files import find_format, read_model
from scatgraph.spec import Concat, Product, Se2, Spatial
from scatgraph.spec.catalogue import CopyAveragingLayer
from scatgraph.spec.document import Document, SpecLike
from scatgraph.spec.layers import BaseLayer
from scatgraph.spec.shorthand import INPUT, expand_layers


@runtime_checkable
class HasDefinition(Protocol):
    """A `scatgraph.Network`."""

    @property
    def definition(self) -> ModelDefinition: ...


type NetworkSource = HasDefinition | ModelDefinition | SpecLike
WAVELET_LAYERS = (Spatial, Se2, Product)


def get_definition(source: NetworkSource) -> ModelDefinition:
    if isinstance(source, str | os.PathLike) and find_format(Path(source)):
        return read_model(Path(source)).manifest.definition
    if isinstance(source, HasDefinition):
        return source.definition
    return source if isinstance(source, ModelDefinition) else ModelDefinition.read(source)


def flatten_layers(definition: ModelDefinition) -> dict[str, BaseLayer]:
    """Return the primitive layers by name. Layers over copies read the original instead."""
    definition.validate()  # errors have file locations only before the layers are rewritten
    return {
        str(layer.name): layer
        for layer in _generate_flat_layers(definition.spec.layers, "", (INPUT,))
    }


def get_wavelet_groups(
    definition: ModelDefinition,
    layers: dict[str, BaseLayer],
    kinds: tuple[type[BaseLayer], ...] = WAVELET_LAYERS,
) -> dict[str, Groups]:
    """Return the groups of each layer of `kinds`, omitting the layers that have no paths."""
    names = [name for name, layer in layers.items() if isinstance(layer, kinds)]
    if not names:
        raise ScatgraphError("there is nothing to plot: the spec has no wavelet layer")
    graph = extract_subgraph(definition, layers, names).with_spec(outputs=(INPUT,)).graph
    return {name: graph.groups[name] for name in names if graph.groups[name]}


def extract_subgraph(
    definition: ModelDefinition, layers: dict[str, BaseLayer], outputs: Collection[str]
) -> ModelDefinition:
    """Return a definition with only `outputs` and those of `layers` that they depend on."""
    layer_graph = connect_layers(list(layers.values()))
    required_names = set(outputs).union(*(nx.ancestors(layer_graph, name) for name in outputs))
    required_layers = tuple(layer for name, layer in layers.items() if name in required_names)
    subgraph = definition.with_spec(layers=required_layers, outputs=tuple(outputs))
    return replace(subgraph, document=Document(subgraph.spec))


def _generate_flat_layers(
    layers: Sequence[BaseLayer], prefix: str, input_names: tuple[str, ...]
) -> Iterator[BaseLayer]:
    for name, layer, names, _ in expand_layers(layers):
        sources = tuple(s for n in names for s in (input_names if n == INPUT else [prefix + n]))
        if isinstance(layer, CopyAveragingLayer):
            inner = list(_generate_flat_layers(layer.layers, f"{name}/", sources))
            yield from inner
            layer, sources = Concat(), (str(inner[-1].name),)
        yield layer.model_copy(update={"name": prefix + name, "from_": sources})
