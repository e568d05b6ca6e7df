"""Weighted averages and filled holes, on every back end."""

import runpy

import jax
import numpy as np
import onnxruntime
import pytest
import torch
from scipy import ndimage

import scatgraph
from benchmarks.masks import measure_bias
from scatgraph.errors import FreeSizeError, SpecError
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.verification import compare_with_reference
from tests.backends.step_interpreter import interpret_steps
from tests.support import TARGETS, compute_relative_error, generate_noise

SHAPE = (20, 27)
SCATTERING = {"op": "scattering", "scales": 2, "orientations": 2}
GLOBAL_SCATTERING = {**SCATTERING, "average": "global"}
GLOBAL_AVERAGE = {"op": "average", "space": "global"}
IMAGES = generate_noise(2, 2, *SHAPE) + np.float32(3)
SMOOTH_WEIGHT = 1.2 + np.sin(np.arange(SHAPE[0])[:, None] / 5 + np.arange(SHAPE[1]) / 7)
WEIGHT = np.stack([SMOOTH_WEIGHT, SMOOTH_WEIGHT[::-1]])[:, None].astype(np.float32)
WEIGHT[0, 0, 3:9, 5:12] = WEIGHT[1, 0, 12:, :6] = 0
CORRUPTED_IMAGES = np.where(WEIGHT > 0, IMAGES, np.resize([np.nan, np.inf, -1e30], SHAPE[1]))
CORRUPTED_IMAGES = CORRUPTED_IMAGES.astype(np.float32)


def compile_weighted(*layers, target="numpy", shape=SHAPE, weight=True, **fields):
    image = {"shape": shape, "channels": 2, "weight": weight}
    return scatgraph.compile({"input": image, "layers": layers, **fields}, target)


@pytest.fixture(scope="module")
def network():
    return compile_weighted(SCATTERING, target="native")


@pytest.fixture(scope="module")
def expected(network):
    graph = network.definition.graph.step_graph
    return interpret_steps(graph, image=IMAGES, weight=WEIGHT)["features"]


@pytest.mark.parametrize("target", TARGETS)
def test_targets_match_the_interpreter(target, expected):
    actual = compile_weighted(SCATTERING, target=target)(CORRUPTED_IMAGES, weight=WEIGHT)
    np.testing.assert_allclose(actual, expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "kernel_library"), [(SHAPE, False), (SHAPE, True), (None, False)]
)
def test_onnx_file_ignores_the_values_in_holes(shape, kernel_library, expected, tmp_path):
    path, options = tmp_path / "model.onnx", onnxruntime.SessionOptions()
    compile_weighted(SCATTERING, shape=shape).save(path, kernel_library=kernel_library)
    if kernel_library:
        options.register_custom_ops_library(str(path.with_suffix(".kernels.so")))
    session = onnxruntime.InferenceSession(path, options)
    clean, corrupted = (
        session.run(None, {"image": images, "weight": 1e-20 * WEIGHT})[0]
        for images in (IMAGES, CORRUPTED_IMAGES)
    )
    np.testing.assert_array_equal(clean, corrupted)
    np.testing.assert_allclose(clean, expected, rtol=1e-3)


@pytest.mark.parametrize("shape", [SHAPE, None])
def test_numpy_module_takes_a_weight(shape, expected, tmp_path):
    compile_weighted(SCATTERING, shape=shape).save(tmp_path / "model.py")
    run = runpy.run_path(tmp_path / "model.py")["run"]
    np.testing.assert_allclose(run(CORRUPTED_IMAGES, WEIGHT), expected, rtol=1e-3)
    masked = np.ma.MaskedArray(IMAGES, ~np.isfinite(IMAGES) | (WEIGHT == 0))
    np.testing.assert_array_equal(run(masked), run(IMAGES, WEIGHT > 0))
    with pytest.raises(ValueError, match="not negative"):
        run(IMAGES, -WEIGHT)


def test_verification_passes_a_weight(network, tmp_path):
    network.save(tmp_path / "model.onnx")
    comparisons = compare_with_reference(CompiledModel.load(tmp_path / "model.onnx", "onnx"))
    assert [each.is_within_limit for each in comparisons] == [True] * 3


@pytest.mark.parametrize(
    ("library", "target", "order"),
    [("torch", "native", 2), ("torch", "numpy", 2), ("jax", "native", 1)],
)
def test_gradient_matches_finite_differences(library, target, order):
    net = compile_weighted({**GLOBAL_SCATTERING, "order": order}, target=target)
    graph = net.definition.graph.step_graph
    cotangent, direction = generate_noise(2, len(net.paths)), generate_noise(*IMAGES.shape, seed=1)
    if library == "torch":
        images = torch.tensor(CORRUPTED_IMAGES, requires_grad=True)
        net.torch()(images, weight=torch.tensor(WEIGHT)).backward(torch.tensor(cotangent))
        gradient = images.grad.numpy()
    else:
        function = net.jax()
        gradient = jax.grad(lambda x: (function(x, weight=WEIGHT) * cotangent).sum())(
            CORRUPTED_IMAGES
        )
    after, before = (
        interpret_steps(graph, image=IMAGES + step * direction.astype(float), weight=WEIGHT)
        for step in (1e-6, -1e-6)
    )
    derivative = ((after["features"] - before["features"]) * cotangent).sum() / 2e-6
    assert (gradient * direction).sum() == pytest.approx(derivative, rel=1e-3)
    assert not (gradient * (WEIGHT == 0)).any()


@pytest.mark.parametrize(
    "layers",
    [
        [{"op": "standardize"}, SCATTERING, {"op": "log"}, {"op": "resize", "size": "input"}],
        [{**SCATTERING, "kind": "joint", "orientations": 4}, {"op": "normalize", "by": "l2"}],
        [{"op": "dilations", "factors": [1, 1.5], "layers": [GLOBAL_SCATTERING]}],
        [{"op": "conv", "out_channels": 2, "kernel": 4, "stride": 2, "padding": 5}, SCATTERING],
    ],
)
def test_omitted_weight_gives_the_unweighted_result(layers):
    weighted, plain = (compile_weighted(*layers, weight=flag)(IMAGES) for flag in (True, False))
    assert compute_relative_error(weighted, plain) < 1e-4


def test_omitted_weight_keeps_the_zero_boundary():
    weighted, plain = (
        compile_weighted(SCATTERING, weight=flag, boundary="zero")(IMAGES) for flag in (True, False)
    )
    assert compute_relative_error(weighted, plain) < 1e-4


def test_dilations_resize_the_weight_at_a_free_size(tmp_path):
    layer = {"op": "dilations", "factors": [1, 1.5], "layers": [{**GLOBAL_SCATTERING, "order": 1}]}
    net = compile_weighted(layer, shape=None)
    net.save(tmp_path / "model.onnx")
    actual = scatgraph.load(tmp_path / "model.onnx", target="onnx")(IMAGES, weight=WEIGHT)
    np.testing.assert_allclose(actual, net(IMAGES, weight=WEIGHT), rtol=1e-3)


def test_positive_weights_give_the_plain_weighted_mean():
    fields = {"oversampling": "full", "dtype": "float64"}
    layers = (
        {"op": "spatial", "name": "u1", "scales": 2, "orientations": 2},
        {"op": "spatial", "name": "u2"},
        {"op": "average", "from": ["input", "u1", "u2"], "space": "none"},
    )
    maps = compile_weighted(*layers, weight=False, **fields)(IMAGES)
    actual = compile_weighted(GLOBAL_SCATTERING, **fields)(IMAGES, weight=1e60 * SMOOTH_WEIGHT)
    np.testing.assert_allclose(actual, np.average(maps, (2, 3), SMOOTH_WEIGHT), rtol=1e-9)


def test_averages_of_pixels_are_weighted():
    def smooth(values):
        return ndimage.gaussian_filter(values.astype(float), 1.6, truncate=9, axes=(2, 3))

    window = compile_weighted({"op": "average", "scales": 2}, oversampling="full")
    actual = window(CORRUPTED_IMAGES, weight=WEIGHT)
    np.testing.assert_allclose(actual, smooth(WEIGHT * IMAGES) / smooth(WEIGHT), rtol=1e-5)

    sums, totals = (x.reshape(2, -1, 2, 10, 3, 9).sum((3, 5)) for x in (WEIGHT * IMAGES, WEIGHT))
    actual = compile_weighted({"op": "pool", "size": [10, 9], "mode": "mean"})(IMAGES, WEIGHT)
    np.testing.assert_allclose(actual, sums / totals, rtol=1e-5)

    weight = np.broadcast_to(WEIGHT, IMAGES.shape)
    centered = IMAGES - np.average(IMAGES, (1, 2, 3), weight, keepdims=True)
    deviation = np.sqrt(np.average(centered**2, (1, 2, 3), weight, keepdims=True))
    actual = compile_weighted({"op": "standardize"})(CORRUPTED_IMAGES, weight=WEIGHT)
    np.testing.assert_allclose(actual[weight > 0], (centered / deviation)[weight > 0], atol=1e-5)


def test_fully_masked_windows_are_finite():
    weight = np.zeros((64, 64))
    weight[0, :2] = 1
    net = compile_weighted(SCATTERING, shape=(64, 64))
    images = generate_noise(1, 2, 64, 64)
    features = net(images, weight=weight)
    assert np.isfinite(features).all()
    valid_values = images[0, 0, 0, :2]
    assert valid_values.min() <= features[0, 0, -1, -1] <= valid_values.max()


def test_constant_image_has_no_wavelet_response(network):
    features = network(np.full_like(IMAGES, 0.7), weight=WEIGHT)
    assert not features[:, network.paths.where(order=[1, 2])].any()


@pytest.mark.parametrize("kind", ["gaussian", "lognormal"])
def test_masked_fields_are_unbiased(kind):
    errors = measure_bias(kind, side=128, scales=3, radii=(2, 4, 8), field_count=96)
    assert len(errors) == 6
    assert max(abs(error.bias) for error in errors.values()) < 0.02


@pytest.mark.parametrize(
    ("layers", "fields", "message"),
    [
        ([SCATTERING], {"convention": "kymatio"}, "has no `weight`"),
        ([{"op": "resize", "size": 16}, SCATTERING], {}, "set `input.shape` and `input.fit`"),
        ([{**SCATTERING, "name": "weight"}], {"outputs": ["weight"]}, "name of the input"),
    ],
)
def test_unsupported_specs_are_refused(layers, fields, message):
    with pytest.raises(SpecError, match=message):
        compile_weighted(*layers, **fields)


def test_offset_grid_needs_a_fixed_size(tmp_path):
    net = compile_weighted({"op": "pool", "size": 3, "stride": 2}, GLOBAL_AVERAGE, shape=None)
    with pytest.raises(FreeSizeError, match="needs a fixed size"):
        net.save(tmp_path / "model.onnx")
