"""The sequence of passes that every back end's input goes through."""

from scatgraph.steps.graph import StepGraph
from scatgraph.steps.passes.error_budget import assign_error_budgets
from scatgraph.steps.passes.fusion import fuse_linear_steps, fuse_wavelet_moduli
from scatgraph.steps.passes.normalization import normalize_wavelet_inputs
from scatgraph.steps.verifier import verify_steps


def run_passes(graph: StepGraph) -> StepGraph:
    graph = assign_error_budgets(graph)
    graph = fuse_linear_steps(graph)
    graph = fuse_wavelet_moduli(graph)
    graph = normalize_wavelet_inputs(graph)
    verify_steps(graph)
    return graph
