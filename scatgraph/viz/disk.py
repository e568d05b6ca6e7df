"""Plots the scattering disk of Bruna and Mallat."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.projections.polar import PolarAxes

from scatgraph.arrays import Floats
from scatgraph.errors import ScatgraphError
from scatgraph.graph.paths import Row
from scatgraph.inputs.preprocessing import Images
from scatgraph.viz.canvas import create_figure, show_image
from scatgraph.viz.coefficients import Coefficient, compute_coefficients, read_single_image
from scatgraph.viz.network_source import NetworkSource, get_definition

_INNER_RADIUS = 0.6  # in units of one ring's width
_CAPTIONS = {
    1: "around: angle1; inward from the rim: j1",
    2: "within each sector, around: angle2; inward: j2",
}
_ARC = np.linspace(0, 1, 16)


def plot_disk(source: NetworkSource, image: Images, channel: int = 0) -> Figure:
    """Plot the global means of orders 1 and 2, laid out as the frequency plane.

    Each sector is a first-order wavelet, with the finest scale outermost. Order 2 divides it by
    the second wavelet.

    Args:
        source: A network, a spec in any form that `compile` takes, or the path of a model file.
        image: One image: an array, a path or a PIL image.
        channel: The index of the channel to plot.

    Returns:
        A figure with the image, and a disk for each order.
    """
    definition = get_definition(source)
    pixels = read_single_image(definition, image)
    orders = _group_by_order(compute_coefficients(definition, pixels, channel, "global"))
    title = "scattering disk" + f" of channel {channel}" * (len(pixels) > 1)
    widths = [2.6, *(4.7 for _ in orders)]
    figure = create_figure(definition, title, sum(widths), 4.8)
    first, *panels = figure.subfigures(1, len(widths), squeeze=False, width_ratios=widths).flat
    show_image(first, pixels)
    ring_count = 1 + max(c.path["j1"] for coefficients in orders.values() for c in coefficients)
    for panel, (order, coefficients) in zip(panels, orders.items(), strict=True):
        axes = panel.add_subplot(projection="polar")
        panel.colorbar(_show_disk(axes, coefficients, ring_count), shrink=0.7).ax.tick_params(
            labelsize=8
        )
        panel.suptitle(f"order {order}")
        panel.supxlabel(_CAPTIONS[order], fontsize=9)
    return figure


def _group_by_order(coefficients: Sequence[Coefficient]) -> dict[int, list[Coefficient]]:
    orders = {order: [c for c in coefficients if c.path["order"] == order] for order in (1, 2)}
    positions = [
        _get_position(c.path) for order_coefficients in orders.values() for c in order_coefficients
    ]
    if (
        not positions
        or any(None in position for position in positions)
        or len(set(positions)) < len(positions)
    ):
        raise ScatgraphError(
            "the disk needs one coefficient for each scale and orientation of order 1 or 2, as"
            " `translation` and `separable` scattering have; plot the maps instead"
        )
    return {
        order: order_coefficients
        for order, order_coefficients in orders.items()
        if order_coefficients
    }


def _get_position(path: Row) -> tuple[float | None, ...]:
    modulus_stages = range(1, path["order"] + 1)
    return tuple(
        path.get(f"{label}{stage}") for stage in modulus_stages for label in ("j", "angle")
    )


def _show_disk(
    axes: PolarAxes, coefficients: Sequence[Coefficient], ring_count: int
) -> PolyCollection:
    sectors = defaultdict(list)
    for coefficient in coefficients:
        sectors[coefficient.path["j1"], coefficient.path["angle1"]].append(coefficient)
    width = np.pi / len({angle for _, angle in sectors})
    outlines, values = [], []
    for (scale, degrees), sector_coefficients in sectors.items():
        # A real image has the same coefficient at opposite frequencies.
        for center_angle in np.radians([degrees, degrees + 180]):
            corner = center_angle - width / 2, ring_count - scale
            outlines += [
                corner + cell * (width, -1) for cell in _compute_cell_outlines(sector_coefficients)
            ]
            values += [coefficient.values for coefficient in sector_coefficients]
    cells = PolyCollection(
        outlines,
        array=values,
        cmap="magma",
        clim=(min(0, *values), max(values)),
        edgecolors="face",
        linewidths=0.3,
    )
    axes.add_collection(cells)
    _draw_grid(axes, sorted({angle for _, angle in sectors}), width, ring_count)
    return cells


def _compute_cell_outlines(sector_coefficients: Sequence[Coefficient]) -> list[Floats]:
    """Return each coefficient's outline in a unit sector, whose axes are `angle2` and `j2`."""
    positions = [(c.path.get("angle2") or 0, c.path.get("j2") or 0) for c in sector_coefficients]
    angles, scales = (sorted(set(labels)) for labels in zip(*positions, strict=True))
    outline = np.column_stack([np.r_[_ARC, _ARC[::-1]], np.repeat([0, 1], len(_ARC))])
    corners = [(angles.index(angle), scales.index(scale)) for angle, scale in positions]
    return [(outline + corner) / (len(angles), len(scales)) for corner in corners]


def _draw_grid(axes: PolarAxes, degrees: Sequence[float], width: float, ring_count: int) -> None:
    axes.set_theta_direction(-1)  # angles run toward the row axis, which points down
    axes.set_rlim(0, ring_count)
    axes.set_rorigin(-_INNER_RADIUS)
    tick_angles = degrees[:: max(1, len(degrees) // 8)]
    axes.set_xticks(np.radians(tick_angles), [f"{angle:.4g}°" for angle in tick_angles], fontsize=8)
    axes.set_xticks(
        (np.radians(degrees[0]) + width * np.arange(0.5, 2 * len(degrees))) % (2 * np.pi),
        minor=True,
    )
    axes.set_yticks([])
    axes.set_yticks(range(ring_count + 1), minor=True)
    axes.grid(False)
    axes.grid(True, "minor", color="white", linewidth=0.8)
    axes.set(frame_on=False, axisbelow=False)
