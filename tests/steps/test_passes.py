"""What each pass fuses or inserts, and that none changes the results."""

from dataclasses import replace

import numpy as np
import pytest

from scatgraph.steps import ops
from scatgraph.steps.passes.error_budget import assign_error_budgets
from scatgraph.steps.passes.fusion import fuse_linear_steps, fuse_wavelet_moduli
from scatgraph.steps.passes.normalization import normalize_wavelet_inputs
from scatgraph.steps.passes.pipeline import run_passes
from scatgraph.steps.printer import list_fused_operations
from scatgraph.steps.verifier import verify_steps
from tests.steps.builders import (
    SHAPE,
    build_step_graph,
    list_steps,
    make_angular_convolution,
    make_convolution,
    make_graph,
    make_input,
    run_graph,
)
from tests.support import compute_relative_error, generate_noise

U1 = {"op": "spatial", "name": "u1", "scales": 1, "orientations": 4}
JOINT = {"op": "scattering", "name": "s", "kind": "joint", "scales": 2, "orientations": 4}
POOL = {"op": "pool", "name": "p", "size": 2}


@pytest.mark.parametrize(
    "run_pass",
    [
        assign_error_budgets,
        fuse_linear_steps,
        fuse_wavelet_moduli,
        normalize_wavelet_inputs,
        run_passes,
    ],
)
def test_a_pass_preserves_the_types_and_the_results(run_pass):
    layers = {"op": "resize", "size": 8}, JOINT, {"op": "log"}, POOL
    graph = build_step_graph(*layers, channels=2, dtype="float64")
    images = generate_noise(2, 2, *SHAPE) * np.array([1, 30])[:, None, None] + 5
    rewritten = run_pass(graph)
    verify_steps(rewritten)
    assert rewritten.steps != graph.steps
    assert rewritten.outputs["features"].type == graph.outputs["features"].type
    expected = run_graph(graph, image=images)["features"]
    assert compute_relative_error(run_graph(rewritten, image=images)["features"], expected) < 1e-10


def test_consecutive_linear_steps_fuse():
    graph = build_step_graph({"op": "color"}, {"op": "crop", "margin": 2}, POOL, channels=3)
    assert len(list_steps(graph, ops.Linear)) == 3
    (step,) = list_steps(fuse_linear_steps(graph), ops.Linear)
    assert list_fused_operations(step) == ["grey", "crop", "pool"]


def test_a_spatial_operator_fuses_into_the_wavelet_convolution():
    graph = fuse_linear_steps(build_step_graph(POOL, U1))
    (convolution,) = list_steps(graph, ops.WaveletConvolution)
    assert convolution.operands == graph.inputs
    assert list_fused_operations(convolution) == ["pool", "wavelets"]


@pytest.mark.parametrize(
    ("first", "fields"),
    [({"op": "color"}, {}), (POOL, {"outputs": ["p", "u1"]})],
    ids=["along the channels", "with two consumers"],
)
def test_other_linear_steps_stay_before_the_wavelet_convolution(first, fields):
    graph = fuse_linear_steps(build_step_graph(first, U1, channels=3, **fields))
    (convolution,) = list_steps(graph, ops.WaveletConvolution)
    assert list(convolution.operands) == list_steps(graph, ops.Linear)


def test_moduli_fuse_only_with_convolutions_that_have_no_other_consumer():
    responses = make_convolution(make_input(theta1=4), "theta2")
    filtered = make_angular_convolution(responses, rotates=True)
    graph = make_graph(moduli=ops.Modulus("u", (filtered,)))
    _, fused = fuse_wavelet_moduli(graph).steps
    assert (type(fused), fused.angular.filter) == (ops.WaveletModulus, filtered.filter)
    for shared_step in (responses, filtered):
        shared = replace(graph, outputs={**graph.outputs, "shared": shared_step})
        assert fuse_wavelet_moduli(shared).steps == shared.steps


@pytest.mark.parametrize(
    ("wavelet", "boundary", "expected"),
    [
        ("morlet", "symmetric", ["subtract", "divide"]),
        ("gabor", "symmetric", ["divide"]),
        ("morlet", "zero", ["divide"]),
    ],
)
def test_the_input_is_normalized_once_and_centered_where_offsets_vanish(
    wavelet, boundary, expected
):
    graph = build_step_graph(JOINT | {"wavelet": wavelet}, boundary=boundary)
    steps = list_steps(normalize_wavelet_inputs(graph), ops.Pointwise)
    assert [step.function for step in steps] == expected


@pytest.mark.parametrize("op", ["log", "color"])
def test_the_scale_is_restored_before_the_first_step_that_does_not_commute_with_it(op):
    graph = normalize_wavelet_inputs(build_step_graph(U1, POOL, {"op": op}, channels=3))
    (rescale,) = list_steps(graph, ops.Rescale)
    assert list_fused_operations(rescale.operands[0]) == ["pool"]
    assert {step.layer for step in graph.consumers[rescale]} == {op}


@pytest.mark.parametrize("magnifier", [{"op": "log"}, {"op": "normalize", "by": "parent"}])
@pytest.mark.parametrize(("tolerance", "tightened"), [(1e-2, 1e-3), (3e-5, 1e-5), (1e-6, 1e-6)])
def test_operands_of_logs_and_ratios_get_a_tighter_budget(magnifier, tolerance, tightened):
    layers = JOINT, magnifier | {"name": "m"}, JOINT | {"name": "t", "from": "input"}
    graph = assign_error_budgets(build_step_graph(*layers, outputs=["m", "t"], tolerance=tolerance))
    errors = {step.layer: step.error for step in list_steps(graph, ops.WaveletConvolution)}
    expected = {"s.u1": tightened, "s.u2": tightened, "t.u1": tolerance, "t.u2": tolerance}
    assert errors == pytest.approx({layer: value / 4 for layer, value in expected.items()})
    window_errors = {
        step.layer: operator.stencil.error
        for step in list_steps(graph, ops.Linear)
        for operator in step.operators
        if step.layer in ("s", "t") and "row" in operator.input_axes
    }
    assert window_errors == pytest.approx({"s": tightened / 10, "t": tolerance / 10})
