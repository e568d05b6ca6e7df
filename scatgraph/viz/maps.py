"""Plots an image's coefficient maps, order by order."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure, SubFigure

from scatgraph.inputs.preprocessing import Images
from scatgraph.viz.canvas import create_figure, show_image, show_table
from scatgraph.viz.coefficients import compute_coefficients, read_single_image
from scatgraph.viz.network_source import NetworkSource, get_definition
from scatgraph.viz.tables import Table, build_tables

# In inches: the figure, its first row, and the text around a table.
_WIDTH, _FIRST_ROW_HEIGHT, _MARGIN = 11, 3.1, 0.9
# Tables share a row while their total number of columns is at most this.
_MAX_TOTAL_COLUMNS = 32


def plot_maps(source: NetworkSource, image: Images, channel: int = 0) -> Figure:
    """Plot an image and its local averages. The maps of one order share a colour scale.

    Args:
        source: A network, a spec in any form that `compile` takes, or the path of a model file.
        image: One image: an array, a path or a PIL image.
        channel: The index of the channel to plot.

    Returns:
        A figure with the image, and tables of maps for each order.
    """
    definition = get_definition(source)
    pixels = read_single_image(definition, image)
    orders = build_tables(compute_coefficients(definition, pixels, channel, "window"))
    low_orders = {order: orders.pop(order) for order in (0, 1) if order in orders}
    heights = [_FIRST_ROW_HEIGHT, *map(_compute_height, orders.values())]
    title = "coefficient maps" + f" of channel {channel}" * (len(pixels) > 1)
    figure = create_figure(definition, title, _WIDTH, 0.4 + sum(heights))
    top, *lower_panels = figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat
    widths = [0.8, *(1 + order for order in low_orders)]
    first, *side_panels = top.subfigures(1, len(widths), squeeze=False, width_ratios=widths).flat
    show_image(first, pixels)
    for panel, (order, tables) in zip(
        side_panels + lower_panels, (low_orders | orders).items(), strict=True
    ):
        _show_order(panel, order, tables)
    return figure


def _compute_layout(tables: Sequence[Table]) -> tuple[int, int]:
    """Return the numbers of rows and columns in which to arrange `tables`."""
    column_count = max(1, min(len(tables), 3, _MAX_TOTAL_COLUMNS // len(tables[0].columns.ticks)))
    return math.ceil(len(tables) / column_count), column_count


def _compute_height(tables: Sequence[Table]) -> float:
    row_count, column_count = _compute_layout(tables)
    aspect = len(tables[0].rows.ticks) / len(tables[0].columns.ticks)
    return 0.3 + row_count * (_MARGIN + min(4, aspect * ((_WIDTH - 1) / column_count - _MARGIN)))


def _show_order(panel: SubFigure, order: int, tables: Sequence[Table]) -> None:
    maps = [values for table in tables for values in table.maps.values()]
    low, high = min(float(m.min()) for m in maps), max(float(m.max()) for m in maps)
    # An exponent below 1 keeps small coefficients visible.
    norm = PowerNorm(0.6, min(low, 0), high) if order else Normalize(low, high)
    color_map = ScalarMappable(norm, "magma" if order else "gray")
    grid = panel.add_gridspec(*_compute_layout(tables))
    for index, table in enumerate(tables):
        _show_maps(panel.add_subplot(grid[index]), table, color_map)
    color_bar = panel.colorbar(color_map, ax=panel.axes, shrink=0.8 / grid.nrows, pad=0.02)
    color_bar.ax.tick_params(labelsize=8)
    size = "{}x{}".format(*maps[0].shape)
    panel.suptitle(f"order {order}: {len(maps)} map{'s' * (len(maps) > 1)} of {size}")


def _show_maps(axes: Axes, table: Table, color_map: ScalarMappable) -> None:
    style = {"cmap": color_map.cmap, "norm": color_map.norm, "interpolation": "nearest"}
    show_table(axes, table.tiles, table.rows.ticks, table.columns.ticks, **style)
    axes.set_xlabel(", ".join(table.columns.labels), fontsize=9)
    axes.set_ylabel(", ".join(table.rows.labels), fontsize=9)
    axes.set_title(table.title, fontsize=9)
