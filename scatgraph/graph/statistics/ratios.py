"""The rule of the `ratios` layer: s21 measures sparsity, and s22 the shape of structures."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from scatgraph.arrays import Floats
from scatgraph.errors import SpecError
from scatgraph.graph.context import Context
from scatgraph.graph.groups import Group, Groups, require_single_grid
from scatgraph.graph.paths import make_named_label
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import ExplicitMatrix
from scatgraph.steps import ops

# Added to each divisor, relative to the mean first-order coefficient, so that 0 / 0 is 0.
_EPSILON = 1e-9


def apply_ratios(groups: Groups, context: Context) -> Groups:
    require_single_grid(groups)
    parents = {(x.modulus_stages, x.branch): x for x in groups if x.order == 1}
    children = [group for group in groups if group.order == 2]
    if not children or any((x.modulus_stages[:1], x.branch) not in parents for x in children):
        raise SpecError("it needs the first and the second order of a scattering")
    floor = ops.Moment(context.name, tuple(x.step for x in parents.values()), "magnitude", _EPSILON)
    return tuple(
        ratio
        for child in children
        for ratio in _generate_ratios(
            parents[child.modulus_stages[:1], child.branch], child, floor, context
        )
    )


def _generate_ratios(
    parent: Group, child: Group, floor: ops.Step, context: Context
) -> Iterator[Group]:
    count = parent.path_axes.get("theta1", 0)
    if child.path_axes != {"theta1": count, "theta2": count} or "angle2" not in child.labels:
        raise SpecError("it needs `kind: translation`, with one number of `orientations`")

    def average(group: Group, weights: Floats) -> Group:
        matrix = sparse.csr_array(weights.reshape(1, -1) / weights.sum())
        operator = Operator(group.path_axes, {}, ExplicitMatrix(matrix), ("angular mean",))
        return group.apply_operators(context.name, operator)

    parallel = np.eye(count)
    perpendicular = np.roll(parallel, count // 2, axis=1)
    for name, numerator, divisor in (
        ("s21", average(child, np.ones((count, count))), average(parent, np.ones(count))),
        ("s22", average(child, parallel), average(child, perpendicular)),
    ):
        step = ops.Pointwise(context.name, (numerator.step, divisor.step, floor), "ratio")
        ratio = replace(numerator, step=step, origin=context.name, modulus_stages=())
        yield ratio.with_labels(
            **make_named_label("statistic", name), **make_named_label("part", "real")
        )
