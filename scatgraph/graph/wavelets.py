"""The rules of the layers that filter in space: `spatial`, `se2` and `product`."""

import math
from dataclasses import replace

import numpy as np

from scatgraph.filters.bank import Wavelet
from scatgraph.graph import angles, geometry
from scatgraph.graph.averages import apply_window
from scatgraph.graph.bank_config import resolve_bank_config
from scatgraph.graph.context import Context
from scatgraph.graph.groups import FilterBankConfig, Group, Groups, Label
from scatgraph.graph.limits import check_path_count
from scatgraph.sampling.grid import PLANE, Sampling
from scatgraph.sampling.operator import Operator
from scatgraph.spec import Product, Se2, Spatial
from scatgraph.steps import ops


def apply_wavelet_layer(layer: Spatial | Se2 | Product, groups: Groups, context: Context) -> Groups:
    sources = [
        (group, resolve_bank_config(layer.get_bank_fields(), group, context)) for group in groups
    ]
    path_counts = [
        group.path_count * config.bank.orientations
        for group, config in sources
        for _ in _list_next_scales(group, config)
    ]
    check_path_count(sum(path_counts), len(path_counts))

    result = []
    for source, config in sources:
        bank = config.bank
        group = replace(geometry.pad_for_kymatio(source, bank.octaves, context), bank_config=config)
        scales = _list_next_scales(group, config)
        if weights := context.weights:
            group = weights.fill_moduli(group, context.name)
        if isinstance(layer, Spatial):
            for responses in (_convolve(group, scale, config, context) for scale in scales):
                moduli = replace(responses, step=ops.Modulus(context.name, (responses.step,)))
                result.append(_restore_amplitude(moduli, source, context))
            continue
        if isinstance(layer, Se2):
            group = angles.align_with_orbit(group, context)
        angular_bank = angles.make_angular_bank(layer, group, bank.orientations)
        for responses in (_convolve(group, scale, config, context) for scale in scales):
            moduli = angles.take_joint_moduli(layer, responses, angular_bank, context)
            result.append(_restore_amplitude(moduli, source, context))
        if isinstance(layer, Se2) and _can_follow(group, bank.scales.stop, config):
            smoothed = _extend_path(apply_window(group, config, context), bank.scales.stop, context)
            result.append(angles.take_window_moduli(smoothed, angular_bank, context))
    return tuple(result)


def _restore_amplitude(moduli: Group, source: Group, context: Context) -> Group:
    weights = context.weights
    return weights.restore_amplitude(moduli, source, context.name) if weights else moduli


def _list_next_scales(group: Group, config: FilterBankConfig) -> list[int]:
    return [scale for scale in config.bank.scales if _can_follow(group, scale, config)]


def _can_follow(group: Group, scale: int, config: FilterBankConfig) -> bool:
    rule = config.fields.get("paths", "increasing")
    if rule == "all" or not group.order:
        return True
    last_scale = group.path_scales[-1]
    return scale > last_scale or (rule == "non_decreasing" and scale == last_scale)


def _extend_path(group: Group, scale: int, context: Context) -> Group:
    order, stages = group.order + 1, (*group.modulus_stages, (context.name, scale))
    extended = replace(group, order=order, modulus_stages=stages, origin=context.name)
    return extended.with_labels(**{f"j{order}": Label([scale])})


def _convolve(group: Group, scale: int, config: FilterBankConfig, context: Context) -> Group:
    """Return the complex responses of `group` to the wavelets of `scale`."""
    bank, source = config.bank, group.require_grid()
    level, octave = geometry.get_level(source, config), scale // bank.per_octave
    geometry.record_period(source, level, octave, context)
    grid, samplings = geometry.downsample_grid(source, level, octave, context)
    wavelet = bank.make_wavelet(scale, level, samplings[0].stride)
    widths = group.envelope_deviation, bank.compute_envelope_deviation(scale, level)
    group = replace(group, envelope_deviation=math.hypot(*widths) / samplings[0].stride)
    prefilters = [bank.make_prefilter(scale, level, sampling) for sampling in samplings]
    if stencils := list(filter(None, prefilters)):
        group = group.resample(context.name, "smooth", stencils, grid)
        samplings = tuple(axis.sample_at(axis, context.boundary) for axis in grid)

    result = _extend_path(group, scale, context)
    axis = f"theta{result.order}"
    step = make_convolution(group, wavelet, samplings, axis, tuple(result.path_scales), context)
    result = replace(result, step=step, grid=grid, rotation_axes=(*group.rotation_axes, axis))
    return result.with_labels(
        **angles.make_angle_labels(axis, np.degrees(bank.angles).round(9) % 180)
    )


def make_convolution(
    group: Group,
    wavelet: Wavelet,
    samplings: tuple[Sampling, ...],
    orientation_axis: str,
    path_scales: tuple[int, ...],
    context: Context,
) -> ops.WaveletConvolution:
    bank = wavelet.bank
    context.usage.add_filter((bank, wavelet.dilation), bank.estimate_tap_count(wavelet))
    prologue = tuple(map(Operator.make_identity, PLANE, group.require_grid().extents, strict=True))
    return ops.WaveletConvolution(
        context.name, (group.step,), wavelet, samplings, orientation_axis, path_scales, prologue
    )
