"""The style of Graphviz drawings, and their rendering."""

import html
from collections.abc import Iterable

import graphviz

from scatgraph.errors import ScatgraphError

_FONT = {"fontname": "Helvetica", "fontsize": "11", "fontcolor": "#1f2933"}
_LINE_COLOR = "#7b8794"
_MAX_LINE_LENGTH = 120
CLUSTER_STYLE = {"style": "rounded,dashed", "color": _LINE_COLOR, "labeljust": "l"}


class MissingDotError(ScatgraphError):
    """Graphviz's `dot` program is not installed."""


def create_diagram(heading: str, lines: Iterable[str] = ()) -> graphviz.Digraph:
    return graphviz.Digraph(
        "network",
        graph_attr={
            **_FONT,
            "label": format_label(heading, lines),
            "labelloc": "t",
            "ranksep": "0.3",
            "pad": "0.15",
        },
        node_attr={
            **_FONT,
            "shape": "box",
            "style": "rounded,filled",
            "color": _LINE_COLOR,
            "fillcolor": "white",
            "margin": "0.15,0.06",
        },
        edge_attr={"color": _LINE_COLOR, "arrowsize": "0.7"},
    )


def format_label(heading: str, lines: Iterable[str] = ()) -> str:
    """Return an HTML label with a bold `heading` above `lines`. All text is escaped."""
    rows = [f"<b>{_escape_text(heading)}</b>", *map(_escape_text, filter(None, lines))]
    cells = "".join(f"<tr><td>{row}</td></tr>" for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'


def render_diagram(drawing: graphviz.Digraph, file_format: str) -> bytes:
    """Return the content of a "dot", "svg" or "png" file."""
    if file_format == "dot":
        return bytes(drawing.source.encode())
    try:
        return bytes(drawing.pipe(format=file_format))
    except graphviz.ExecutableNotFound:
        raise MissingDotError(
            "SVG and PNG drawings need Graphviz's `dot` program: install it with `apt install"
            " graphviz`, `brew install graphviz` or `conda install graphviz`. A .dot file needs"
            " no program"
        ) from None


def sanitize_text(text: str) -> str:
    """Return `text` as one line of bounded length, without control characters."""
    line = "".join(character if character.isprintable() else " " for character in text)
    return line if len(line) <= _MAX_LINE_LENGTH else line[: _MAX_LINE_LENGTH - 1] + "…"


def _escape_text(text: str) -> str:
    # Graphviz expands \N and \G even in HTML labels.
    return html.escape(sanitize_text(text)).replace("\\", "\\\\")
