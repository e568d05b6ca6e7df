"""Arranges coefficient maps in tables, by their path labels."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scatgraph.arrays import Floats
from scatgraph.errors import ScatgraphError
from scatgraph.graph.paths import Row
from scatgraph.viz.coefficients import Coefficient

_MAX_TABLES = 60


class TableAxis(NamedTuple):
    """The labels that vary along the rows or the columns, and their values in each."""

    labels: Sequence[str]
    ticks: list[str]


class Table(NamedTuple):
    title: str  # the labels that all its maps share
    rows: TableAxis
    columns: TableAxis
    maps: dict[tuple[str, str], Floats]

    @property
    def tiles(self) -> list[list[Floats]]:
        blank = np.full_like(next(iter(self.maps.values())), np.nan)
        return [[self.maps.get((r, c), blank) for c in self.columns.ticks] for r in self.rows.ticks]


def build_tables(coefficients: Sequence[Coefficient]) -> dict[int, list[Table]]:
    """Return each order's tables, largest first. From order 2, one per sequence of scales."""
    groups = defaultdict(list)
    for coefficient in coefficients:
        path, order = coefficient.path, coefficient.path["order"]
        scales = tuple(path[f"j{stage + 1}"] for stage in range(order)) if order > 1 else ()
        key = order, coefficient.output, path["layer"], path.get("branch"), scales
        groups[key].append(coefficient)
    if len(groups) > _MAX_TABLES:
        raise ScatgraphError(
            f"{len(groups)} sequences of scales are too many to plot; the limit is {_MAX_TABLES},"
            " so lower the order or the scales"
        )
    orders = defaultdict(list)
    for key in sorted(groups, key=lambda key: (key[0], -len(groups[key]))):
        orders[key[0]].append(_build_table(groups[key]))
    return dict(orders)


def _build_table(group: Sequence[Coefficient]) -> Table:
    """Arrange `group` as nearly square as its labels allow, with no more rows than columns."""
    paths = [coefficient.path for coefficient in group]
    # `theta` is omitted because `angle` gives the same orientation in degrees.
    labels = [key for key in paths[0] if not key.startswith(("channel", "layer", "order", "theta"))]
    varying = [label for label in labels if len({path[label] for path in paths}) > 1]
    splits = [
        sorted(
            (_build_axis(paths, varying[:split_index]), _build_axis(paths, varying[split_index:])),
            key=_count_ticks,
        )
        for split_index in range(len(varying) + 1)
    ]
    rows, columns = min(splits, key=lambda axes: _count_ticks(axes[1]))
    shared = [label for label in labels if label not in varying and paths[0][label] is not None]
    title = ", ".join(f"{label}={_format_tick(paths[0], [label])}" for label in shared)
    maps = {
        (_format_tick(c.path, rows.labels), _format_tick(c.path, columns.labels)): c.values
        for c in group
    }
    return Table(title, rows, columns, maps)


def _build_axis(paths: Sequence[Row], labels: Sequence[str]) -> TableAxis:
    return TableAxis(labels, list(dict.fromkeys(_format_tick(path, labels) for path in paths)))


def _count_ticks(side: TableAxis) -> int:
    return len(side.ticks)


def _format_tick(path: Row, labels: Sequence[str]) -> str:
    values = ("–" if path[label] is None else path[label] for label in labels)
    return ", ".join(
        f"{value:.4g}°" if isinstance(value, float) else str(value) for value in values
    )
