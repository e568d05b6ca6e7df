"""Plots a network's filter banks."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch

from scatgraph.arrays import Complexes, Floats
from scatgraph.filters.bank import Bank, compute_energies
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.report import format_bank
from scatgraph.spec import Covariance
from scatgraph.viz.canvas import create_figure, show_table
from scatgraph.viz.network_source import (
    WAVELET_LAYERS,
    NetworkSource,
    flatten_layers,
    get_definition,
    get_wavelet_groups,
)

# The radius of a spatial filter's tile, in standard deviations and at most in samples.
_DEVIATION_COUNT, _MAX_RADIUS = 2.2, 64
_PI_TICKS = [-np.pi, 0, np.pi], ["−π", "0", "π"]


def plot_filters(source: NetworkSource) -> Figure:
    """Plot each filter bank's wavelets and window, in space and in frequency.

    Args:
        source: A network, a spec in any form that `compile` takes, or the path of a model file.

    Returns:
        A figure with a row for each filter bank.
    """
    definition = get_definition(source)
    banks = _list_banks(definition)
    figure = create_figure(definition, "filters", 13.5, 0.3 + 4.6 * len(banks))
    for bank, panel in _create_panels(figure, banks):
        real, imaginary, plane = panel.subplots(1, 3, width_ratios=[1, 1, 0.7])
        _show_in_space(real, imaginary, bank)
        _show_in_frequency(plane, bank)
    return figure


def plot_littlewood_paley(source: NetworkSource) -> Figure:
    """Plot the fraction of each frequency's energy that the filters of a bank retain.

    Args:
        source: A network, a spec in any form that `compile` takes, or the path of a model file.

    Returns:
        A figure with a row for each filter bank.
    """
    definition = get_definition(source)
    banks = _list_banks(definition)
    figure = create_figure(definition, "Littlewood-Paley sum", 10, 0.3 + 4 * len(banks))
    for bank, panel in _create_panels(figure, banks):
        window, wavelets = compute_energies(bank)
        sums = window + bank.gain**2 * wavelets
        plane, profile = panel.subplots(1, 2)
        extent = (-np.pi, np.pi, np.pi, -np.pi)
        panel.colorbar(plane.imshow(sums[0], extent=extent, vmin=0, vmax=max(1, sums.max())))
        _label_frequencies(plane, "from {:.3f} to {:.3f}".format(*bank.compute_frame_bounds()))
        _show_by_radius(profile, sums)
    return figure


def _list_banks(definition: ModelDefinition) -> list[Bank]:
    layers = flatten_layers(definition)
    groups_by_layer = get_wavelet_groups(definition, layers, (*WAVELET_LAYERS, Covariance))
    groups = (group for layer_groups in groups_by_layer.values() for group in layer_groups)
    return list(dict.fromkeys(group.bank_config.bank for group in groups if group.bank_config))


def _create_panels(figure: Figure, banks: list[Bank]) -> Iterator[tuple[Bank, SubFigure]]:
    for bank, panel in zip(banks, figure.subfigures(len(banks), squeeze=False).flat, strict=True):
        panel.suptitle(format_bank(bank), fontsize=10)
        yield bank, panel


def _show_in_space(real: Axes, imaginary: Axes, bank: Bank) -> None:
    names = [*(f"j={scale}" for scale in bank.scales), "window"]
    tiles, widths = zip(
        *(_compute_spatial_filters(bank, scale) for scale in range(len(names))), strict=True
    )
    rows = [
        f"{name}\n{width} px" if len(names) < 8 else f"{name}, {width} px"
        for name, width in zip(names, widths, strict=True)
    ]
    columns = [f"{angle:.4g}°" for angle in np.degrees(bank.angles).round(9) % 180]
    style = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1}
    show_table(real, [list(row.real) for row in tiles], rows, columns, **style)
    show_table(imaginary, [list(row.imag) for row in tiles], [""] * len(rows), columns, **style)
    real.set_title("real part", fontsize=10)
    imaginary.set_title("imaginary part", fontsize=10)


def _compute_spatial_filters(bank: Bank, scale: int) -> tuple[Complexes, int]:
    """Return the filters of `scale` with a peak of 1, and the width of their tile in pixels."""
    dilation, max_dilation = (
        bank.compute_dilation(min(j, bank.scales[-1])) for j in (scale, bank.scales.stop)
    )
    # The geometric mean with the largest dilation keeps fine filters smaller but visible.
    size = min(math.sqrt(dilation * max_dilation), 3 * dilation)
    extent_pixels = _DEVIATION_COUNT * size * bank.sigma / min(1, bank.slant)
    spacing = max(1, int(min(dilation / 2, extent_pixels / _MAX_RADIUS * 2)))
    radius = min(math.ceil(extent_pixels / spacing), _MAX_RADIUS)
    # The grid is twice as wide as the tile, so that the tails do not wrap around into it.
    frequencies = 2 * np.pi * np.fft.fftfreq(4 * radius + 1, spacing)
    filters = np.fft.fftshift(
        np.fft.ifft2(_compute_responses(bank, scale, frequencies)), axes=(1, 2)
    )
    cropped = filters[:, radius:-radius, radius:-radius]
    return cropped / np.abs(cropped).max(), 2 * radius * spacing + 1


def _compute_responses(bank: Bank, scale: int, frequencies: Floats) -> Floats:
    """Return the frequency responses of `scale`. The scale after the last selects the window."""
    if scale in bank.scales:
        return bank.compute_response_before_gain(scale, frequencies, frequencies)
    window = bank.compute_window_response(frequencies)
    return np.outer(window, window)[None]


def _show_in_frequency(axes: Axes, bank: Bank) -> None:
    colors = [*colormaps["viridis"](np.linspace(0, 0.9, len(bank.scales))), "tab:red"]
    for scale, color in enumerate(colors):
        max_frequency = min(np.pi, 4 * np.pi / bank.compute_dilation(min(scale, bank.scales[-1])))
        frequencies = np.linspace(-max_frequency, max_frequency, 161)
        for response in _compute_responses(bank, scale, frequencies):
            plane = frequencies, frequencies, response**2 / np.max(response**2)
            axes.contourf(*plane, [0.5, 2], colors=[color], alpha=0.25)
            axes.contour(*plane, [0.5], colors=[color], linewidths=0.8)
    legend_colors = {"j=0": colors[0], f"j={bank.scales[-1]}": colors[-2], "window": colors[-1]}
    patches = [Patch(color=color, label=name) for name, color in legend_colors.items()]
    axes.legend(
        handles=patches,
        loc="upper center",
        bbox_to_anchor=(0.5, 0.93),
        ncols=3,
        fontsize=8,
        frameon=False,
        columnspacing=1,
    )
    _label_frequencies(axes, "frequencies above half power")


def _label_frequencies(axes: Axes, title: str) -> None:
    axes.set(xlim=(-np.pi, np.pi), ylim=(np.pi, -np.pi), aspect="equal")
    axes.set(xlabel="radians a column", ylabel="radians a row")
    axes.set_xticks(*_PI_TICKS)
    axes.set_yticks(*_PI_TICKS)
    axes.set_title(title, fontsize=10)


def _show_by_radius(axes: Axes, sums: Floats) -> None:
    """Plot the range of `sums` by radius. `sums[k]` is the frequency plane magnified by 2^k."""
    frequencies = np.linspace(-np.pi, np.pi, sums.shape[-1])
    radii = np.hypot(frequencies[:, None], frequencies) / 2.0 ** np.arange(len(sums))[:, None, None]
    rings = np.round(16 * np.log2(radii[radii > 0])) / 16
    values, distinct_rings = sums[radii > 0], np.unique(rings)
    minima, maxima = (
        [reduce(values[rings == r]) for r in distinct_rings] for reduce in (np.min, np.max)
    )
    axes.fill_between(
        2**distinct_rings, minima, maxima, facecolor="lightsteelblue", edgecolor="tab:blue"
    )
    axes.axhline(1, color="grey", linestyle=":")
    axes.set(xscale="log", ylim=(0, None), xlabel="frequency, in radians a pixel")
    axes.set_title("least and greatest over the directions", fontsize=10)
