"""Plotting utilities: a figure that needs no pyplot, an image, and a table of tiles."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from scatgraph.arrays import Floats
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.viz.diagram import sanitize_text

# More tick labels than these would overlap.
_MAX_COLUMN_LABELS, _MAX_ROW_LABELS = 8, 12


class _NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        """Render the figure for Jupyter, which shows a plain `Figure` only after pyplot is used."""
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def create_figure(definition: ModelDefinition, title: str, width: float, height: float) -> Figure:
    figure = _NotebookFigure((width, height), layout="constrained")
    heading = sanitize_text(f"{definition.spec.name or 'network'}: {title}")
    figure.suptitle(heading, fontweight="bold", parse_math=False)
    return figure


def show_image(panel: SubFigure, pixels: Floats) -> None:
    image = np.moveaxis(pixels, 0, -1) if len(pixels) == 3 else pixels[0]
    axes = panel.subplots()
    axes.imshow((image - image.min()) / (np.ptp(image) or 1), cmap="gray")
    axes.set_axis_off()
    axes.set_title("image, {}x{}".format(*pixels.shape[1:]))


def show_table(
    axes: Axes,
    tiles: Sequence[Sequence[Floats]],
    rows: Sequence[str],
    columns: Sequence[str],
    **style: Any,
) -> None:
    """Draw `tiles`, each one data unit wide. The tiles of a row have one shape."""
    for index, row in enumerate(tiles):
        axes.imshow(np.hstack(row), extent=(0, len(row), index + 1, index), **style)
    height, width = tiles[0][0].shape
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0), aspect=height / width)
    line_width = min(1, 12 / max(len(rows), len(columns)))
    axes.hlines(range(1, len(rows)), 0, len(columns), "white", linewidth=line_width)
    axes.vlines(range(1, len(columns)), 0, len(rows), "white", linewidth=line_width)
    for axis, labels, max_count in (
        (axes.xaxis, columns, _MAX_COLUMN_LABELS),
        (axes.yaxis, rows, _MAX_ROW_LABELS),
    ):
        step = -(-len(labels) // max_count)
        axis.set_ticks(np.arange(len(labels))[::step] + 0.5, labels[::step])
    axes.tick_params(length=0, labelsize=8)
    axes.set_frame_on(False)
