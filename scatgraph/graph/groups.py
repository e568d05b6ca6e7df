"""The value of a layer: groups of labelled paths, each group on one grid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from scatgraph.errors import SpecError
from scatgraph.filters.angular import AngularBank
from scatgraph.filters.bank import Bank
from scatgraph.filters.families import make_bank
from scatgraph.sampling.grid import PLANE, Grid
from scatgraph.sampling.length import get_lower_bound, require_fixed
from scatgraph.sampling.operator import Operator, make_plane_operators
from scatgraph.sampling.stencils import Stencil
from scatgraph.steps import ops
from scatgraph.steps.types import CHANNEL, COMPLEX


class Label(NamedTuple):
    """A column of the path table: a value for each index along `axis`, or one for all paths."""

    values: Sequence[int | float]
    axis: str | None = None


@dataclass(frozen=True)
class FilterBankConfig:
    """The bank's fields that later layers inherit, and the stride of the pixels they refer to."""

    fields: Mapping[str, Any]
    pixel_strides: tuple[int, ...]

    @property
    def bank(self) -> Bank:
        return make_bank(**{key: value for key, value in self.fields.items() if key != "paths"})


@dataclass(frozen=True)
class Group:
    """Paths that differ only along `path_axes`, and the step that computes them."""

    step: ops.Step
    grid: Grid | None  # None once averaged globally or flattened
    origin: str  # the layer that created these paths
    labels: Mapping[str, Label] = field(default_factory=dict)
    order: int = 0
    modulus_stages: tuple[tuple[str, int | None], ...] = ()  # the layer and scale of each modulus
    rotation_axes: tuple[str, ...] = ()  # the axes that shift when the image rotates
    bank_config: FilterBankConfig | None = None
    angular_bank: AngularBank | None = None  # the last filters applied along the angle
    unpadded_grid: Grid | None = None  # the image's grid, while `grid` includes Kymatio's padding
    branch: tuple[tuple[int, str], ...] = ()  # the index and name of each `concat` source it was
    # The standard deviation, in samples, of the envelope of the wavelets since the last average.
    envelope_deviation: float = 0

    @property
    def channel_count(self) -> int:
        return require_fixed(self.step.type.axes[CHANNEL])

    @property
    def path_axes(self) -> dict[str, int]:
        """The length of each path axis. A flattened axis of free length counts as 1."""
        other_axes = (CHANNEL, COMPLEX, *(PLANE if self.grid else ()))
        axes = self.step.type.axes.items()
        return {axis: get_lower_bound(length) for axis, length in axes if axis not in other_axes}

    @property
    def path_count(self) -> int:
        return math.prod(self.path_axes.values())

    @property
    def element_count(self) -> int:
        """The number of values for one image; a lower bound while the image size is free."""
        return math.prod(map(get_lower_bound, self.step.type.axes.values()))

    @property
    def path_scales(self) -> list[int]:
        return [int(self.labels[f"j{stage + 1}"].values[0]) for stage in range(self.order)]

    def require_grid(self) -> Grid:
        if self.grid is None:
            raise SpecError("it needs maps, but its input is averaged globally or flattened")
        return self.grid

    def apply_operators(self, layer: str, *operators: Operator) -> Group:
        """Return the group after linear `operators`, less the labels of axes that they remove."""
        step = ops.Linear(layer, (self.step,), operators)
        axes = {None, *step.type.axes}
        return replace(
            self,
            step=step,
            labels={name: label for name, label in self.labels.items() if label.axis in axes},
            rotation_axes=tuple(axis for axis in self.rotation_axes if axis in axes),
        )

    def resample(
        self, layer: str, description: str, stencils: Sequence[Stencil], grid: Grid
    ) -> Group:
        """Return the group on `grid`, after a stencil along the rows and one along columns."""
        operators = make_plane_operators(stencils, description)
        return replace(self.apply_operators(layer, *operators), grid=grid)

    def with_labels(self, **labels: Label) -> Group:
        return replace(self, labels={**self.labels, **labels})


type Groups = tuple[Group, ...]


def require_single_grid(groups: Groups) -> Grid | None:
    grids = list(dict.fromkeys(group.grid for group in groups))
    if len(grids) > 1:
        descriptions = "; ".join(str(grid or "no grid") for grid in grids)
        raise SpecError(
            f"it needs one grid, but reads {len(grids)} ({descriptions}); `average` brings moduli"
            " onto one, and layers that are pooled globally or flattened always match"
        )
    return grids[0] if grids else None
