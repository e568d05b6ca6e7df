"""The path table: one labelled row for each output channel. The labels determine the order."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from scatgraph.arrays import Floats, Integers
from scatgraph.errors import ScatgraphError, SpecError, format_suggestion
from scatgraph.graph.groups import Group, Groups, Label, require_single_grid
from scatgraph.steps import ops

type LabelValue = int | float | str | None
type Row = dict[str, Any]

ENTRY = "entry"  # a path axis that lists paths, and has no label of its own

# The columns before the first modulus stage, in sorting order.
_FIRST_COLUMNS = ("plane", "statistic", "channel")
# The columns of each modulus stage, and those after the last stage, in sorting order.
_STAGE_COLUMNS = ("j", "theta", "angle", "relative_angle", "k", "spin")
_FINAL_COLUMNS = ("label", "orbit_k", "row", "column", "part", ENTRY)
# The labels whose values are names. A `Label` holds their indices.
_NAMED_VALUES = {
    "statistic": ("S1", "P00", "Corr00", "C01", "C11", "s21", "s22"),
    "part": ("real", "imag"),
}
_FLOAT_COLUMNS = ("angle", "relative_angle")


class Paths(list[Row]):
    """The labels of a network's output: `paths[i]` is a dict that describes channel i."""

    def where(self, **labels: LabelValue | Collection[LabelValue]) -> list[int]:
        """Find channels by their labels, as in `paths.where(order=1, j1=[0, 1])`.

        Args:
            **labels: For each label, the value that it must have, or a collection of such values.

        Returns:
            The indices of the channels that match every given label, in increasing order.
        """
        for name in labels:
            if self and name not in self[0]:
                raise ScatgraphError(
                    f"no label is called {name!r}; {format_suggestion(name, self[0])}"
                )
        accepted = {name: _to_value_set(values) for name, values in labels.items()}
        return [
            index
            for index, row in enumerate(self)
            if all(row[name] in values for name, values in accepted.items())
        ]


def make_named_label(name: str, value: str) -> dict[str, Label]:
    return {name: Label([_NAMED_VALUES[name].index(value)])}


def sort_path_axes(group: Group) -> tuple[str, ...]:
    return tuple(sorted(group.path_axes, key=_get_sort_key))


def compute_path_order(groups: Groups) -> Integers:
    """Return the permutation that sorts the paths of `groups`, listed group by group, by label."""
    origins = list(dict.fromkeys(group.origin for group in groups))

    def compute_ranks(keys: list[Any]) -> Integers:
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        return np.repeat([ranks[key] for key in keys], [group.path_count for group in groups])

    def build_sort_column(name: str) -> Floats:
        return np.nan_to_num(_build_column(groups, name), nan=-2)

    branches = compute_ranks([group.branch for group in groups])
    orders = compute_ranks(
        [(group.order, _get_angular_order(group), origins.index(group.origin)) for group in groups]
    )
    labels = map(build_sort_column, _list_columns(groups))
    return np.lexsort([branches, build_sort_column("plane"), orders, *labels][::-1])


def concat_paths(layer: str, groups: Groups) -> ops.ConcatPaths:
    operands, path_axes = tuple(group.step for group in groups), tuple(map(sort_path_axes, groups))
    return ops.ConcatPaths(layer, operands, path_axes, compute_path_order(groups))


def merge_paths(layer: str, groups: Groups) -> Group:
    """Return one group that has all paths of `groups` as its channels."""
    grid = require_single_grid(groups)
    if not groups:
        raise SpecError("what it reads has no paths")
    return Group(concat_paths(layer, groups), grid, layer)


def build_path_table(groups: Groups) -> Paths:
    order = compute_path_order(groups)

    def expand_by_group(values: Iterable[LabelValue]) -> list[LabelValue]:
        path_counts = [group.path_count for group in groups]
        return list(np.repeat(np.array(list(values), object), path_counts)[order])

    columns = {
        "layer": expand_by_group(group.origin for group in groups),
        "order": expand_by_group(group.order for group in groups),
    }
    if any(group.branch for group in groups):
        branches = ("/".join(name for _, name in group.branch) for group in groups)
        columns = {"branch": expand_by_group(branches), **columns}
    if any(map(_get_angular_order, groups)):
        columns["angular_order"] = expand_by_group(map(_get_angular_order, groups))
    for name in _list_columns(groups):
        values = _build_column(groups, name)[order].tolist()
        columns[name] = [_decode_label(name, value) for value in values]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    channels = range(groups[0].channel_count)
    return Paths({"channel": channel, **row} for channel in channels for row in rows)


def _decode_label(name: str, value: float) -> LabelValue:
    if value != value:
        return None
    if name in _NAMED_VALUES:
        return _NAMED_VALUES[name][int(value)]
    return value if name.startswith(_FLOAT_COLUMNS) else int(value)


def _to_value_set(values: object) -> set[object]:
    return set(values) if isinstance(values, Iterable) and not isinstance(values, str) else {values}


def _get_angular_order(group: Group) -> int:
    return sum(name.startswith("orbit_k") for name in group.labels)


def _list_columns(groups: Groups) -> list[str]:
    return sorted({name for group in groups for name in group.labels}, key=_get_sort_key)


def _get_sort_key(name: str) -> tuple[int, ...]:
    kind = re.sub(r"\d+$", "", name)
    number = int(name.removeprefix(kind) or 0)
    if kind in _FIRST_COLUMNS:
        return -1, _FIRST_COLUMNS.index(kind), number
    if kind in _STAGE_COLUMNS:
        return 0, number, _STAGE_COLUMNS.index(kind)
    return 1, _FINAL_COLUMNS.index(kind), number


def _build_column(groups: Groups, name: str) -> Floats:
    """Return the label `name` of every path, group by group, with NaN where a path lacks it."""
    columns = []
    for group in groups:
        axes, sizes = sort_path_axes(group), group.path_axes
        values, label_axis = group.labels.get(name, ([np.nan], None))
        column = np.array(values, float).reshape([-1 if axis == label_axis else 1 for axis in axes])
        columns.append(np.broadcast_to(column, [sizes[axis] for axis in axes]).ravel())
    return np.concatenate(columns)
