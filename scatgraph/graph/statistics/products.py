"""The maps of a scattering covariance, and the means of their products, scale by scale.

With W = x * psi and U = |W|, each scale stacks its U on those of the finer scales, convolves the
stack with its own wavelets, and takes inner products among W, the stack and those responses.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from scatgraph.arrays import Integers
from scatgraph.graph.context import Context
from scatgraph.graph.groups import Group
from scatgraph.graph.limits import check_memory
from scatgraph.graph.pooling import pool_globally
from scatgraph.graph.statistics.grids import CovarianceGrids
from scatgraph.graph.wavelets import make_convolution
from scatgraph.sampling.grid import Grid
from scatgraph.sampling.matrices import build_selection
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import ExplicitMatrix, HalfBand
from scatgraph.steps import ops
from scatgraph.steps.types import CHANNEL

# The path axes: the correlated channels, the sources, and the orientations of the last wavelet.
FIELD, SOURCE, ORIENTATION = "field", "modulus", "orientation"


class Products(NamedTuple):
    """Mean products of pairs of planes. `pair_indices[left, right]` is their index along PAIR."""

    step: ops.Step
    pair_indices: Integers


class ScaleProducts(NamedTuple):
    means: ops.Step  # <U>
    powers: Products  # <W W*>, at equal orientations
    correlations: Products  # <W (U - <U>)>, for each source
    covariances: Products  # <(U * psi)(U * psi)*>, for each two sources and each orientation


def generate_scale_products(
    field: Group, grids: CovarianceGrids, context: Context
) -> Iterator[ScaleProducts]:
    """Yield the products of each scale. `field` has the axis FIELD, and a magnitude of about 1."""

    def multiply(left: Group, right: Group, is_needed: NDArray[np.bool], *axes: str) -> Products:
        grid, weighted = left.require_grid(), left.step
        if context.weights:
            weight = context.weights.get_relative_weight(grid, left.envelope_deviation)
            weighted = ops.Pointwise(context.name, (weighted, weight), "multiply", is_detached=True)
        operands, pairs = (weighted, right.step), np.array(is_needed.nonzero())
        means = grids.make_mean_operators(_get_level(grid))
        step = ops.InnerProducts(context.name, operands, (CHANNEL, *axes), pairs, means)
        return Products(step, is_needed.cumsum().reshape(is_needed.shape) - 1)

    angles = np.arange(field.path_count * grids.bank.orientations) % grids.bank.orientations
    sources: Group | None = None
    all_moduli: list[Group] = []
    for scale in grids.bank.scales:
        level = grids.get_modulus_level(scale)
        responses = _convolve(field, scale, level, grids, context)
        moduli = replace(responses, step=ops.Modulus(context.name, (responses.step,)))
        filled = context.weights.fill_moduli(moduli, context.name) if context.weights else moduli
        finer = [_downsample(sources, level, grids, context)] if sources else []
        sources = stack_paths([*finer, filled], context)
        filtered = _convolve(sources, scale, grids.get_product_level(scale), grids, context)
        all_moduli.append(moduli)
        filtered = _restore_amplitudes(filtered, all_moduli, grids, context)
        if filtered.require_grid().is_fixed:
            check_memory(repr(context.name), filtered.element_count, context.spec.dtype)
        all_pairs = np.ones((sources.path_count,) * 2, bool)
        yield ScaleProducts(
            pool_globally(moduli, "mean", context).step,
            multiply(responses, responses, np.triu(angles[:, None] == angles)),
            multiply(_subtract_mean(responses, grids, context), sources, all_pairs[: len(angles)]),
            multiply(filtered, filtered, np.triu(all_pairs), ORIENTATION),
        )


def _restore_amplitudes(
    responses: Group, all_moduli: list[Group], grids: CovarianceGrids, context: Context
) -> Group:
    """Correct the `responses` to each scale's moduli for the energy that filling holes removed."""
    if not context.weights:
        return responses
    grid, gains = responses.require_grid(), []
    for scale, moduli in enumerate(all_moduli):
        deviations = (
            grids.bank.compute_envelope_deviation(each, _get_level(grid))
            for each in (scale, len(all_moduli) - 1)
        )
        gain = context.weights.get_amplitude_gain(moduli, grid, math.hypot(*deviations))
        axes = {CHANNEL: moduli.channel_count, SOURCE: moduli.path_count}
        repeat = Operator(
            {}, axes, ExplicitMatrix(build_selection(np.zeros(math.prod(axes.values()), int), 1))
        )
        gains.append(Group(gain, grid, context.name).apply_operators(context.name, repeat))
    operands = responses.step, stack_paths(gains, context).step
    step = ops.Pointwise(context.name, operands, "multiply", is_detached=True)
    return replace(responses, step=step)


def _subtract_mean(responses: Group, grids: CovarianceGrids, context: Context) -> Group:
    """Return W - <W>, whose product with U has the mean of W (U - <U>)."""
    if context.boundary == "periodic" and grids.bank.has_zero_sum and not context.weights:
        return responses
    operands = responses.step, pool_globally(responses, "mean", context).step
    return replace(responses, step=ops.Pointwise(context.name, operands, "subtract"))


def _get_level(grid: Grid) -> int:
    return grid.rows.stride.bit_length() - 1


def _convolve(
    group: Group, scale: int, level: int, grids: CovarianceGrids, context: Context
) -> Group:
    source, grid = group.require_grid(), grids.get_grid(level)
    pairs = zip(source, grid, strict=True)
    samplings = tuple(axis.sample_at(target, context.boundary) for axis, target in pairs)
    source_level = _get_level(source)
    wavelet = grids.bank.make_wavelet(scale, source_level, samplings[0].stride)
    step = make_convolution(group, wavelet, samplings, ORIENTATION, (scale,), context)
    deviations = (
        group.envelope_deviation,
        grids.bank.compute_envelope_deviation(scale, source_level),
    )
    return replace(
        group,
        step=replace(step, is_normalized=True),
        grid=grid,
        envelope_deviation=math.hypot(*deviations) / samplings[0].stride,
    )


def _downsample(group: Group, level: int, grids: CovarianceGrids, context: Context) -> Group:
    """Return `group` at `level`, without the frequencies that the next wavelets do not pass."""
    while _get_level(source := group.require_grid()) < level:
        grid = grids.get_grid(_get_level(source) + 1)
        pairs = zip(source, grid, strict=True)
        stencils = [HalfBand(axis.sample_at(target, context.boundary)) for axis, target in pairs]
        group = group.resample(context.name, "half band", stencils, grid)
    return group


def stack_paths(groups: list[Group], context: Context) -> Group:
    """Return the paths of `groups` along the axis SOURCE, with the envelope of the last."""
    count, channel_count = sum(group.path_count for group in groups), groups[0].channel_count
    operands, path_axes = [x.step for x in groups], [tuple(x.path_axes) for x in groups]
    step = ops.ConcatPaths(context.name, tuple(operands), tuple(path_axes), np.arange(count))
    return split_channels(replace(groups[-1], step=step), channel_count, SOURCE, context)


def split_channels(group: Group, channel_count: int, axis: str, context: Context) -> Group:
    """Return `group` with `channel_count` channels, and the rest of its channels along `axis`."""
    count = group.channel_count
    output_axes = {CHANNEL: channel_count, axis: count // channel_count}
    operator = Operator(
        {CHANNEL: count}, output_axes, ExplicitMatrix(sparse.eye_array(count, format="csr"))
    )
    return group.apply_operators(context.name, operator)
