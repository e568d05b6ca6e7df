"""A network as HTML, for Jupyter."""

from html import escape

from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.report import format_title
from scatgraph.spec.shorthand import expand_layers
from scatgraph.viz.diagram import MissingDotError, render_diagram, sanitize_text
from scatgraph.viz.layers import draw_layers, format_layer_sizes, format_settings


def render_network_html(definition: ModelDefinition, target: str) -> str:
    """Return a table of the layers, and their drawing if Graphviz is installed."""
    return f"<div>{_render_drawing(definition)}{_render_table(definition, target)}</div>"


def _render_drawing(definition: ModelDefinition) -> str:
    try:
        svg = render_diagram(draw_layers(definition), "svg").decode()
    except MissingDotError as error:
        return f"<p><small>{escape(str(error))}.</small></p>"
    return svg[svg.index("<svg") :]


def _render_table(definition: ModelDefinition, target: str) -> str:
    sizes = format_layer_sizes(definition)
    rows = [_render_row("th", "layer", "op", "from", "settings", "holds")] + [
        _render_row("td", name, layer.op, ", ".join(sources), format_settings(layer), sizes[name])
        for name, layer, sources, _ in expand_layers(definition.spec.layers)
    ]
    caption = f"{format_title(definition.spec, definition.shape)}, for {target}"
    if definition.parameters.classes:
        caption += f"; {len(definition.parameters.classes)} classes"
    if targets := definition.parameters.targets:
        caption += f"; predicts {', '.join(targets)}"
    if (threshold := definition.parameters.threshold) is not None:
        caption += f"; threshold {threshold:.4g}"
    return f"<table><caption>{escape(sanitize_text(caption))}</caption>{''.join(rows)}</table>"


def _render_row(tag: str, *cells: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
