"""Formats a plan as text. Drawings use the same descriptions."""

import math
from collections.abc import Iterator, Sequence

from scatgraph.backends.base import BackendPlan, Cost, Decision
from scatgraph.filters.bank import Bank
from scatgraph.graph.layer_graph import LayerGraph, Result, Shape
from scatgraph.graph.wiring import get_layer
from scatgraph.spec import Spec
from scatgraph.spec.shorthand import INPUT
from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph
from scatgraph.steps.printer import get_step_title, list_fused_operations

type Rows = Iterator[Sequence[str]]


def format_plan(graph: LayerGraph, plan: BackendPlan) -> str:
    step_rows = (row for each in plan.decisions for row in _list_step_rows(each, plan.chunk_size))
    sections = {
        "Layers": _format_table(_list_layer_rows(graph)),
        "Filter banks": list(_describe_banks(graph)),
        "Steps": _format_table(step_rows),
        "Parameters": _format_table(_list_parameter_rows(plan.graph)),
        "Outputs": _format_table(_list_output_rows(graph)),
        "Totals": _format_table(list_total_rows(plan)),
    }
    blocks = ("\n  ".join([heading, *lines]) for heading, lines in sections.items() if lines)
    return "\n\n".join([format_title(graph.spec, graph.shape), *blocks])


def format_title(spec: Spec, shape: Shape | None) -> str:
    height, width = shape or ("H", "W")
    sampling = f"{spec.boundary} boundary, oversampling {spec.oversampling}"
    return (
        f"{spec.name or 'network'}: {spec.input.channels}x{height}x{width} {spec.dtype},"
        f" {'kymatio convention' if spec.convention == 'kymatio' else sampling},"
        f" tolerance {spec.tolerance:g}"
    )


def format_bank(bank: Bank) -> str:
    return (
        f"{bank.family}: {bank.octaves} octaves, {bank.per_octave} to the octave,"
        f" {bank.orientations} orientations"
    )


def format_fusion(step: ops.Step) -> str:
    """Return the operations that are fused into `step`, or nothing if there is only one."""
    operations = list_fused_operations(step)
    return f"fused: {' + '.join(operations)}" if len(operations) > 1 else ""


def format_strategy(decision: Decision) -> str:
    return ": ".join(filter(None, [decision.strategy, decision.detail]))


def format_arithmetic(cost: Cost, chunk_size: int) -> str:
    return f"{_format_quantity(cost.multiply_adds / chunk_size).rstrip()} multiply-adds"


def format_batch_shape(result: Result) -> str:
    return f"(N, {', '.join(map(str, result.shape))})"


def is_computed(step: ops.Step) -> bool:
    return not isinstance(step, ops.Input | ops.Parameter | ops.SelectPaths | ops.Rescale)


def list_total_rows(plan: BackendPlan) -> Rows:
    cost, chunk_size = plan.cost, plan.chunk_size
    scope = ", on each core" if plan.options.device == "cpu" else ""
    yield "arithmetic", f"{format_arithmetic(cost, chunk_size)} an image"
    yield "memory traffic", f"{_format_quantity(cost.bytes_moved / chunk_size)}B an image"
    yield "constants", f"{_format_quantity(cost.constant_bytes)}B"
    yield "peak memory", f"{_format_quantity(plan.peak_bytes)}B for a chunk of {chunk_size}{scope}"


def _list_layer_rows(graph: LayerGraph) -> Rows:
    for name in graph.layers:
        if name != INPUT:
            _, layer, sources, _ = get_layer(graph.layers, name)
            groups = graph.groups[name]
            grids = dict.fromkeys(str(group.grid) for group in groups if group.grid)
            paths = f"{sum(group.path_count for group in groups)} paths"
            yield name, f"{layer.op}({', '.join(sources)})", paths, "; ".join(grids)


def _describe_banks(graph: LayerGraph) -> Iterator[str]:
    groups = [group for groups in graph.groups.values() for group in groups if group.order]
    for bank in dict.fromkeys(group.bank_config.bank for group in groups if group.bank_config):
        bounds = _format_bounds(*bank.compute_frame_bounds())
        yield f"{format_bank(bank)}, gain {bank.gain:.5f}; {bounds}"
    for angular in dict.fromkeys(group.angular_bank for group in groups if group.angular_bank):
        bounds = _format_bounds(*angular.compute_frame_bounds())
        yield f"angular: {angular.scales} scales on {angular.angle_count} angles; {bounds}"


def _format_bounds(low: float, high: float) -> str:
    return f"Littlewood-Paley sum from {low:.3f} to {high:.3f}"


def _list_step_rows(decision: Decision, chunk_size: int) -> Rows:
    step = decision.step
    if not is_computed(step):
        return
    arithmetic = format_arithmetic(decision.cost, chunk_size)
    yield step.layer, get_step_title(step), arithmetic, format_strategy(decision)
    notes = [format_fusion(step), *decision.notes]
    if isinstance(step, ops.WaveletConvolution):
        notes.append(f"padding: {step.samplings[0].boundary}, inside the first operation")
    for name, outcome in decision.alternative_strategies.items():
        reason = (
            f"unsupported: {outcome}"
            if isinstance(outcome, str)
            else f"{outcome:.2f} times the cost"
        )
        notes.append(f"not {name}, {reason}")
    yield from (("", "", "", note) for note in notes if note)


def _list_parameter_rows(graph: StepGraph) -> Rows:
    layers: dict[str, dict[str, ops.Parameter]] = {}
    for parameter in graph.parameters:
        layers.setdefault(parameter.layer, {})[parameter.name.split("/")[-1]] = parameter
    for name, parameters in layers.items():
        counts = {key: math.prod(parameter.type.shape) for key, parameter in parameters.items()}
        bias_count = counts.pop("bias", 0)
        weight_count = sum(counts.values())
        text = f"{weight_count} weights" + (f" and {bias_count} biases" if bias_count else "")
        if depthwise := parameters.get("depthwise"):
            correlation = graph.consumers[depthwise][0]
            channel_pairs = correlation.operands[0].type.shape[0] * correlation.type.shape[0]
            dense_count = channel_pairs * math.prod(depthwise.type.shape[2:])
            text += f"; {1 - weight_count / dense_count:.1%} fewer than {dense_count}, if dense"
        is_fitted = all(parameter.source is not None for parameter in parameters.values())
        yield name, text if is_fitted else "not fitted yet"


def _list_output_rows(graph: LayerGraph) -> Rows:
    for name, result in graph.results.items():
        yield name, format_batch_shape(result), str(result.grid or "")


def _format_quantity(number: float) -> str:
    power = min((len(str(int(number))) - 1) // 3, 4)
    return f"{number / 1000**power:.3g} {['', 'k', 'M', 'G', 'T'][power]}"


def _format_table(rows: Rows) -> list[str]:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in table]
