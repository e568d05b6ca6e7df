"""Adjoint graphs, run on CPU kernels with bounds checks, give the gradient of the forward graph."""

import numpy as np
import pytest
from hypothesis import given, settings

from scatgraph.errors import CompilerError
from scatgraph.steps import ops
from scatgraph.steps.passes.differentiation import differentiate, has_adjoint
from tests.backends.native.support import (
    CASES,
    FLOAT64,
    VECTOR_BITS,
    assert_gradient_matches_finite_differences,
    build_graph,
    compute_gradient,
    draw_case,
    make_checked_machine,
    plan_adjoint,
    plan_for_cpu,
)
from tests.support import compile_scattering, compute_relative_error, generate_noise


def list_steps_without_adjoint(graph):
    return [x for x in graph.steps if not isinstance(x, ops.Input) and not has_adjoint(x, graph)]


def check_gradient(shape, fields, vector_bits=256):
    graph = build_graph(compile_scattering(shape, "numpy", **fields | FLOAT64))
    assert not list_steps_without_adjoint(graph)
    adjoint = plan_adjoint(graph, make_checked_machine(graph.dtype, vector_bits))
    assert_gradient_matches_finite_differences(
        graph, plan_for_cpu(graph, vector_bits).compile(), adjoint.compile()
    )


@pytest.mark.parametrize(
    "name", ["periodic", "many tiles", "decimated", "product", "separable", "cauchy", "kymatio"]
)
def test_each_gradient_matches_finite_differences(name):
    check_gradient(*CASES[name])


@pytest.mark.parametrize("vector_bits", VECTOR_BITS)
def test_the_gradient_of_several_channels_matches_finite_differences(vector_bits):
    shape, fields = CASES["float64"]
    check_gradient(shape, fields | {"channels": 3}, vector_bits)


@settings(max_examples=5)
@given(draw_case())
def test_generated_gradients_match_finite_differences(case):
    check_gradient(*case)


def test_the_float32_gradient_matches_float64_and_is_finite_at_zero():
    images, gradients = generate_noise(3, 1, 32, 32), []
    images[0], images[1, :, :, 8:] = 0, 0
    for fields in ({}, FLOAT64):
        graph = build_graph(compile_scattering((32, 32), "numpy", orientations=4, **fields))
        adjoint = plan_adjoint(graph, make_checked_machine(graph.dtype)).compile()
        cotangent = generate_noise(3, *graph.outputs["features"].type.shape, seed=1)
        gradients.append(compute_gradient(adjoint, images, cotangent))
    assert np.isfinite(gradients).all()
    assert compute_relative_error(gradients[0][2], gradients[1][2]) < 1e-3


def test_a_step_without_an_adjoint_is_rejected():
    graph = build_graph(compile_scattering(target="numpy", then=[{"op": "relu"}]))
    assert {step.function for step in list_steps_without_adjoint(graph)} == {"relu"}
    with pytest.raises(CompilerError, match="has no adjoint"):
        differentiate(graph)
