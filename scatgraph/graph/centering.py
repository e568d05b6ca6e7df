"""The rule of the `center` layer."""

from dataclasses import replace

from scipy import sparse

from scatgraph.graph import geometry
from scatgraph.graph.context import Context
from scatgraph.graph.groups import Group
from scatgraph.sampling.grid import Boundary
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import Gaussian
from scatgraph.spec import Center
from scatgraph.steps import ops
from scatgraph.steps.passes.error_budget import get_window_error
from scatgraph.steps.types import CHANNEL


def subtract_local_mean(layer: Center, group: Group, context: Context) -> Group:
    group = geometry.remove_padding(group, context)
    grid = group.require_grid()
    # Zero padding would bias the mean toward zero near the border.
    boundary: Boundary = "periodic" if context.spec.boundary == "periodic" else "symmetric"
    windows = [
        Gaussian(axis.sample_at(axis, boundary), layer.deviation / axis.stride) for axis in grid
    ]
    for window in windows:
        truncated = window.with_error(get_window_error(context.spec.tolerance))
        context.usage.add_filter(window, truncated.estimate_entry_count())
    mean = group.resample(context.name, "local mean", windows, grid)
    if layer.fraction != 1:
        gain = layer.fraction * sparse.eye_array(group.channel_count, format="csr")
        mean = mean.apply_operators(context.name, Operator.from_matrix(CHANNEL, gain, "fraction"))
    return replace(group, step=ops.Pointwise(context.name, (group.step, mean.step), "subtract"))
