"""The gradients of synthesis agree with finite differences of the networks themselves."""

import numpy as np
import pytest

import scatgraph
from scatgraph.steps.passes.pipeline import run_passes
from scatgraph.synthesis.band_power import BandPowerConstraint
from scatgraph.synthesis.gradient import DifferentiableGraph
from scatgraph.synthesis.loss import build_skewness_loss
from tests.support import generate_noise, make_scattering_spec

SHAPE = (12, 10)
CASES = {
    "holes": {"input": {"shape": SHAPE, "channels": 2, "weight": True}},
    "covariances": {
        "layers": [{"op": "covariance", "scales": 2, "orientations": 2, "cross_channel": True}]
    },
    "maps and moduli": {"outputs": ["s", "s.u1"]},
    "tensor steps around the kernels": {
        "layers": [
            {"op": "standardize"},
            {"op": "scattering", "scales": 1, "orientations": 4},
            {"op": "log"},
            {"op": "pool", "mode": "max", "size": 2},
            {"op": "conv", "out_channels": 3, "padding": 1},
            {"op": "relu"},
            {"op": "normalize", "by": "l2"},
        ]
    },
    "no kernels": {
        "layers": [{"op": "conv", "out_channels": 2}, {"op": "normalize", "by": "sqrt"}]
    },
}


def assert_is_derivative(compute_scalar, image, gradient):
    direction = 1e-6 * np.random.default_rng(1).standard_normal(image.shape)
    expected = (compute_scalar(image + direction) - compute_scalar(image - direction)) / 2
    assert np.vdot(gradient, direction) == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize("name", CASES)
def test_network_gradient(name):
    spec = make_scattering_spec(SHAPE, 2, orientations=2, dtype="float64") | CASES[name]
    network, image = (
        scatgraph.compile(spec, "numpy"),
        3 + generate_noise(1, 2, *SHAPE).astype(float),
    )
    graph = DifferentiableGraph(run_passes(network.definition.graph.step_graph), 1)
    weight = (generate_noise(1, 1, *SHAPE, seed=2) > -1).astype(float)
    outputs, pull_back = graph.linearize({"image": image, "weight": weight})
    cotangents = {key: generate_noise(*x.shape).astype(float) for key, x in outputs.items()}

    def compute_scalar(x):
        features = network(x, weight=weight if network.spec.input.weight else None)
        features = features if network.spec.outputs else {"features": features}
        return sum(np.vdot(features[key], cotangents[key]) for key in cotangents)

    assert_is_derivative(compute_scalar, image, pull_back(cotangents)["image"])


def test_band_power_constraint_and_skewness_loss():
    target, image = np.exp(generate_noise(2, 2, *SHAPE).astype(float))
    constraint = BandPowerConstraint(target)
    compute_loss = build_skewness_loss(target, lambda: generate_noise(*target.shape), 1)
    projected, pull_back = constraint.project(image)
    for reduce in (np.mean, np.var):
        np.testing.assert_allclose(reduce(projected, (1, 2)), reduce(target, (1, 2)))
    gradient = pull_back(compute_loss(projected)[1])
    assert_is_derivative(lambda x: compute_loss(constraint.project(x)[0])[0], image, gradient)
