"""Covariances and the ratios s21 and s22, against the formulas at full resolution."""

import numpy as np
import pytest
import torch

import scatgraph
from scatgraph.errors import ScatgraphError, SpecError
from tests.conftest import ROOT
from tests.reference import ReferenceNetwork, compute_covariances, compute_moments

INDEX_LABELS = "j1", "j2", "j3", "theta1", "theta2", "theta3"


def generate_field(shape, seed=0, slope=1.0):
    frequencies = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1]))
    noise = np.fft.fft2(np.random.default_rng(seed).standard_normal(shape))
    gaussian = np.fft.ifft2(noise / (frequencies + 1 / max(shape)) ** slope).real
    return np.exp(gaussian / gaussian.std())


def make_spec(fields, channels=1, **options):
    layer = {"op": "covariance", "scales": 3, "orientations": 4, **fields}
    return {"input": {"channels": channels}, "layers": [layer], **options}


def look_up_paths(paths, references, suffix=""):
    """Return the value of each path, from the references of each pair of channels."""
    values = []
    for path in paths:
        other = path["channel"] if path.get("channel2") is None else path["channel2"]
        index = tuple(path[name] for name in INDEX_LABELS if path.get(name) is not None)
        value = references[path["channel"], other][path["statistic"] + suffix][index]
        values.append(value.imag if path["part"] == "imag" else value.real)
    return np.array(values)


def compute_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("boundary", "shape", "fields"),
    [
        ("periodic", (16, 24), {}),
        ("symmetric", (19, 14), {"orientations": 3, "normalize": "p11", "cross_channel": True}),
        ("zero", (17, 18), {"normalize": "none", "isotropic": True, "cross_channel": True}),
    ],
)
def test_every_back_end_matches_the_formulas(boundary, shape, fields):
    images = np.array([generate_field(shape, 0), 30 * generate_field(shape, 1)])
    bank = ReferenceNetwork(3, fields.get("orientations", 4), boundary=boundary)
    normalization = fields.get("normalize", "p00")
    references = {
        (p, q): compute_covariances(bank, images[p], images[q], normalization)
        for p, q in np.ndindex(2, 2)
    }
    batch = np.array([images[::-1], images], "float32")
    for target in "native", "numpy", "onnx":
        network = scatgraph.compile(make_spec(fields, 2, boundary=boundary), target)
        paths, actual = network.paths, network(batch)[1]
        expected = look_up_paths(paths, references, "_iso" * fields.get("isotropic", False))
        statistics = {path["statistic"] for path in paths}
        assert statistics == {"S1", "P00", "C01", "C11", *["Corr00"] * bool(fields)}
        for indices in (paths.where(statistic=each) for each in statistics):
            assert compute_error(actual[indices], expected[indices]) < 1e-4


@pytest.mark.parametrize("fields", [{}, {"isotropic": True}, {"normalize": "p11"}], ids=str)
def test_each_distinct_c11_appears_once(fields):
    image, normalization = generate_field((16, 16)), fields.get("normalize", "p00")
    network = scatgraph.compile(make_spec(fields, dtype="float64"), "numpy")
    actual = np.sort(abs(network(image)[0, network.paths.where(statistic="C11")]))
    reference = compute_covariances(ReferenceNetwork(3, 4), image, normalize=normalization)
    c11 = reference["C11_iso" if "isotropic" in fields else "C11"].ravel()
    values = np.sort(abs(np.concatenate([c11.real, c11.imag])))
    values = values[(values > 1e-12) & (abs(values - 1) > 1e-12)]
    np.testing.assert_allclose(actual, values[np.diff(values, prepend=0) > 1e-12], atol=1e-9)


@pytest.mark.parametrize(
    ("boundary", "shape"),
    [("periodic", (64, 96)), ("symmetric", (128, 136)), ("periodic", (67, 70))],
)
def test_the_default_grids_stay_within_one_percent_at_every_scale(boundary, shape):
    points = np.random.default_rng(0).random(shape) < 0.002
    images = np.array([generate_field(shape, slope=0), generate_field(shape, slope=2), points])
    network, exact = (
        scatgraph.compile(make_spec({"scales": 5}, boundary=boundary, oversampling=oversampling))
        for oversampling in (0, "full")
    )
    actual, expected = network(images[:, None]), exact(images[:, None])
    assert not np.array_equal(actual, expected)
    for statistic, label in ("S1", "j1"), ("P00", "j1"), ("C01", "j2"), ("C11", "j3"):
        for scale in range(5):
            indices = network.paths.where(statistic=statistic, **{label: scale})
            errors = map(compute_error, actual[:, indices], expected[:, indices], strict=True)
            assert max(errors) < 0.01


def test_units_and_offsets_leave_normalised_covariances_unchanged():
    network, image = scatgraph.compile(make_spec({})), generate_field((16, 24))
    images = np.array([image, 1e-12 * image, 1e12 * (image + 50), 0 * image + 3], "float32")
    first, *others, constant = network(images[:, None])
    degrees = np.array([{"S1": 1, "P00": 2}.get(path["statistic"], 0) for path in network.paths])
    for values, unit in zip(others, (1e-12, 1e12), strict=True):
        np.testing.assert_allclose(values / unit**degrees, first, atol=1e-5)
    assert not constant.any()
    for unit in 1e-26, 1e21:
        with pytest.raises(ScatgraphError, match="dtype: float64"):
            network(unit * image)


def test_the_gradient_matches_a_finite_difference_and_is_finite_at_zero():
    spec = make_spec({"scales": 2, "cross_channel": True}, 2, dtype="float64")
    network, generator = scatgraph.compile(spec), np.random.default_rng(0)
    image, direction = generator.standard_normal((2, 1, 2, 13, 16))
    cotangent = generator.standard_normal(len(network.paths))
    images = torch.tensor(np.concatenate([image, 0 * image]), requires_grad=True)
    (network.torch()(images) @ torch.tensor(cotangent)).sum().backward()
    difference = (network(image + 1e-6 * direction) - network(image - 1e-6 * direction)) / 2e-6
    assert (images.grad[0].numpy() * direction).sum() == pytest.approx(difference[0] @ cotangent)
    assert images.grad.isfinite().all()


def test_values_under_a_mask_have_no_effect_and_the_power_is_not_lowered():
    spec = make_spec({"scales": 2, "normalize": "none"}) | {"input": {"weight": True}}
    network, fields = scatgraph.compile(spec), [generate_field((96, 96), k, 0) for k in range(8)]
    images, weight = np.log(fields)[:, None], np.ones((96, 96))
    weight[10:40, 20:50] = weight[60:80, 55:80] = 0
    masked = network(images, weight=weight)
    np.testing.assert_array_equal(masked, network(np.where(weight, images, 1e9), weight=weight))
    on_tensors = scatgraph.compile(spec, "numpy")(images[:1], weight=weight)
    assert compute_error(on_tensors, masked[:1]) < 1e-4
    unmasked = network(images)
    for statistic in "S1", "P00", "C11":
        indices = network.paths.where(statistic=statistic)
        assert compute_error(masked.mean(0)[indices], unmasked.mean(0)[indices]) < 0.03


def test_the_ratios_of_the_bundled_spec_match_the_formulas():
    network, image = scatgraph.compile(ROOT / "specs" / "fields.yaml"), generate_field((64, 72))
    indices = network.paths.where(statistic=["s21", "s22"])
    references = {(0, 0): compute_moments(ReferenceNetwork(5, 4), image)}
    expected = look_up_paths([network.paths[index] for index in indices], references)
    assert len(indices) == 30
    np.testing.assert_allclose(network(image)[0, indices], expected, rtol=0.01)


def test_the_shorthand_is_the_layer_and_unsupported_options_are_refused(tmp_path):
    fields = {"isotropic": True, "normalize": "p11"}
    shorthand = make_spec(fields | {"op": "scattering", "kind": "covariance"})
    image = generate_field((16, 16))
    expected = scatgraph.compile(make_spec(fields), "numpy")(image)
    np.testing.assert_array_equal(scatgraph.compile(shorthand, "numpy")(image), expected)
    with pytest.raises(ScatgraphError, match="--shape"):
        scatgraph.compile(shorthand).save(tmp_path / "model.onnx")
    for spec, message in (
        (make_spec({"op": "scattering", "isotropic": True}), "need `kind: covariance`"),
        (make_spec({"wavelet": "filter_bank"}), "morlet, gabor or cauchy"),
        (make_spec({}, convention="kymatio"), "no covariances"),
        (make_spec({"scales": 14, "orientations": 64}), "exceed the limit"),
        ({"layers": [{"op": "ratios"}]}, "first and the second order"),
    ):
        with pytest.raises(SpecError, match=message):
            scatgraph.compile(spec)
