"""Prints a step graph with one equation on each line."""

import re

from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph


def format_steps(graph: StepGraph) -> str:
    names = {step: f"%{index}" for index, step in enumerate(graph.steps)}
    lines = [f"graph {graph.dtype}, tolerance {graph.tolerance:g}"]
    for step, name in names.items():
        operands = ", ".join(names[operand] for operand in step.operands)
        attributes = f" {{{text}}}" if (text := _format_attributes(step)) else ""
        call = f"{get_operation_name(step).replace(' ', '_')}({operands}){attributes}"
        lines.append(f"  {name}: {step.type} = {call}  # {step.layer}")
    results = ", ".join(f"{name!r}: {names[step]}" for name, step in graph.outputs.items())
    return "\n".join([*lines, f"  return {{{results}}}"])


def get_operation_name(step: ops.Step) -> str:
    return re.sub(r"\B([A-Z])", r" \1", type(step).__name__).lower()


def get_step_title(step: ops.Step) -> str:
    """Return a short name for `step`, for plans and drawings."""
    match step:
        case ops.WaveletConvolution(samplings=(rows, columns)):
            return f"{_format_scales(step)} -> {rows.output_extent}x{columns.output_extent}"
        case ops.Moment() | ops.Pointwise() | ops.Scores():
            return _format_attributes(step)
    return (list_fused_operations(step) or [get_operation_name(step)])[-1]


def list_fused_operations(step: ops.Step) -> list[str]:
    """Return the descriptions of the operations that passes have fused into `step`."""
    match step:
        case ops.WaveletModulus(angular=ops.AngularConvolution()):
            return [*step.prologue[0].descriptions, "wavelets", "angular wavelets", "modulus"]
        case ops.WaveletConvolution():
            return [*step.prologue[0].descriptions, "wavelets"]
        case ops.Linear(operators=operators) | ops.Maximum(operators=operators):
            return list(dict.fromkeys(text for each in operators for text in each.descriptions))
    return []


def _format_attributes(step: ops.Step) -> str:
    match step:
        case ops.Input(name=name) | ops.Parameter(name=name):
            return repr(name)
        case ops.WaveletConvolution(samplings=(rows, _)):
            return (
                f"{' + '.join(list_fused_operations(step))}, {step.wavelet.bank.family},"
                f" {_format_scales(step)}, stride {rows.stride}, {rows.boundary},"
                f" error {step.error:.2g}"
            )
        case ops.AngularConvolution():
            return f"{step.filter.filter_count} filters along {step.angle_axis}"
        case ops.Moment():
            return step.kind + (f" * {step.factor:g}" if step.factor != 1 else "")
        case ops.Pointwise():
            return " ".join([step.function, *(f"{constant:g}" for constant in step.constants)])
        case ops.Correlation():
            return f"strides {step.strides}"
        case ops.Scores():
            return f"{step.kind} scores"
    return " + ".join(list_fused_operations(step))


def _format_scales(step: ops.WaveletConvolution) -> str:
    return "j=" + ",".join(map(str, step.path_scales))
