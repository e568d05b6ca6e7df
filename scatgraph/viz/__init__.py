"""Drawings of networks and plans, and plots of filters, coefficients and predictions."""

from scatgraph.viz.disk import plot_disk
from scatgraph.viz.filters import plot_filters, plot_littlewood_paley
from scatgraph.viz.layers import draw_layers
from scatgraph.viz.maps import plot_maps
from scatgraph.viz.plan import draw_plan
from scatgraph.viz.predictions import plot_predictions

__all__ = [
    "draw_layers",
    "draw_plan",
    "plot_disk",
    "plot_filters",
    "plot_littlewood_paley",
    "plot_maps",
    "plot_predictions",
]
