"""Dense and separable convolutions with weights."""

import json

import numpy as np
import pytest
from scipy.signal import correlate2d

import scatgraph
from scatgraph.backends.tensor import planner
from tests.backends.tensor.support import TENSOR_TARGETS
from tests.support import compile_layers, compile_scattering, compute_relative_error, generate_noise

IMAGES = generate_noise(2, 3, 11, 14)


def correlate(x, weight, stride=(1, 1), padding=((0, 0), (0, 0)), groups=1):
    """Return PyTorch's conv2d, computed from its definition."""
    x, per_group = np.pad(x, [(0, 0), (0, 0), *padding]), weight.shape[1]
    planes = [
        [
            sum(
                correlate2d(image[o * groups // len(weight) * per_group + i], w, "valid")
                for i, w in enumerate(filters)
            )
            for o, filters in enumerate(weight)
        ]
        for image in x.astype(float)
    ]
    return np.array(planes)[..., :: stride[0], :: stride[1]]


@pytest.fixture
def save_weights(tmp_path):
    def save(**arrays):
        np.savez(tmp_path / "w.npz", **arrays)
        return str(tmp_path / "w.npz")

    return save


def compile_each_candidate(monkeypatch, build, details):
    """Yield the result of `build` with the planner forced to each of the candidates `details`."""
    for detail in details:
        monkeypatch.setattr(
            planner,
            "_estimate_candidate",
            lambda candidate, *_, detail=detail: float(detail not in candidate.detail),
        )
        compiled = build()
        assert any(detail in decision.detail for decision in compiled.plan.backend_plan.decisions)
        yield compiled


GEOMETRIES = [
    ({"kernel": 3}, (3, 3), {}),
    ({"kernel": 1}, (1, 1), {}),
    ({"kernel": [2, 5], "padding": "same"}, (2, 5), {"padding": ((0, 1), (2, 2))}),
    (
        {"stride": [2, 3], "padding": [1, 2]},
        (3, 3),
        {"stride": (2, 3), "padding": ((1, 1), (2, 2))},
    ),
]


@pytest.mark.parametrize("target", TENSOR_TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("fields", "kernel", "geometry"), GEOMETRIES, ids=str)
def test_both_kinds_match_their_definitions(
    fields, kernel, geometry, dtype, target, save_weights, monkeypatch
):
    weight, bias = generate_noise(5, 3, *kernel, seed=1), generate_noise(5, seed=2)
    depthwise, pointwise = generate_noise(6, 1, *kernel, seed=3), generate_noise(5, 6, 1, 1, seed=4)
    separable = correlate(correlate(IMAGES, depthwise, **geometry, groups=3), pointwise)
    for layer_fields, arrays, reference in [
        ({"op": "conv"}, {"weight": weight}, correlate(IMAGES, weight, **geometry)),
        (
            {"op": "separable_conv", "multiplier": 2},
            {"depthwise": depthwise, "pointwise": pointwise},
            separable,
        ),
    ]:
        layer = (
            layer_fields
            | fields
            | {"out_channels": 5, "weights": save_weights(bias=bias, **arrays)}
        )

        def build(layer=layer):
            return compile_layers(layer, shape=(11, 14), channels=3, target=target, dtype=dtype)

        details = ["patches"]
        details += ["one convolution"] * (dtype == "float32")
        details += ["each channel"] * (layer["op"] == "separable_conv")
        for compiled in compile_each_candidate(monkeypatch, build, details):
            assert compute_relative_error(compiled(IMAGES), reference + bias[:, None, None]) < 1e-6


def test_a_convolution_after_scattering(save_weights):
    weight, images = generate_noise(4, 3 * 81, 3, 3), generate_noise(2, 3, 32, 32)
    conv = {"op": "conv", "name": "c", "out_channels": 4, "bias": False}
    file = save_weights(**{"c.weight": weight, "other.weight": weight[:1]})
    compiled = compile_scattering(channels=3, then=[conv | {"weights": file}])
    assert (
        compute_relative_error(
            compiled(images), correlate(compile_scattering(channels=3)(images), weight)
        )
        < 1e-5
    )


def test_the_planner_merges_the_two_steps_only_when_that_is_cheaper():
    def list_strategies(channels, multiplier, outputs):
        layer = {
            "op": "separable_conv",
            "out_channels": outputs,
            "multiplier": multiplier,
            "kernel": 5,
        }
        return {
            each.strategy
            for each in compile_layers(
                layer, channels=channels, target="onnx"
            ).plan.backend_plan.decisions
        }

    assert "merged" in list_strategies(3, 16, 16)
    assert "separate" in list_strategies(96, 1, 256)


@pytest.mark.parametrize(
    ("channels", "outputs", "kernel", "multiplier", "dense", "separable"),
    [
        (3, 96, 7, 4, 14112, 1740),
        (3, 96, 7, 8, 14112, 3480),
        (96, 256, 5, 4, 614400, 107904),
        (96, 256, 5, 8, 614400, 215808),
    ],
)
def test_explain_counts_parameters_as_table_6_1(
    channels, outputs, kernel, multiplier, dense, separable
):
    shape = {"out_channels": outputs, "kernel": kernel}
    plan = str(
        compile_layers(
            {"op": "separable_conv", "multiplier": multiplier, **shape}, channels=channels
        ).plan
    )
    assert f"{separable} weights and {outputs} biases" in plan
    assert f"fewer than {dense}" in plan
    assert f"{dense} weights" in str(
        compile_layers({"op": "conv", **shape}, channels=channels).plan
    )


def test_seeded_weights_repeat_and_differ_between_seeds():
    def compute_output(seed):
        return compile_layers({"op": "conv", "out_channels": 2, "seed": seed})(
            generate_noise(32, 32)
        )

    np.testing.assert_array_equal(compute_output(1), compute_output(1))
    assert compute_relative_error(compute_output(1), compute_output(2)) > 0.5


def test_factorize_reports_the_error_that_it_makes():
    weight = generate_noise(8, 3, 3, 3)
    for multiplier in (1, 4, 8):
        depthwise, pointwise, reported = scatgraph.factorize(weight, multiplier)
        basis = np.eye(27).reshape(27, 3, 3, 3)
        merged = correlate(correlate(basis, depthwise, groups=3), pointwise).reshape(27, 8).T
        assert reported == pytest.approx(
            compute_relative_error(merged, weight.reshape(8, 27)), abs=1e-6
        )
    assert reported < 1e-12
    with pytest.raises(scatgraph.InputError, match="from 1 to 8"):
        scatgraph.factorize(weight, 0)


@pytest.mark.parametrize("name", ["net.onnx", "net.py"])
def test_a_model_keeps_its_weights_and_names_no_file(name, save_weights, tmp_path, monkeypatch):
    save_weights(
        depthwise=generate_noise(6, 1, 3, 3),
        pointwise=generate_noise(2, 6, 1, 1),
        bias=generate_noise(2),
    )
    layer = {"op": "separable_conv", "out_channels": 2, "multiplier": 2, "weights": "w.npz"}
    (tmp_path / "s.json").write_text(json.dumps({"input": {"channels": 3}, "layers": [layer]}))
    compiled = scatgraph.compile(tmp_path / "s.json", shape=(8, 8))
    compiled.save(tmp_path / name)
    (tmp_path / "w.npz").unlink()
    loaded = scatgraph.load(tmp_path / name)
    assert loaded.spec.layers[0].weights is None
    assert compute_relative_error(loaded(IMAGES), compiled(IMAGES)) < 1e-6


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (
            {"weight": generate_noise(2, 1, 3, 3)},
            "expected the arrays weight, bias, but it has weight",
        ),
        (
            {"weight": generate_noise(3, 3, 1, 2), "bias": generate_noise(2)},
            r"\(3, 3, 1, 2\).*\(2, 1, 3, 3\)",
        ),
        ({"weight": np.nan * generate_noise(2, 1, 3, 3), "bias": generate_noise(2)}, "finite"),
        ({"weight": np.array([print], object), "bias": generate_noise(2)}, "plain arrays"),
    ],
)
def test_bad_weights(arrays, message, save_weights):
    with pytest.raises(scatgraph.SpecError, match=message):
        compile_layers({"op": "conv", "out_channels": 2, "weights": save_weights(**arrays)})
