"""The plan of a network at one image size."""

from dataclasses import dataclass

from scatgraph.backends.base import BackendPlan
from scatgraph.graph.layer_graph import LayerGraph
from scatgraph.runtime.report import format_plan
from scatgraph.sampling.grid import Grid


@dataclass(frozen=True, repr=False)
class Plan:
    """What the compiler decided. Printing it gives the text of `scatgraph explain`."""

    graph: LayerGraph
    backend_plan: BackendPlan

    @property
    def grids(self) -> dict[str, Grid | None]:
        """For each output, the positions of its samples in pixels; None if it has no plane."""
        return {name: result.grid for name, result in self.graph.results.items()}

    def __repr__(self) -> str:
        return format_plan(self.graph, self.backend_plan)
