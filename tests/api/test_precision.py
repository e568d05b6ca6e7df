"""Inputs that magnify rounding errors: flat regions under logs and ratios, and large offsets."""

from functools import cache

import numpy as np
import pytest

from scatgraph.backends.tensor.lowering.strategies import STRATEGIES
from tests.support import (
    TARGETS,
    compile_layers,
    compile_scattering,
    compute_relative_error,
    generate_noise,
)

LOG_AND_RATIO = [
    {"op": "log"},
    {"op": "pool", "name": "pooled_log"},
    {"op": "normalize", "name": "ratio", "by": "parent", "from": "s"},
    {"op": "pool", "name": "pooled_ratio"},
]
PLANS = [*((target, None) for target in TARGETS), *(("onnx", name) for name in STRATEGIES)]


def make_flat_images():
    """Return a white and a black image with a patch of noise, and an all-black image."""
    images = np.zeros((3, 128, 128), np.uint8)
    images[0] = 255
    images[:2, 40:88, 40:88] = np.random.default_rng(0).integers(0, 256, (48, 48))
    return images


@cache
def compute_float64_features(kind):
    """Return the logs and the ratios of float64 coefficients, by their definitions."""
    net = compile_scattering((128, 128), "numpy", scales=3, kind=kind, dtype="float64")
    coefficients = net(make_flat_images())
    magnitude = abs(coefficients).mean(axis=(1, 2, 3), keepdims=True)
    magnitude[magnitude == 0] = 1
    ratios = coefficients.copy()
    for index in net.paths.where(order=2):
        path = net.paths[index]
        parent = net.paths.where(
            order=1, **{key: path[key] for key in {"j1", "theta1"} & set(path)}
        )
        ratios[:, [index]] /= coefficients[:, parent] + 0.1 * magnitude
    return {"log": np.log(abs(coefficients) + 0.01 * magnitude), "ratio": ratios}


@pytest.mark.parametrize(("target", "strategy"), PLANS)
@pytest.mark.parametrize("kind", ["translation", "joint"])
def test_pooled_logs_and_ratios_of_flat_regions_match_float64(kind, target, strategy):
    fields = {"scales": 3, "kind": kind, "outputs": ["pooled_log", "pooled_ratio"]}
    outputs = compile_scattering((128, 128), target, strategy, then=LOG_AND_RATIO, **fields)(
        make_flat_images()
    )
    for name, maps in compute_float64_features(kind).items():
        assert abs(outputs[f"pooled_{name}"] - maps.mean(axis=(2, 3))).max() < 0.01


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "first_layers", [[], [{"op": "standardize"}]], ids=["plain", "standardize"]
)
@pytest.mark.parametrize(("dtype", "amplitude"), [(np.float64, 1), (np.int64, 3)])
def test_a_large_offset_leaves_orders_1_and_2_accurate(dtype, amplitude, first_layers, target):
    scattering = {"op": "scattering", "scales": 2, "orientations": 4}
    net = compile_layers(*first_layers, scattering, target=target)
    images = (amplitude * generate_noise(3, 32, 32)).astype(dtype)
    offsets = np.array([0, 10**8, 0], dtype)[:, None, None]
    reference = compile_layers(*first_layers, scattering, target="numpy", dtype="float64")(images)
    shifted, unshifted = net(images + offsets), net(images)
    for order in (1, 2):
        paths = net.paths.where(order=order)
        for actual, baseline, exact in zip(shifted, unshifted, reference, strict=True):
            assert (
                compute_relative_error(actual[paths], exact[paths])
                < 2 * compute_relative_error(baseline[paths], exact[paths])
                < 2e-4
            )
    order_zero = reference[:, 0] + (0 if first_layers else offsets)
    np.testing.assert_allclose(shifted[:, 0], order_zero, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_a_constant_image_has_moduli_of_exactly_zero(target):
    """A rounding residual would become noise of size 1 under `standardize` or `log`."""
    wavelets = {"op": "spatial", "scales": 1, "orientations": 3}
    net = compile_layers(wavelets, {"op": "standardize"}, shape=(33, 47), target=target)
    images = np.full((6, 1, 33, 47), np.reshape([0, 1, 0.3, 0.7, -1e-20, 1e9], (6, 1, 1, 1)), "f4")
    assert not net(images).any()
