"""The IR builder: tensors with named axes, so that lowering needs no axis indices.

Each method emits the reshapes and transposes that it needs. Where several layouts are possible, it
builds them all and selects the one with the lowest estimated cost.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import EllipsisType

import numpy as np

from scatgraph.arrays import Array, Integers
from scatgraph.backends.tensor.ir import ops
from scatgraph.backends.tensor.ir.cost import CostModel
from scatgraph.backends.tensor.ir.program import (
    Node,
    make_constant_node,
    make_node,
    sort_post_order,
)
from scatgraph.backends.tensor.ir.shapes import Length, compute_volume, require_fixed_length
from scatgraph.backends.tensor.ir.values import ConstantValue, DeferredValue, StoredValue
from scatgraph.errors import CompilerError

BATCH = "batch"
type Axes = Sequence[str]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A view of `node`'s elements, in row-major order, with the named axes of `sizes`."""

    node: Node
    sizes: Mapping[str, Length]
    cost_model: CostModel

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(self.sizes)

    @property
    def fixed_sizes(self) -> dict[str, int]:
        return {axis: require_fixed_length(length) for axis, length in self.sizes.items()}

    def get_size(self, *axes: str) -> int:
        return require_fixed_length(compute_volume(self.sizes[axis] for axis in axes))

    def get_other_axes(self, *axes: str) -> tuple[str, ...]:
        return tuple(axis for axis in self.sizes if axis not in axes)

    def make_constant(self, value: Array | ConstantValue, **sizes: int) -> Tensor:
        source = StoredValue(value) if isinstance(value, np.ndarray) else value
        return Tensor(
            make_node(ops.Constant(source, tuple(sizes.values()))), sizes, self.cost_model
        )

    def reshape_node(self, *groups: Axes) -> Node:
        """Return the node with one dimension for each group of axes. Absent axes have length 1."""
        shape = tuple(compute_volume(self.sizes.get(axis, 1) for axis in group) for group in groups)
        return self.node if shape == self.node.shape else make_node(ops.Reshape(shape), self.node)

    def select_cheapest(self, candidates: Iterable[Tensor]) -> Tensor:
        """Return the lowest-cost tensor among `candidates`, which were computed from this one."""
        tensors = list(candidates)
        if len(tensors) == 1:
            return tensors[0]
        return min(
            tensors,
            key=lambda tensor: self.cost_model.estimate_cost(
                sort_post_order([tensor.node], {self.node})
            ),
        )

    def _select_cheapest_cached(
        self, operation_key: Hashable, *builders: Callable[[], Tensor]
    ) -> Tensor:
        """Build the cheapest candidate, caching the choice by `operation_key` and axis sizes."""
        key = *self.sizes.items(), self.node.is_constant, operation_key
        if (cached_index := self.cost_model.layout_choices.get(key)) is not None:
            return builders[cached_index]()
        candidates = [build() for build in builders]
        best = self.select_cheapest(candidates)
        self.cost_model.layout_choices[key] = candidates.index(best)
        return best

    # Views, which move no data.

    def split(self, axis: str, **parts: int) -> Tensor:
        if compute_volume(parts.values()) != self.sizes[axis]:
            raise CompilerError(f"{axis} of length {self.sizes[axis]} does not split as {parts}")
        return self._replace_axes(self.node, [axis], parts)

    def rename(self, **names: str) -> Tensor:
        return replace(
            self, sizes={names.get(axis, axis): length for axis, length in self.sizes.items()}
        )

    # Data movement.

    def arrange(self, *order: str | EllipsisType) -> Tensor:
        """Reorder the axes; `...` stands for those that `order` does not name."""
        rest = self.get_other_axes(*(axis for axis in order if isinstance(axis, str)))
        axes = [a for item in order for a in ([item] if isinstance(item, str) else rest)]
        if self.cost_model.batch_size == 1 and BATCH in rest:
            # With a batch size of 1, moving the batch axis gains nothing.
            axes = [BATCH, *(axis for axis in axes if axis != BATCH)]
        if tuple(axes) == self.axes:
            return self
        runs = self._find_contiguous_runs(axes)
        if len(runs) <= 2 or runs[-1][-1] == self._find_contiguous_runs(self.axes)[0][-1]:
            return self._transpose(axes)
        # Moving the last axis is fast only as a swap of two axis groups, so try that too.
        swapped = [*self.get_other_axes(*runs[-1]), *runs[-1]]
        return self._select_cheapest_cached(
            tuple(axes),
            lambda: self._transpose(axes),
            lambda: self._transpose(swapped)._transpose(axes),
        )

    def make_adjacent(self, axes: Axes) -> Tensor:
        """Make `axes` adjacent and in order, at the position of the outermost one."""
        start = min(map(self.axes.index, axes))
        return self.arrange(*self.axes[:start], *axes, ...)

    def merge(self, axes: Axes, name: str) -> Tensor:
        if not axes:
            return replace(self, sizes={**self.sizes, name: 1})
        grouped = self.make_adjacent(axes)
        return grouped._replace_axes(grouped.node, axes, {name: self.get_size(*axes)})

    def take(self, axis: str, indices: Integers | DeferredValue | Tensor, **parts: int) -> Tensor:
        """Gather `indices` along `axis`, which is replaced by the axes `parts`."""
        count = require_fixed_length(compute_volume(parts.values()))
        if isinstance(indices, Tensor):
            index_node = indices.reshape_node(indices.axes)
        elif isinstance(indices, DeferredValue):
            index_node = make_node(ops.Constant(indices, (count,)))
        elif (np.diff(indices.ravel()) == 1).all():
            return self.slice(axis, int(indices.flat[0]), count).split(axis, **parts)
        else:
            index_node = make_constant_node(indices.ravel())

        def gather_from(source: Tensor) -> Tensor:
            data = source.reshape_node(*source._partition_axes([axis]))
            return source._replace_axes(make_node(ops.Gather(1), data, index_node), [axis], parts)

        return self._select_cheapest_cached(
            (axis, count), lambda: gather_from(self), lambda: gather_from(self.arrange(axis, ...))
        )

    def slice(self, axis: str, start: int, count: int) -> Tensor:
        if count == self.sizes[axis]:
            return self
        data = self.reshape_node(*self._partition_axes([axis]))
        return self._replace_axes(
            make_node(ops.Slice(1, start, start + count), data), [axis], {axis: count}
        )

    def concat(self, *rest: Tensor, axis: str) -> Tensor:
        if not rest:
            return self
        operands = [self, *(tensor.arrange(*self.axes) for tensor in rest)]
        result = make_node(
            ops.Concat(1),
            *(operand.reshape_node(*operand._partition_axes([axis])) for operand in operands),
        )
        return self._replace_axes(result, [axis], {axis: require_fixed_length(result.shape[1])})

    # Arithmetic.

    def contract(self, weights: Tensor, *summed_axes: str) -> Tensor:
        """Multiply by constant `weights` and sum over `summed_axes`.

        Other shared axes are batch axes of the product. Axes that only `weights` has replace
        `summed_axes`.
        """
        summed = [axis for axis in self.axes if axis in summed_axes]
        shared_axes = [axis for axis in self.get_other_axes(*summed_axes) if axis in weights.sizes]
        start = self.axes.index(summed[0])
        orders: list[tuple[str | EllipsisType, ...]] = [
            (*shared_axes, *summed, ...),
            (*shared_axes, ..., *summed),
        ]
        if set(shared_axes) <= set(self.axes[:start]):
            orders.insert(0, (*self.axes[:start], *summed, ...))

        def build_product(order: tuple[str | EllipsisType, ...]) -> Tensor:
            return self.arrange(*order)._multiply(weights, summed)

        operation_key = summed_axes, *weights.sizes.items()
        return self._select_cheapest_cached(
            operation_key, *(partial(build_product, order) for order in orders)
        )

    def contract_in_place(self, weights: Tensor, *summed_axes: str) -> Tensor:
        """Contract without transposing. Shared batch axes must precede `summed_axes`."""
        return self._multiply(weights, summed_axes)

    def sum(self, axis: str, weight: float = 1.0) -> Tensor:
        length = self.get_size(axis)
        return self.contract(self.make_constant(np.full(length, weight), **{axis: length}), axis)

    def max(self, axis: str) -> Tensor:
        return self._replace_axes(
            make_node(ops.Max(1), self.reshape_node(*self._partition_axes([axis]))), [axis], {}
        )

    def correlate(
        self, weights: Tensor, spatial_axes: Axes, strides: tuple[int, int], summed: Axes = ()
    ) -> Tensor:
        """Correlate with `weights` along two `spatial_axes`, and sum over the axes `summed`."""
        image, weights = (tensor.arrange(..., *summed, *spatial_axes) for tensor in (self, weights))
        signals, filters = (
            tensor.get_other_axes(*summed, *spatial_axes) for tensor in (image, weights)
        )
        inner = [summed, *([axis] for axis in spatial_axes)]
        operands = image.reshape_node(signals, *inner), weights.reshape_node(filters, *inner)
        result = make_node(ops.Conv(strides), *operands)
        new_axes = {axis: weights.sizes[axis] for axis in filters}
        new_axes |= dict(zip(spatial_axes, result.shape[2:], strict=True))
        return image._replace_axes(result, [*summed, *spatial_axes], new_axes)

    def apply(self, function: ops.UnaryFunction) -> Tensor:
        return replace(self, node=make_node(ops.Unary(function), self.node))

    def combine(
        self,
        function: ops.BinaryFunction,
        other: Tensor | float,
    ) -> Tensor:
        """Apply `function` elementwise. Axes that only `other` has come first in the result."""
        if not isinstance(other, Tensor):
            other = self.make_constant(np.array([other], float), one=1)
        added = {
            axis: length
            for axis, length in other.sizes.items()
            if axis not in self.sizes and length != 1
        }
        leading_axes = (
            [BATCH] if self.axes[:1] == (BATCH,) and self.cost_model.batch_size == 1 else []
        )
        sizes = {axis: self.sizes[axis] for axis in leading_axes} | added | dict(self.sizes)
        other = other.arrange(*(axis for axis in sizes if axis in other.sizes), ...)
        groups = _group_broadcast_axes(list(sizes), self, other)
        result = make_node(
            ops.Binary(function), self.reshape_node(*groups), other.reshape_node(*groups)
        )
        return Tensor(result, sizes, self.cost_model)

    def __add__(self, other: Tensor | float) -> Tensor:
        return self.combine("add", other)

    def __sub__(self, other: Tensor | float) -> Tensor:
        return self.combine("subtract", other)

    def __mul__(self, other: Tensor | float) -> Tensor:
        return self.combine("multiply", other)

    def __truediv__(self, other: Tensor | float) -> Tensor:
        return self.combine("divide", other)

    def _replace_axes(self, result: Node, old_axes: Axes, new_axes: Mapping[str, Length]) -> Tensor:
        """Return `result` as a tensor whose `new_axes` replace the adjacent `old_axes`."""
        before, _, after = self._partition_axes(old_axes)
        sizes = (
            {a: self.sizes[a] for a in before} | dict(new_axes) | {a: self.sizes[a] for a in after}
        )
        return Tensor(result, sizes, self.cost_model)

    def _partition_axes(self, adjacent_axes: Axes) -> tuple[Axes, Axes, Axes]:
        start = self.axes.index(adjacent_axes[0])
        return self.axes[:start], adjacent_axes, self.axes[start + len(adjacent_axes) :]

    def _find_contiguous_runs(self, order: Axes) -> list[list[str]]:
        """Split `order` into runs of axes that are already contiguous, omitting unit axes."""
        positions = {
            axis: i for i, axis in enumerate(a for a, length in self.sizes.items() if length != 1)
        }
        indexed_axes = enumerate(axis for axis in order if axis in positions)
        runs = itertools.groupby(indexed_axes, lambda item: positions[item[1]] - item[0])
        return [[axis for _, axis in run] for _, run in runs]

    def _transpose(self, order: Axes) -> Tensor:
        runs, result = self._find_contiguous_runs(order), self.node
        if len(runs) > 1:
            source_runs = sorted(runs, key=lambda run: self.axes.index(run[0]))
            result = make_node(
                ops.Transpose(tuple(map(source_runs.index, runs))), self.reshape_node(*source_runs)
            )
        return Tensor(result, {axis: self.sizes[axis] for axis in order}, self.cost_model)

    def _multiply(self, weights: Tensor, summed: Axes) -> Tensor:
        """Emit the product. The `summed` axes must be adjacent and follow the shared axes."""
        before, _, after = self._partition_axes(summed)
        shared_axes = [axis for axis in before if axis in weights.sizes]
        new_axes = weights.get_other_axes(*shared_axes, *summed)
        if compute_volume(self.sizes[axis] for axis in after) == 1:
            leading_axes = before[: before.index(shared_axes[-1]) + 1] if shared_axes else ()
            groups = _group_broadcast_axes(leading_axes, self, weights) if shared_axes else []
            left = self.reshape_node(*groups, before[len(leading_axes) :], summed)
            right = weights.arrange(*shared_axes, *summed, *new_axes).reshape_node(
                *groups, summed, new_axes
            )
        else:
            groups = _group_broadcast_axes(before, self, weights) if before else []
            left = weights.arrange(*shared_axes, *new_axes, *summed).reshape_node(
                *groups, new_axes, summed
            )
            right = self.reshape_node(*groups, summed, after)
        result = self._replace_axes(
            make_node(ops.MatMul(), left, right),
            summed,
            {axis: weights.sizes[axis] for axis in new_axes},
        )
        # A matched axis of length 1 has been broadcast.
        return replace(result, sizes={**result.sizes, **{a: weights.sizes[a] for a in shared_axes}})


def _group_broadcast_axes(axes: Axes, *operands: Tensor) -> list[Axes]:
    """Split `axes` into the fewest groups of which each operand has all axes or none."""

    def get_presence_mask(axis: str) -> tuple[bool, ...]:
        return tuple(operand.sizes.get(axis, 1) != 1 for operand in operands)

    present = (axis for axis in axes if any(get_presence_mask(axis)))
    return [list(group) for _, group in itertools.groupby(present, get_presence_mask)] or [[]]
