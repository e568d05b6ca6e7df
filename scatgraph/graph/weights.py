"""The input `weight`: the steps that fill its holes, and the weight of each average.

A hole is a pixel of zero weight. Only holes affect the wavelet responses, so an average under
positive weights is the plain weighted mean. No step here has a gradient with respect to the weight.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from scatgraph.errors import SpecError
from scatgraph.graph.groups import Group
from scatgraph.sampling.grid import PLANE, Boundary, Grid
from scatgraph.sampling.length import Length, divide_up
from scatgraph.sampling.operator import Operator, make_plane_operators
from scatgraph.sampling.stencils import (
    CellMean,
    Gaussian,
    Interpolation,
    Mean,
    OffsetCellMean,
    Stencil,
    make_identity,
)
from scatgraph.spec import DomainSizePool, Resize
from scatgraph.spec.layers import BaseLayer
from scatgraph.spec.shorthand import INPUT
from scatgraph.steps import ops
from scatgraph.steps.types import CHANNEL

# Added to the weight, relative to its mean. A window inside a hole then averages the filled map.
_WEIGHT_FLOOR = 1e-12
# The constants below minimise the bias and the variance that benchmarks/masks.py measures.
# With this fraction of a wavelet's envelope in holes, a position has a quarter of its weight...
_AVERAGE_HOLE_FRACTION = 0.08
# ... and with this fraction, a modulus keeps a quarter of its value when it is filled.
_FILL_HOLE_FRACTION = 0.3
# In the filling pyramid, the weight of the coarser level, relative to that of a cell without holes.
_COARSE_LEVEL_WEIGHT = 0.1
# The stride, in pixels, of the coarsest level below the global mean.
_MAX_FILL_STRIDE = 128
# The relative amplitude that a response loses for each unit of energy that filling moduli replaces.
# It falls to 0 over this many octaves, since interpolation preserves the coarser scales.
_AMPLITUDE_LOSS, _LOSS_OCTAVES = 0.52, 3.3


@dataclass(frozen=True, eq=False)
class PixelWeights:
    """The maps `weight` and `holes`, on `grid`. Neither has a channel axis.

    Each `deviation` below is that of a wavelet's envelope, in samples of the `grid` beside it; see
    `Group.envelope_deviation`. Equal arguments give the same step.
    """

    weight: ops.Step  # positive, with a mean of about 1
    holes: ops.Step  # the fraction of each sample that has zero weight
    grid: Grid
    boundary: Boundary
    _steps: dict[tuple[object, ...], ops.Step] = field(default_factory=dict, init=False)

    @staticmethod
    def from_input(weight: ops.Step, grid: Grid, boundary: Boundary) -> PixelWeights:
        """Return the maps of the graph's input `weight`. Only its positive values count."""
        weight = _apply("select", weight, weight)
        mean = ops.Moment(INPUT, (weight,), "magnitude", is_detached=True)
        planes = ops.Linear(INPUT, (weight,), (Operator({CHANNEL: 1}, {}, make_identity(1)),))
        is_valid = _apply("select", _apply("add", _apply("multiply", planes, 0.0), 1.0), planes)
        normalized = _apply("add", _apply("divide", planes, mean), _WEIGHT_FLOOR)
        return PixelWeights(normalized, _subtract_from_one(is_valid), grid, boundary)

    def get_effective_weight(self, grid: Grid, deviation: float) -> ops.Step:
        """Return the positive weight of each position of `grid` in an average of responses."""
        weight = self.resample_map(self.weight, grid)
        return self._attenuate_near_holes(weight, grid, deviation, _AVERAGE_HOLE_FRACTION)

    def get_relative_weight(self, grid: Grid, deviation: float) -> ops.Step:
        """Return the effective weight, divided by its mean."""
        weight = self.get_effective_weight(grid, deviation)
        return self._apply("divide", weight, self._filter(weight, make_global_mean(grid)))

    def average(self, group: Group, operators: Sequence[Operator], layer: str) -> Group:
        """Return the weighted form of the average `operators`. The caller sets its grid."""
        weight = self.get_effective_weight(group.require_grid(), group.envelope_deviation)
        products = _apply("multiply", group.step, weight, layer=layer)
        # Inside a hole, a window's far tails may hold most of its weight.
        sums = ops.Linear(layer, (products,), tuple(operators), is_exact=True)
        totals = self._filter(weight, operators, is_exact=True)
        if self.boundary == "zero":  # the zeros outside the image count, as they do without weights
            coverage = self._filter(self._make_ones(weight), operators, is_exact=True)
            totals = self._apply("divide", totals, coverage)
        return replace(group, step=_apply("divide", sums, totals, layer=layer))

    def fill_image(self, image: Group) -> Group:
        """Return `image` with each hole interpolated from the other pixels."""
        is_valid = _subtract_from_one(self.holes)
        values = _apply("select", image.step, is_valid)
        # Interpolating the differences from the mean keeps a constant image exactly constant.
        valid_fraction = self._filter(is_valid, make_global_mean(self.grid))
        mean = _apply(
            "divide",
            ops.Moment(INPUT, (values,), "mean", per_channel=True, is_detached=True),
            _apply("add", valid_fraction, _WEIGHT_FLOOR),
        )
        differences = _apply("select", _apply("subtract", values, mean), is_valid)
        fill = _apply("add", self._interpolate(differences, is_valid, self.grid, 2, INPUT), mean)
        return replace(image, step=_add_maps(values, _apply("multiply", fill, self.holes), INPUT))

    def fill_moduli(self, group: Group, layer: str) -> Group:
        """Return `group` with its moduli in and near holes interpolated from the others.

        A filled hole has no detail, so a further wavelet would respond to the dip in the moduli.
        """
        if not group.envelope_deviation:
            return group
        grid, validity = group.require_grid(), self._get_fill_validity(group)
        values = _apply("multiply", group.step, validity, layer=layer)
        first_factor = 2 ** max(1, int(math.log2(2.5 * group.envelope_deviation)))
        fill = self._interpolate(values, validity, grid, first_factor, layer)
        fill = _apply("multiply", fill, _subtract_from_one(validity), layer=layer)
        return replace(group, step=_add_maps(values, fill, layer))

    def restore_amplitude(self, responses: Group, source: Group, layer: str) -> Group:
        """Return `responses` to `fill_moduli(source)`, corrected for the energy it replaced."""
        if not source.envelope_deviation:
            return responses
        gain = self.get_amplitude_gain(
            source, responses.require_grid(), responses.envelope_deviation
        )
        return replace(responses, step=_apply("multiply", responses.step, gain, layer=layer))

    def get_amplitude_gain(self, source: Group, grid: Grid, deviation: float) -> ops.Step:
        """Return the factor on responses to `fill_moduli(source)`, which lie on `grid`."""
        validity = self._get_fill_validity(source)
        loss = self._apply("multiply", self._apply("multiply", validity, validity), -1.0)
        pairs = zip(source.require_grid(), grid, strict=True)
        samplings = (axis.sample_at(target, self.boundary) for axis, target in pairs)
        windows = [Gaussian(sampling, deviation * sampling.stride) for sampling in samplings]
        loss = self._filter(self._apply("add", loss, 1.0), make_plane_operators(windows, "blur"))
        octaves = math.log2(windows[0].deviation / source.envelope_deviation)
        slope = _AMPLITUDE_LOSS * max(0, 1 - octaves / _LOSS_OCTAVES)
        return self._apply("add", self._apply("multiply", loss, slope), 1.0)

    def resample_map(self, values: ops.Step, grid: Grid) -> ops.Step:
        """Return the mean of `weight` or `holes` over the cell of each sample of `grid`."""
        if grid == self.grid:
            return values
        stencils: list[Stencil] = []
        for source, target in zip(self.grid, grid, strict=True):
            sampling = source.sample_at(target, "zero")
            if target == source.downsample(sampling.stride):
                stencils.append(CellMean(sampling, sampling.stride, is_centered=True))
            else:
                stencils.append(OffsetCellMean(sampling))
        return self._filter(values, make_plane_operators(stencils, "pool"))

    def _get_fill_validity(self, group: Group) -> ops.Step:
        grid = group.require_grid()
        ones = self._make_ones(self.resample_map(self.holes, grid))
        return self._attenuate_near_holes(ones, grid, group.envelope_deviation, _FILL_HOLE_FRACTION)

    def _make_ones(self, like: ops.Step) -> ops.Step:
        return self._apply("add", self._apply("multiply", like, 0.0), 1.0)

    def _attenuate_near_holes(
        self, values: ops.Step, grid: Grid, deviation: float, hole_fraction: float
    ) -> ops.Step:
        """Return `values / (1 + (h / hole_fraction)^2)^2`, where holes have h of the envelope."""
        if not deviation:
            return values
        windows = [Gaussian(axis.sample_at(axis, self.boundary), deviation) for axis in grid]
        holes = self._filter(
            self.resample_map(self.holes, grid), make_plane_operators(windows, "blur")
        )
        ratio = self._apply("multiply", holes, 1 / hole_fraction)
        root = self._apply("add", self._apply("multiply", ratio, ratio), 1.0)
        return self._apply("divide", values, self._apply("multiply", root, root))

    def _interpolate(
        self, products: ops.Step, validity: ops.Step, grid: Grid, factor: int, layer: str
    ) -> ops.Step:
        """Return a smooth estimate of a map, from its `products` with `validity`, by push-pull.

        Each level is a normalised convolution that falls back on the next. The first is `factor`
        times as coarse as `grid`, and the last is one sample, whatever the image size.
        """
        levels: list[tuple[Length, ...]] = [grid.extents]
        while factor * max(axis.stride for axis in grid) <= _MAX_FILL_STRIDE:
            levels.append(tuple(divide_up(extent, factor) for extent in grid.extents))
            factor *= 2
        levels = list(dict.fromkeys([*levels, (1, 1)]))

        def resize(source: int, target: int) -> tuple[Operator, ...]:
            stencils = list(map(Interpolation, levels[source], levels[target], strict=True))
            return make_plane_operators(stencils, "fill")

        def estimate_from(level: int, sums: ops.Step, counts: ops.Step) -> ops.Step:
            """Return `_COARSE_LEVEL_WEIGHT` times the estimate of `level`, on the one before."""
            sums = ops.Linear(layer, (sums,), resize(level - 1, level))
            counts = self._filter(counts, resize(level - 1, level))
            is_last = level == len(levels) - 1
            if not is_last:
                sums = _add_maps(sums, estimate_from(level + 1, sums, counts), layer)
            divisor = self._apply("multiply", counts, 1 / _COARSE_LEVEL_WEIGHT)
            divisor = self._apply("add", divisor, _WEIGHT_FLOOR**2 if is_last else 1.0)
            estimate = _apply("divide", sums, divisor, layer=layer)
            if level == 1:
                estimate = _apply("multiply", estimate, 1 / _COARSE_LEVEL_WEIGHT, layer=layer)
            return ops.Linear(layer, (estimate,), resize(level, level - 1))

        return estimate_from(1, products, validity) if len(levels) > 1 else products

    def _apply(
        self, function: ops.PointwiseFunction, values: ops.Step, other: ops.Step | float
    ) -> ops.Step:
        return self._steps.setdefault((function, values, other), _apply(function, values, other))

    def _filter(
        self, values: ops.Step, operators: Sequence[Operator], is_exact: bool = False
    ) -> ops.Step:
        step = ops.Linear(INPUT, (values,), tuple(operators), is_exact)
        return self._steps.setdefault((values, is_exact, *(x.stencil for x in operators)), step)


def check_keeps_weight_grid(layer: BaseLayer, has_consumers: bool) -> None:
    """Raise a `SpecError` if `layer` could give an average maps that the weight does not match."""
    if isinstance(layer, DomainSizePool):
        raise SpecError("`domain_size_pool` does not support `input.weight: true`")
    if isinstance(layer, Resize) and has_consumers:
        raise SpecError(
            "under `input.weight: true`, no layer can follow `resize`; to resize the image and"
            " its weight, set `input.shape` and `input.fit`"
        )


def make_global_mean(grid: Grid, description: str = "global mean") -> list[Operator]:
    pairs = zip(PLANE, grid.extents, strict=True)
    return [Operator({name: extent}, {}, Mean(extent), (description,)) for name, extent in pairs]


def _apply(
    function: ops.PointwiseFunction, values: ops.Step, other: ops.Step | float, layer: str = INPUT
) -> ops.Step:
    """Return `function(values, other)`, with no gradient with respect to `other`."""
    if isinstance(other, ops.Step):
        return ops.Pointwise(layer, (values, other), function, is_detached=True)
    return ops.Pointwise(layer, (values,), function, (other,), is_detached=True)


def _add_maps(first: ops.Step, second: ops.Step, layer: str) -> ops.Step:
    return ops.Pointwise(layer, (first, second), "add")


def _subtract_from_one(values: ops.Step) -> ops.Step:
    return _apply("add", _apply("multiply", values, -1.0), 1.0)
