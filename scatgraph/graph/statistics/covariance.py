"""The rule of the `covariance` layer: it selects, normalises and labels the mean products."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scatgraph.arrays import Integers
from scatgraph.errors import SpecError
from scatgraph.graph.bank_config import resolve_bank_config
from scatgraph.graph.context import Context
from scatgraph.graph.groups import Group, Groups
from scatgraph.graph.limits import check_path_count
from scatgraph.graph.paths import ENTRY, merge_paths
from scatgraph.graph.statistics.entries import Entries, EntryLayout
from scatgraph.graph.statistics.grids import CovarianceGrids
from scatgraph.graph.statistics.products import (
    FIELD,
    Products,
    ScaleProducts,
    generate_scale_products,
    split_channels,
    stack_paths,
)
from scatgraph.sampling.grid import Axis, Grid
from scatgraph.sampling.matrices import build_selection
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import ExplicitMatrix, Mean
from scatgraph.spec import Covariance
from scatgraph.steps import ops
from scatgraph.steps.passes.normalization import normalize_channels
from scatgraph.steps.types import CHANNEL, COMPLEX, PAIR

_TERM = "term"
# Added to each divisor's factor, for a field of magnitude 1, so that a constant field gives zeros.
_MIN_AMPLITUDE = 1e-15


def apply_covariance(layer: Covariance, groups: Groups, context: Context) -> Groups:
    if context.is_kymatio:
        raise SpecError("`convention: kymatio` has no covariances; remove it")
    source = groups[0] if len(groups) == 1 and not groups[0].path_axes else None
    source = source or merge_paths(context.name, groups)
    grid = Grid(*(Axis(extent) for extent in source.require_grid().extents))
    if context.weights and grid != context.weights.grid:
        raise SpecError("with `input.weight`, it must read maps of the image's size")
    image = Group(source.step, grid, context.name)
    config = resolve_bank_config(layer.get_bank_fields(), image, context)
    bank = config.bank
    field_count = image.channel_count if layer.cross_channel else 1
    layout = EntryLayout(bank, field_count, layer.isotropic, layer.normalize == "p11")
    check_path_count(layout.estimate_entry_count(), len(bank.scales))

    values, magnitudes = normalize_channels(
        image.step, bank.has_zero_sum and context.boundary != "zero"
    )
    fields, units = (
        split_channels(each, image.channel_count // field_count, FIELD, context)
        for each in (replace(image, step=values), Group(magnitudes, None, context.name))
    )
    grids = CovarianceGrids(grid, bank, context.spec)
    scales = list(generate_scale_products(fields, grids, context))
    coefficients = _Coefficients(layer, layout, scales, units.step, context)
    return tuple(replace(group, bank_config=config) for group in coefficients.generate_groups())


@dataclass
class _Coefficients:
    """Each method that returns a step gives it the axes ENTRY and `_TERM` of its indices."""

    layer: Covariance
    layout: EntryLayout
    scales: Sequence[ScaleProducts]
    units: ops.Step  # what each field was divided by
    context: Context

    def generate_groups(self) -> Iterator[Group]:
        name = self.context.name
        for scale in range(len(self.scales)):
            for entries in filter(len, self.layout.list_entries(scale)):
                terms = self._compute_terms(entries, scale)
                count = terms.type.axes[_TERM]
                step = ops.Linear(name, (terms,), (Operator({_TERM: count}, {}, Mean(count)),))
                order = 2 if "j2" in entries.indices else 1
                yield Group(step, None, name, self.layout.make_labels(entries), order)

    def _compute_terms(self, entries: Entries, scale: int) -> ops.Step:
        """The unconjugated factor comes from `channel`, and the conjugated one from `channel2`."""
        products, locate = self.scales[scale], self.layout.locate_source
        channel, j1, theta1, part = (entries[x] for x in ("channel", "j1", "theta1", "part"))
        channel2 = entries.indices.get("channel2", channel)
        match entries.statistic:
            case "S1":
                means = self._gather(products.means, field=channel, orientation=theta1)
                return self._restore_units(means, channel)
            case "P00" | "Corr00":
                left, right = (locate(0, each, theta1) for each in (channel, channel2))
                terms = self._gather_products(products.powers, left, right, part)
                if entries.statistic == "P00":
                    return self._restore_units(terms, channel, channel)
                sources = (locate(scale, each, theta1) for each in (channel, channel2))
                return self._divide(terms, *map(self._gather_p00_roots, sources))
            case "C01":
                angle, second = entries["theta2"], locate(j1, channel2, theta1)
                plane = locate(0, channel, angle)
                terms = self._gather_products(products.correlations, plane, second, part=part)
                first_divisor = self._gather_p00_roots(locate(scale, channel, angle))
            case _:
                angle, first = entries["theta3"], locate(j1, channel, theta1)
                second = locate(entries["j2"], channel2, entries["theta2"])
                # Only isotropic terms have first > second, and their real parts are symmetric.
                pair = np.minimum(first, second), np.maximum(first, second)
                terms = self._gather_products(
                    products.covariances, *pair, part=part, orientation=angle
                )
                first_divisor = self._gather_divisors(products, first, angle)
        if self.layer.normalize == "none":
            return self._restore_units(terms, channel, channel2)
        return self._divide(terms, first_divisor, self._gather_divisors(products, second, angle))

    def _gather_divisors(
        self, products: ScaleProducts, sources: Integers, angles: Integers
    ) -> ops.Step:
        if self.layer.normalize != "p11":
            return self._gather_p00_roots(sources)
        p11 = self._gather_products(
            products.covariances, sources, sources, part=0, orientation=angles
        )
        return ops.Pointwise(self.context.name, (p11,), "signed root")

    def _gather_p00_roots(self, sources: Integers) -> ops.Step:
        return self._gather(self._p00_roots, modulus=sources)

    @cached_property
    def _p00_roots(self) -> ops.Step:
        name, planes = self.context.name, np.arange(self.layout.sources_per_scale)[:, None]
        powers = (self._gather_products(x.powers, planes, planes, part=0) for x in self.scales)
        stacked = stack_paths([Group(step, None, name) for step in powers], self.context)
        return ops.Pointwise(name, (stacked.step,), "signed root")

    def _gather_products(
        self,
        products: Products,
        left: Integers,
        right: Integers,
        part: Integers | int,
        **indices: Integers,
    ) -> ops.Step:
        pairs = products.pair_indices[left, right]
        return self._gather(products.step, **{PAIR: pairs, COMPLEX: part}, **indices)

    def _gather(self, step: ops.Step, **indices: Integers | int) -> ops.Step:
        sizes = {axis: size for axis, size in step.type.sizes.items() if axis != CHANNEL}
        flat = np.ravel_multi_index([indices[axis] for axis in sizes], list(sizes.values()))
        stencil = ExplicitMatrix(build_selection(flat, math.prod(sizes.values())))
        operator = Operator(sizes, dict(zip((ENTRY, _TERM), flat.shape, strict=True)), stencil)
        return ops.Linear(self.context.name, (step,), (operator,))

    def _restore_units(self, terms: ops.Step, *channels: Integers) -> ops.Step:
        for each in channels:
            operands = terms, self._gather(self.units, field=each)
            terms = ops.Pointwise(self.context.name, operands, "multiply", is_detached=True)
        return terms

    def _divide(self, terms: ops.Step, *divisors: ops.Step) -> ops.Step:
        for divisor in divisors:
            terms = ops.Pointwise(self.context.name, (terms, divisor), "ratio", (_MIN_AMPLITUDE,))
        return terms
