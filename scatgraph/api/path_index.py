"""An xarray index with which `sel` takes several path labels at once.

A pandas MultiIndex would do that too, but it takes no lists of values and cannot be saved.
"""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
import xarray
from xarray.core.indexing import IndexSelResult

from scatgraph.arrays import Array


class PathIndex(xarray.Index):
    """Indexes coordinates along one dimension. A selection along it drops the index."""

    def __init__(self, variables: Mapping[Hashable, xarray.Variable[Any, Any]]) -> None:
        self._variables = dict(variables)

    @classmethod
    def from_variables(
        cls, variables: Mapping[Any, xarray.Variable[Any, Any]], *, options: Mapping[str, Any]
    ) -> Self:
        return cls(variables)

    def sel(self, labels: dict[Any, Any]) -> IndexSelResult:
        matches = [_match_values(self._variables[name].values, x) for name, x in labels.items()]
        if not len(indices := np.flatnonzero(np.all(matches, axis=0))):
            raise KeyError(f"no path has the labels {labels}")
        (dimension,) = next(iter(self._variables.values())).dims
        return IndexSelResult({dimension: indices})

    def equals(self, other: xarray.Index, *, exclude: frozenset[Hashable] | None = None) -> bool:
        return isinstance(other, PathIndex) and xarray.Dataset(self._variables).equals(
            xarray.Dataset(other._variables)
        )


def _match_values(column: Array, accepted: Any) -> Array:
    """Return where `column` is in `accepted`: a value, a list, or a slice with inclusive ends."""
    if isinstance(accepted, slice):
        lower = -np.inf if accepted.start is None else accepted.start
        upper = np.inf if accepted.stop is None else accepted.stop
        return np.asarray((lower <= column) & (column <= upper))
    return np.isin(column, accepted)
