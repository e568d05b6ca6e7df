"""The rule of the `average` layer."""

from dataclasses import replace

from scatgraph.graph import angles, geometry
from scatgraph.graph.bank_config import resolve_window_config
from scatgraph.graph.context import Context
from scatgraph.graph.groups import FilterBankConfig, Group, Groups
from scatgraph.graph.pooling import average_positions, pool_globally
from scatgraph.sampling.operator import make_plane_operators
from scatgraph.spec import Average
from scatgraph.steps.passes.error_budget import get_window_error


def apply_average(layer: Average, groups: Groups, context: Context) -> Groups:
    if layer.angle is not False:
        groups = tuple(angles.average_angles(group, layer.angle, context) for group in groups)
    if layer.space == "global":
        return tuple(pool_globally(group, "mean", context) for group in groups)
    fields = layer.model_dump(include={"scales", "wavelet"}, exclude_none=True)
    if layer.space == "window" and (config := resolve_window_config(fields, groups, context)):
        return tuple(apply_window(group, config, context) for group in groups)
    return groups


def apply_window(group: Group, config: FilterBankConfig, context: Context) -> Group:
    bank = config.bank
    group = geometry.pad_for_kymatio(group, bank.octaves, context)
    source = group.require_grid()
    level = geometry.get_level(source, config)
    geometry.record_period(source, level, bank.octaves, context)
    grid, samplings = geometry.downsample_grid(source, level, bank.octaves, context)
    windows = [bank.make_window(level, sampling) for sampling in samplings]
    error = get_window_error(context.spec.tolerance)
    for window in windows:
        context.usage.add_filter((bank, "window"), window.with_error(error).estimate_entry_count())
    operators = make_plane_operators(windows, "window")
    group = replace(average_positions(group, operators, context), grid=grid)
    if context.is_kymatio:
        group = geometry.crop(group, (1, 1), [axis.extent - 2 for axis in grid], context)
    return replace(group, bank_config=group.bank_config or config)
