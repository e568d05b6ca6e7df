"""The limits on a network's size. All are checked from shapes, before any filter is computed."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

import networkx as nx
import numpy as np

from scatgraph.errors import Location, SpecError
from scatgraph.graph.wiring import get_layer
from scatgraph.spec import Average, Pool, Product, Se2, Spatial
from scatgraph.spec.layers import BaseLayer
from scatgraph.spec.shorthand import INPUT
from scatgraph.steps.graph import MAX_CONSTANT_BYTES

MAX_PATHS = 2_000_000
MAX_GROUPS = 1000
MAX_TOTAL_GROUPS = 20_000
MAX_STORED_BYTES = 16 << 30
MAX_FILTER_ENTRIES = 1 << 28
MAX_WEIGHTS = 1 << 27


@dataclass
class ResourceUsage:
    """The running totals of the layers that have been built."""

    dtype: str
    group_count: int = 0
    weight_counts: dict[str, int] = field(default_factory=dict)  # by name, as copies share theirs
    tap_counts: dict[Hashable, int] = field(default_factory=dict)

    def add_groups(self, count: int) -> None:
        self.group_count += count
        if self.group_count > MAX_TOTAL_GROUPS:
            raise SpecError(
                f"the layers so far exceed the limit of {MAX_TOTAL_GROUPS:,} sequences of scales"
                " in total; use fewer layers or copies, or lower the order or the scales"
            )

    def add_filter(self, key: Hashable, tap_count: int) -> None:
        """Count a filter. Of the filters that share `key`, only the largest counts."""
        self.tap_counts[key] = max(tap_count, self.tap_counts.get(key, 0))
        if sum(self.tap_counts.values()) > MAX_FILTER_ENTRIES:
            raise SpecError(
                f"the filters so far exceed the limit of {MAX_FILTER_ENTRIES:,} taps; use fewer"
                " scales, orientations or sizes in each octave, or less oversampling"
            )

    def add_weights(self, name: str, count: int) -> None:
        self.weight_counts[name] = count
        advice = "use a smaller `kernel` or fewer channels"
        if count > MAX_WEIGHTS:
            raise SpecError(f"`{name}` would exceed the limit of {MAX_WEIGHTS:,} weights; {advice}")
        if sum(self.weight_counts.values()) * np.dtype(self.dtype).itemsize > MAX_CONSTANT_BYTES:
            raise SpecError(
                f"the weights so far exceed the limit of {MAX_CONSTANT_BYTES >> 30} GB of"
                f" constants; {advice}"
            )


def check_path_count(path_count: int, group_count: int) -> None:
    if path_count > MAX_PATHS or group_count > MAX_GROUPS:
        raise SpecError(
            f"{path_count:,} paths over {group_count:,} sequences of scales exceed the limit of"
            f" {MAX_PATHS:,} over {MAX_GROUPS:,}; lower the order, the scales or the orientations"
        )


def check_memory(description: str, element_count: int, dtype: str, location: Location = ()) -> None:
    if (size := element_count * np.dtype(dtype).itemsize) > MAX_STORED_BYTES:
        raise SpecError(
            f"{description} would take {size / 2**30:,.1f} GB for one image, above the memory"
            f" limit of {MAX_STORED_BYTES >> 30} GB; use smaller images or tiles of them, fewer"
            " channels or paths, or less oversampling",
            location,
        )


def find_stored_layers(layers: nx.DiGraph[str], outputs: Collection[str]) -> set[str]:
    """Return the layers that `outputs` depend on, except moduli that are only averaged."""

    def find_layer(name: str) -> BaseLayer | None:
        return None if name == INPUT else get_layer(layers, name).layer

    required_layers = set(outputs).union(*(nx.ancestors(layers, name) for name in outputs))
    return {
        name
        for name in required_layers
        if name in outputs
        or not isinstance(find_layer(name), Spatial | Se2 | Product)
        or not all(
            _is_average(find_layer(consumer))
            for consumer in required_layers.intersection(layers[name])
        )
    }


def _is_average(layer: BaseLayer | None) -> bool:
    return isinstance(layer, Average) or (isinstance(layer, Pool) and layer.mode == "mean")
