"""The model definition, paths and filters that the arguments of a `Scattering2D` determine."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from scatgraph.arrays import Array
from scatgraph.errors import ScaleCountError
from scatgraph.frontends.filter_bank import (
    Filter,
    compute_low_pass,
    compute_padding,
    compute_wavelets,
)
from scatgraph.graph.layer_graph import Shape
from scatgraph.graph.paths import Paths
from scatgraph.runtime.model_definition import ModelDefinition


@dataclass(frozen=True)
class Configuration:
    """Validated on first use, so that attributes can be assigned one at a time."""

    scale_count: int
    shape: Shape
    orientation_count: int
    order: int
    is_padded: bool

    @property
    def padded_shape(self) -> Shape:
        return compute_padding(*self.shape, self.scale_count)

    @property
    def input_shape(self) -> Shape:
        return self.padded_shape if self.is_padded else self.shape

    @cached_property
    def definition(self) -> ModelDefinition:
        layer = {
            "op": "scattering",
            "scales": self.scale_count,
            "orientations": self.orientation_count,
            "order": self.order,
        }
        spec = {"input": {"shape": self.shape}, "convention": "kymatio", "layers": [layer]}
        if min(self.shape) < 2**self.scale_count:
            raise ScaleCountError(
                f"the smallest dimension of shape={self.shape} must be at least 2^J,"
                f" with J={self.scale_count}"
            )
        definition = ModelDefinition.read(spec)
        if self.is_padded:
            return replace(definition.with_shape(self.padded_shape), unpadded_shape=self.shape)
        return definition

    @cached_property
    def paths(self) -> Paths:
        (result,) = self.definition.graph.results.values()
        return result.paths

    @cached_property
    def low_pass(self) -> Filter[Array]:
        low_pass = compute_low_pass(self.padded_shape, self.scale_count)
        _make_read_only([low_pass])
        return low_pass

    @cached_property
    def wavelets(self) -> list[Filter[Array]]:
        wavelets = compute_wavelets(self.padded_shape, self.scale_count, self.orientation_count)
        _make_read_only(wavelets)
        return wavelets

    def list_labels(self) -> list[dict[str, tuple[int, ...]]]:
        """Return Kymatio's labels of each path. `torch.compile` can trace this, unlike `paths`."""
        per_scale, wavelet_count = self.orientation_count, self.scale_count * self.orientation_count
        by_order: list[list[tuple[int, ...]]] = [[()]]
        for _ in range(self.order):
            by_order.append([])
            for parent in by_order[-2]:
                first = (parent[-1] // per_scale + 1) * per_scale if parent else 0
                by_order[-1] += [(*parent, index) for index in range(first, wavelet_count)]
        return [
            {
                "j": tuple(index // per_scale for index in indices),
                "n": indices,
                "theta": tuple(index % per_scale for index in indices),
            }
            for paths in by_order
            for indices in paths
        ]


def _make_read_only(filters: Iterable[Filter[Array]]) -> None:
    """Make assignments to `filters` fail, because the transform would ignore them."""
    for entry in filters:
        for level in entry["levels"]:
            level.flags.writeable = False
