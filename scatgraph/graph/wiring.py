"""Resolves the references between layers into a directed acyclic graph."""

from collections.abc import Sequence

import networkx as nx

from scatgraph.errors import Location, SpecError, format_suggestion
from scatgraph.spec.layers import BaseLayer
from scatgraph.spec.shorthand import INPUT, ResolvedLayer, expand_layers


def connect_layers(declared_layers: Sequence[BaseLayer]) -> nx.DiGraph[str]:
    """Return the expanded layers by name, with an edge from each to the layers that read it."""
    layers: nx.DiGraph[str] = nx.DiGraph()
    layers.add_node(INPUT)
    resolved_layers = list(expand_layers(declared_layers))
    for resolved in resolved_layers:
        if resolved.name in layers:
            raise SpecError(f"two layers are named {resolved.name!r}", (*resolved.location, "name"))
        layers.add_node(resolved.name, resolved=resolved)
    for name, _, sources, location in resolved_layers:
        check_names(sources, layers, (*location, "from"))
        layers.add_edges_from((source, name) for source in sources)
    if not nx.is_directed_acyclic_graph(layers):
        cycle = [edge[0] for edge in nx.find_cycle(layers)]
        location = get_layer(layers, cycle[0]).location
        raise SpecError(f"a cycle: {' -> '.join([*cycle, cycle[0]])}", (*location, "from"))
    return layers


def get_layer(layers: nx.DiGraph[str], name: str) -> ResolvedLayer:
    resolved: ResolvedLayer = layers.nodes[name]["resolved"]
    return resolved


def check_names(names: tuple[str, ...], layers: nx.DiGraph[str], location: Location) -> None:
    for name in names:
        if name not in layers:
            raise SpecError(
                f"no layer is named {name!r}; {format_suggestion(name, layers)}", location
            )
        if names.count(name) > 1:
            raise SpecError(f"{name!r} is listed twice", location)
