"""Reverse-mode differentiation of wavelet cascades.

The adjoint graph recomputes what it needs from the inputs, so a forward pass stores nothing else.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy import sparse

from scatgraph.errors import CompilerError
from scatgraph.sampling.grid import PLANE
from scatgraph.sampling.operator import Operator, split_operators
from scatgraph.sampling.stencils import ExplicitMatrix
from scatgraph.steps import ops
from scatgraph.steps.graph import StepGraph


def get_cotangent_name(name: str) -> str:
    return f"cotangent of {name}"


def has_adjoint(step: ops.Step, graph: StepGraph) -> bool:
    """Return whether `differentiate` accepts a subgraph of `graph` that contains `step`."""
    match step:
        case ops.Moment():
            return step.is_detached
        case ops.Pointwise(is_detached=True):
            return True
        case ops.Pointwise(function="add", operands=(first, second)):
            return first.type == second.type
        case ops.Pointwise(function="subtract" | "divide", operands=(_, ops.Moment() as moment)):
            return moment.is_detached
        case ops.Pointwise() if _subtracts_from_planes(step):
            return True
    is_linear = isinstance(step, ops.Linear | ops.ConcatPaths | ops.Rescale)
    return (
        is_linear or isinstance(step, ops.Modulus | ops.WaveletConvolution | ops.InnerProducts)
    ) and all(each.type.is_batched for each in step.operands)


def differentiate(graph: StepGraph) -> StepGraph:
    """Return the graph from the inputs and the outputs' cotangents to the inputs' cotangents.

    `get_cotangent_name` gives the names. An input that has no gradient has no output.
    """
    seeds = {
        name: ops.Input(step.layer, (), get_cotangent_name(name), step.type)
        for name, step in graph.outputs.items()
    }
    terms: dict[ops.Step, list[ops.Step]] = defaultdict(list)
    for name, step in graph.outputs.items():
        terms[step].append(seeds[name])
    outputs = {}
    for step in reversed(graph.steps):
        if not terms[step]:
            continue
        cotangent = reduce(lambda *pair: ops.Pointwise(pair[0].layer, pair, "add"), terms[step])
        if isinstance(step, ops.Input):
            outputs[get_cotangent_name(step.name)] = cotangent
        else:
            for operand, term in _propagate(step, cotangent):
                terms[operand].append(term)
    return replace(graph, inputs=(*graph.inputs, *seeds.values()), outputs=outputs, origins={})


def _propagate(step: ops.Step, cotangent: ops.Step) -> Iterator[tuple[ops.Step, ops.Step]]:
    """Yield each operand that has a gradient, with the part of it that passes through `step`."""
    first, *others = step.operands
    match step:
        case ops.Linear() | ops.ConcatPaths():
            for index, operand in enumerate(step.operands):
                yield operand, ops.Adjoint(step.layer, (cotangent,), step, index)
        case ops.InnerProducts():
            for index, operand in enumerate(step.operands):
                yield (
                    operand,
                    ops.Adjoint(step.layer, (step.operands[1 - index], cotangent), step, index),
                )
        case ops.Modulus():
            yield first, ops.Adjoint(step.layer, (first, cotangent), step)
        case ops.WaveletModulus():
            cotangent, average = _extract_average(cotangent)
            yield first, ops.Adjoint(step.layer, (first, cotangent), step, average=average)
        case ops.WaveletConvolution():
            yield first, ops.Adjoint(step.layer, (first, cotangent), step)
        case ops.Rescale() | ops.Pointwise(function="multiply" | "divide" | "select"):
            yield first, replace(step, operands=(cotangent, *others))
        case ops.Pointwise(function="add", is_detached=False):
            yield from ((operand, cotangent) for operand in step.operands)
        case ops.Pointwise() if _subtracts_from_planes(step):
            yield first, cotangent
            sums = (_make_sum(axis, step.type.sizes[axis]) for axis in PLANE)
            total = ops.Linear(step.layer, (cotangent,), tuple(sums))
            yield others[0], ops.Pointwise(step.layer, (total,), "multiply", (-1.0,))
        case ops.Pointwise(function="add" | "subtract"):
            yield first, cotangent
        case ops.Moment(is_detached=True):
            pass
        case _:
            raise CompilerError(f"{step} has no adjoint")


def _subtracts_from_planes(step: ops.Pointwise) -> bool:
    """Return whether `step` subtracts from each plane a number that has a gradient."""
    if step.function != "subtract" or step.is_detached:
        return False
    first, second = step.operands
    is_plane_constant = list(first.type.axes) == [*second.type.axes, *PLANE]
    return is_plane_constant and second.type.is_batched and not isinstance(second, ops.Moment)


def _make_sum(axis: str, length: int) -> Operator:
    return Operator({axis: length}, {}, ExplicitMatrix(sparse.csr_array(np.ones((1, length)))))


def _extract_average(cotangent: ops.Step) -> tuple[ops.Step, tuple[Operator, ...]]:
    """If `cotangent` is the adjoint of a linear step, return it without the spatial operators."""
    match cotangent:
        case ops.Adjoint(primal=ops.Linear() as linear):
            spatial, others = split_operators(linear.operators)
            averaged = replace(linear, operators=spatial)
            return replace(
                cotangent, primal=ops.Linear(linear.layer, (averaged,), tuple(others))
            ), spatial
    return cotangent, ()
