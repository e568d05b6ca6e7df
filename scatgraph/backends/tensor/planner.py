"""Chooses the cheapest lowering of each step. Together they form the tensor program."""

import math
from collections.abc import Iterable, Mapping

from scatgraph.backends.base import Cost, Decision
from scatgraph.backends.tensor.ir.coefficients import CostCoefficients
from scatgraph.backends.tensor.ir.cost import CostModel
from scatgraph.backends.tensor.ir.program import Node, Program, sort_post_order
from scatgraph.backends.tensor.limits import check_constant_bytes, estimate_min_constant_bytes
from scatgraph.backends.tensor.lowering.candidate import LoweringCandidate, StrategyRejection
from scatgraph.backends.tensor.lowering.steps import lower_input, lower_output, lower_step
from scatgraph.backends.tensor.lowering.strategies import STRATEGIES
from scatgraph.backends.tensor.lowering.value import LoweredValue
from scatgraph.errors import ScatgraphError, format_suggestion
from scatgraph.steps.graph import StepGraph
from scatgraph.steps.ops import (
    ConcatPaths,
    Input,
    Parameter,
    Scores,
    SelectPaths,
    Step,
    WaveletConvolution,
)

# A tiled convolution stores a matrix for each pair of frequencies, so its constants grow with the
# area of a tile. On large images, the largest tiles would win by a small fraction of the time.
# Each wavelet step therefore has a budget, which keeps a file of four scales under 32 MB.
_WAVELET_CONSTANT_BUDGET = 2_650_000
# The penalty is capped, so that no step becomes much slower to save constants.
_MAX_PENALIZED_MEGABYTES = 5
_CLASSIFIER_STEPS = Input, Parameter, SelectPaths, ConcatPaths, Scores
_MAX_CLASSIFIER_CHUNK_SIZE = 128


def make_cost_model(graph: StepGraph, coefficients: CostCoefficients) -> CostModel:
    element_count = sum(math.prod(step.type.shape) for step in graph.inputs)
    itemsize = 8 if graph.dtype == "float64" else 4
    chunk_size = coefficients.choose_chunk_size(element_count)
    if all(isinstance(step, _CLASSIFIER_STEPS) for step in graph.steps):
        # Each chunk reads all weights, so a small chunk would be bound by memory bandwidth.
        weight_count = sum(math.prod(step.type.shape) for step in graph.parameters)
        chunk_size = max(chunk_size, min(weight_count // element_count, _MAX_CLASSIFIER_CHUNK_SIZE))
    return CostModel(coefficients, chunk_size, itemsize)


def lower_graph(
    graph: StepGraph, cost_model: CostModel, strategy: str | None
) -> tuple[Program, tuple[Decision, ...]]:
    """Return the program, with its constants still deferred, and the decision for each step."""
    if strategy is not None and strategy not in STRATEGIES:
        raise ScatgraphError(
            f"unknown strategy {strategy!r}; {format_suggestion(strategy, STRATEGIES)}"
        )
    check_constant_bytes(estimate_min_constant_bytes(graph))

    values: dict[Step, LoweredValue] = {}
    emitted_nodes: set[Node] = set()
    decisions, constant_bytes, remaining_budget = [], 0, 0
    for step in graph.steps:
        operands = [values[operand] for operand in step.operands]
        candidates = list(lower_step(step, operands, cost_model, strategy))
        is_wavelet = isinstance(step, WaveletConvolution)
        remaining_budget += _WAVELET_CONSTANT_BUDGET * is_wavelet
        budget = max(remaining_budget, 0) if is_wavelet else math.inf
        estimates = {
            candidate: _estimate_candidate(candidate, cost_model, emitted_nodes, budget)
            for candidate in candidates
            if isinstance(candidate, LoweringCandidate)
        }
        best = min(estimates, key=estimates.__getitem__)
        values[step] = best.build()
        new_nodes = sort_post_order([values[step].tensor.node], emitted_nodes)
        emitted_nodes.update(new_nodes)
        cost = sum(map(cost_model.get_node_cost, new_nodes), Cost())
        remaining_budget -= cost.constant_bytes * is_wavelet
        alternatives = _compare_strategies(candidates, estimates, best)
        decisions.append(Decision(step, best.strategy, best.detail, cost, alternatives))
        check_constant_bytes(constant_bytes := constant_bytes + cost.constant_bytes)

    inputs = {step.name: lower_input(step, cost_model).node for step in graph.inputs}
    outputs = {name: lower_output(values[step], step.type) for name, step in graph.outputs.items()}
    return Program(inputs, outputs, graph.dtype), tuple(decisions)


def _estimate_candidate(
    candidate: LoweringCandidate,
    cost_model: CostModel,
    emitted_nodes: set[Node],
    constant_budget: float,
) -> float:
    """Return the estimated time, with a penalty for new constants past `constant_budget` bytes."""
    first_nodes = sort_post_order([candidate.build_block(0).node], emitted_nodes)
    estimate = cost_model.estimate_cost(first_nodes)
    if candidate.block_count > 1:
        # Nodes that all blocks share are counted once, with the first block.
        second_nodes = set(
            sort_post_order([candidate.build_block(1).node], emitted_nodes)
        ).difference(first_nodes)
        estimate += (candidate.block_count - 1) * cost_model.estimate_cost(second_nodes)
    constant_bytes = sum(cost_model.get_node_cost(node).constant_bytes for node in first_nodes)
    excess_megabytes = min(max(constant_bytes - constant_budget, 0) / 1e6, _MAX_PENALIZED_MEGABYTES)
    return estimate * math.exp(excess_megabytes * cost_model.coefficients.excess_megabyte_penalty)


def _compare_strategies(
    candidates: Iterable[LoweringCandidate | StrategyRejection],
    estimates: Mapping[LoweringCandidate, float],
    best: LoweringCandidate,
) -> dict[str, float | str]:
    """Return each other strategy's lowest estimate relative to `best`, or why it was rejected."""
    alternatives: dict[str, float | str] = {}
    for candidate in candidates:
        if isinstance(candidate, StrategyRejection):
            alternatives[candidate.strategy] = candidate.reason
        elif candidate.strategy != best.strategy:
            lowest = min(
                cost for other, cost in estimates.items() if other.strategy == candidate.strategy
            )
            alternatives[candidate.strategy] = lowest / max(estimates[best], 1)
    return alternatives
