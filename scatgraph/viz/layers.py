"""Draws the layer graph."""

from collections.abc import Mapping, Sequence

import graphviz

from scatgraph.graph.groups import Groups
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.report import format_title
from scatgraph.spec import Average, Orbit, Pool
from scatgraph.spec.catalogue import CopyAveragingLayer, is_fitted
from scatgraph.spec.layers import BaseLayer
from scatgraph.spec.learned import WeightedLayer
from scatgraph.spec.shorthand import INPUT, expand_layers
from scatgraph.spec.tasks import get_task
from scatgraph.viz.diagram import CLUSTER_STYLE, create_diagram, format_label
from scatgraph.viz.network_source import WAVELET_LAYERS, NetworkSource, get_definition


def draw_layers(source: NetworkSource) -> graphviz.Digraph:
    """Draw the layers with their settings and sizes, with shorthand layers expanded.

    Args:
        source: A network, a spec in any form that `compile` takes, or the path of a model file.

    Returns:
        A Graphviz graph, in which the outputs have a thick border.
    """
    definition = get_definition(source)
    sizes = format_layer_sizes(definition)
    drawing = create_diagram(format_title(definition.spec, definition.shape))
    drawing.node(INPUT, format_label(INPUT, [sizes[INPUT]]))
    last_node = _add_layers(drawing, drawing, definition.spec.layers, sizes)
    for name in definition.spec.outputs or [last_node]:
        drawing.node(name, penwidth="2.5")
    return drawing


def format_layer_sizes(definition: ModelDefinition) -> dict[str, str]:
    """Describe each layer's output size, as far as it is known without a fit or a shape."""
    graph = definition.graph
    return {name: _format_size(groups, definition) for name, groups in graph.groups.items()}


def format_settings(layer: BaseLayer) -> str:
    fields = layer.model_dump(
        mode="json", exclude_defaults=True, exclude={"name", "from_", "layers", "weights"}
    )
    return ", ".join(f"{key}: {str(value).lower()}" for key, value in fields.items())


def _format_size(groups: Groups, definition: ModelDefinition) -> str:
    labels = {name for group in groups for name in group.labels}
    if "label" in labels and not (definition.parameters.classes or definition.parameters.targets):
        is_regression = get_task(definition.spec) == "regression"
        unit, label = ("value", "target") if is_regression else ("score", "class")
        return f"a {'map' if any(group.grid for group in groups) else unit} for each {label}"
    if "row" in labels and not definition.shape:
        return "one vector"
    count = sum(group.channel_count * group.path_count for group in groups)
    grids = {group.grid for group in groups if group.grid}
    description = f"{count:,} {'map' if grids else 'number'}{'s' * (count != 1)}"
    if not grids or not definition.shape:
        return description
    shapes = sorted((grid.shape for grid in grids), reverse=True)
    return f"{description} of {format_size_range(shapes)}"


def format_size_range(shapes: Sequence[Sequence[int]]) -> str:
    """Format the first and the last of `shapes`, as in "32x32 to 16x16"."""
    ends = ("x".join(map(str, shape)) for shape in (*shapes[:1], *shapes[-1:]))
    return " to ".join(dict.fromkeys(ends))


def _add_layers(
    drawing: graphviz.Digraph,
    frame: graphviz.Digraph,
    layers: Sequence[BaseLayer],
    sizes: Mapping[str, str],
    prefix: str = "",
) -> str:
    """Add `layers` to `frame`, and return the last node.

    Edges go into `drawing`, because Graphviz moves both ends of an edge into its cluster.
    """
    for name, layer, sources, _ in expand_layers(layers):
        node, size = prefix + name, sizes.get(name, "")
        heading = layer.op if name.split("#")[0] == layer.op else f"{name} = {layer.op}"
        if isinstance(layer, CopyAveragingLayer):
            entry = f"{name}/{INPUT}"
            with frame.subgraph(
                name=f"cluster {name}", graph_attr={**CLUSTER_STYLE, "label": ""}
            ) as box:
                box.node(entry, format_label(heading, [format_settings(layer)]))
                drawing.edge(_add_layers(drawing, box, layer.layers, {}, f"{name}/"), node)
                box.node(node, format_label("mean over the copies", [size]))
        else:
            entry = node
            frame.node(
                node,
                format_label(heading, [format_settings(layer), size]),
                fillcolor=_get_fill_color(layer),
            )
        drawing.edges((prefix + source, entry) for source in sources)
    return node


def _get_fill_color(layer: BaseLayer) -> str:
    if isinstance(layer, (*WAVELET_LAYERS, Orbit)):
        return "#d6e8fa"
    if isinstance(layer, Average | Pool):
        return "#dcf2e0"
    return "#fde7c8" if is_fitted(layer) or isinstance(layer, WeightedLayer) else "#f0f2f5"
