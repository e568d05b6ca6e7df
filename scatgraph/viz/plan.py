"""Draws the plan: the fused steps, with their sizes and costs."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import graphviz

from scatgraph.backends.base import Cost, Decision
from scatgraph.runtime import report
from scatgraph.runtime.compiler import plan_model, resolve_options
from scatgraph.sampling.grid import PLANE
from scatgraph.spec.shorthand import INPUT
from scatgraph.steps import ops
from scatgraph.steps.printer import get_step_title
from scatgraph.viz.diagram import create_diagram, format_label
from scatgraph.viz.layers import format_layer_sizes, format_size_range
from scatgraph.viz.network_source import NetworkSource, get_definition

# With more wavelet steps than this, those of each layer share a box.
_MAX_WAVELET_BOXES = 12

type Box = Sequence[Decision]


def draw_plan(source: NetworkSource) -> graphviz.Digraph:
    """Draw the compiler's plan: its fused steps, with their sizes and costs.

    Similar steps of a layer share a box, which is darker the more arithmetic it holds. A spec
    without a shape is planned at a small valid size, which the title states.

    Args:
        source: A network, a spec in any form that `compile` takes, or the path of a model file.

    Returns:
        A Graphviz graph, in which the outputs have a thick border.
    """
    definition = get_definition(source).with_example_shape()
    graph, plan = definition.graph, plan_model(definition, resolve_options()).backend_plan
    totals = [": ".join(row) for row in report.list_total_rows(plan)]
    drawing = create_diagram(report.format_title(definition.spec, graph.shape), totals)
    drawing.node(INPUT, format_label(INPUT, [format_layer_sizes(definition)[INPUT]]))

    consumed_steps = {operand for decision in plan.decisions for operand in decision.step.operands}
    inner_decisions = [
        d for d in plan.decisions if d.step in consumed_steps and report.is_computed(d.step)
    ]
    boxes = {f"step{index}": box for index, box in enumerate(_group_decisions(inner_decisions))}
    max_multiply_adds = max([1, *(_sum_costs(box).multiply_adds for box in boxes.values())])
    for node, box in boxes.items():
        saturation = 0.6 * _sum_costs(box).multiply_adds / max_multiply_adds
        drawing.node(node, _format_box(box, plan.chunk_size), fillcolor=f"0.08 {saturation:.3f} 1")

    is_fitted = all(parameter.source is not None for parameter in plan.graph.parameters)
    nodes: dict[ops.Step, str] = {
        d.step: INPUT for d in plan.decisions if isinstance(d.step, ops.Input)
    }
    nodes |= {decision.step: node for node, box in boxes.items() for decision in box}
    for step in (
        decision.step for decision in plan.decisions if decision.step not in consumed_steps
    ):
        nodes[step] = f"output/{step.layer}"
        shape = report.format_batch_shape(graph.results[step.layer]) if is_fitted else ""
        drawing.node(nodes[step], format_label(step.layer, [shape]), penwidth="2.5")
    for step in plan.graph.steps:  # the multiplication is part of the consumer's box
        if isinstance(step, ops.Rescale):
            nodes[step] = nodes[step.operands[0]]
    edges = {
        (nodes[s], node)
        for step, node in nodes.items()
        for s in step.operands
        if s in nodes and not isinstance(step, ops.Rescale)
    }
    drawing.edges(sorted((tail, head) for tail, head in edges if tail != head))
    return drawing


def _group_decisions(decisions: Sequence[Decision]) -> list[list[Decision]]:
    merges_wavelets = (
        sum(isinstance(d.step, ops.WaveletConvolution) for d in decisions) > _MAX_WAVELET_BOXES
    )
    boxes = defaultdict(list)
    for decision in decisions:
        step = decision.step
        name = (
            ""
            if merges_wavelets and isinstance(step, ops.WaveletConvolution)
            else get_step_title(step)
        )
        boxes[step.layer, type(step), name].append(decision)
    return list(boxes.values())


def _sum_costs(box: Box) -> Cost:
    return sum((decision.cost for decision in box), Cost())


def _format_box(box: Box, chunk_size: int) -> str:
    step = box[0].step
    names = {get_step_title(decision.step) for decision in box}
    name = names.pop() if len(names) == 1 else "wavelets"
    shapes = sorted({shape for d in box if (shape := _get_map_shape(d.step))}, reverse=True)
    sizes = f"-> {format_size_range(shapes)}" if shapes and "->" not in name else ""
    heading = " ".join(filter(None, [f"{step.layer}:", name, sizes]))
    fusions = sorted({report.format_fusion(decision.step) for decision in box})
    return format_label(
        heading,
        [_format_strategies(box), *fusions, report.format_arithmetic(_sum_costs(box), chunk_size)],
    )


def _format_strategies(box: Box) -> str:
    if len(box) == 1:
        return report.format_strategy(box[0])
    counts = Counter(decision.strategy or get_step_title(decision.step) for decision in box)
    return ", ".join(f"{count} × {strategy}" for strategy, count in counts.most_common())


def _get_map_shape(step: ops.Step) -> tuple[int, ...]:
    """Return the shape of the maps that `step` produces, or () if it does not resample them."""
    if isinstance(step, ops.WaveletConvolution):
        return tuple(sampling.count for sampling in step.samplings)
    operators = step.operators if isinstance(step, ops.Linear) else ()
    return tuple(
        op.output_sizes[axis] for axis in PLANE for op in operators if axis in op.output_axes
    )
