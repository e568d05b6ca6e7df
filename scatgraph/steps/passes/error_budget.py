"""Divides the graph's tolerance among the steps that approximate their filters."""

from dataclasses import replace

from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph, sort_steps

# The fraction of the tolerance that one approximation of a wavelet may take.
_WAVELET_FRACTION = 0.25
# Windows are truncated where they fall to this fraction of the tolerance, relative to their peak.
_WINDOW_FRACTION = 0.1
# A log or a ratio magnifies the error in flat regions, where coefficients are near zero. Its
# operands get this fraction of the tolerance, but not less than float32's rounding allows.
_SENSITIVE_FRACTION, _MIN_SENSITIVE_TOLERANCE = 0.1, 1e-5


def assign_error_budgets(graph: StepGraph) -> StepGraph:
    magnifiers = [
        step
        for step in graph.steps
        if isinstance(step, ops.Pointwise) and step.function in ("log", "ratio")
    ]
    sensitive_steps = set(sort_steps(magnifiers))
    tightened = max(graph.tolerance * _SENSITIVE_FRACTION, _MIN_SENSITIVE_TOLERANCE)

    def assign_budget(original: ops.Step, step: ops.Step) -> ops.Step:
        tolerance = graph.tolerance
        if original in sensitive_steps:
            tolerance = min(tolerance, tightened)
        match step:
            case ops.WaveletConvolution():
                return replace(step, error=tolerance * _WAVELET_FRACTION)
            case ops.Linear(operators=operators, is_exact=False):
                error = get_window_error(tolerance)
                return replace(step, operators=tuple(each.with_error(error) for each in operators))
        return step

    return graph.rewrite(assign_budget)


def get_window_error(tolerance: float) -> float:
    return tolerance * _WINDOW_FRACTION
