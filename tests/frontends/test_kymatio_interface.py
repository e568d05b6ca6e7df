"""Kymatio's 2-D front ends beside scatgraph's, with only the package name changed."""

import copy
import pickle
from importlib import import_module

import jax
import numpy as np
import pytest
import scipy.special
import torch
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import scatgraph
from tests.support import compute_relative_error, generate_gratings, generate_noise

CLASS_NAMES = {
    "numpy": "ScatteringNumPy2D",
    "torch": "ScatteringTorch2D",
    "jax": "ScatteringJax2D",
    "sklearn": "ScatteringTransformer2D",
}
CONVERTERS = {"numpy": np.asarray, "torch": torch.tensor, "jax": jax.numpy.asarray}


@pytest.fixture(autouse=True)
def restore_sph_harm(monkeypatch):
    """`kymatio.numpy` imports this function for its 3-D transform, and SciPy has removed it."""
    monkeypatch.setattr(scipy.special, "sph_harm", None, raising=False)


def get_class(package, frontend):
    module = import_module(f"{package}.scattering2d.frontend.{frontend}_frontend")
    return getattr(module, CLASS_NAMES[frontend])


def create_pair(frontend, *arguments, **keywords):
    return [get_class(p, frontend)(*arguments, **keywords) for p in ("scatgraph", "kymatio")]


def assert_same_filters(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours | {"levels": None} == theirs | {"levels": None}
        for level, reference in zip(ours["levels"], theirs["levels"], strict=True):
            assert (level.shape, level.dtype) == (reference.shape, reference.dtype)
            assert abs(level - reference).max() < 1e-5


@pytest.mark.parametrize("frontend", CLASS_NAMES)
def test_entry_selects_the_frontend(frontend):
    arguments = {"J": np.array(1), "shape": (8, 10), "L": 2, "pre_pad": np.array(False)}
    actual = scatgraph.Scattering2D(**arguments, frontend=frontend.upper())
    assert type(actual) is import_module(f"scatgraph.{frontend}").Scattering2D
    assert type(actual) is get_class("scatgraph", frontend)
    expected = get_class("kymatio", frontend)(**arguments)
    assert actual.backend.name == expected.backend.name
    assert actual.frontend_name == expected.frontend_name
    images = CONVERTERS.get(frontend, np.asarray)(generate_noise(2, 3, 8, 10))
    result, reference = pickle.loads(pickle.dumps(actual))(x=images), expected(x=images)
    assert (type(result), result.dtype) == (type(reference), reference.dtype)
    assert compute_relative_error(result, reference) < 1e-5
    assert compute_relative_error(actual.scattering(input=images), reference) < 1e-5


def test_entry_validates_frontend_and_backend():
    assert type(scatgraph.Scattering2D(1, (8, 8))) is get_class("scatgraph", "numpy")
    backend = import_module("scatgraph.scattering2d.backend.torch_backend").backend
    assert scatgraph.Scattering2D(1, (8, 8), backend=backend, frontend="torch").backend is backend
    with pytest.raises(ImportError, match="not supported: it can not be called"):
        scatgraph.Scattering2D(1, (8, 8), backend=backend)
    with pytest.raises(RuntimeError, match="'keras' is not valid"):
        scatgraph.Scattering2D(1, (8, 8), frontend="keras")


@pytest.mark.parametrize("arguments", [(32, 32, 3, 8), (12, 20, 1, 5), (27, 30, 4, 2)])
def test_filter_bank_matches(arguments):
    actual, expected = (
        import_module(f"{package}.scattering2d.filter_bank").filter_bank(*arguments)
        for package in ("scatgraph", "kymatio")
    )
    assert_same_filters([actual["phi"], *actual["psi"]], [expected["phi"], *expected["psi"]])


def test_filters_and_padded_size_match():
    actual, expected = create_pair("torch", 2, (9, 14), 3)
    padded_shape = expected._M_padded, expected._N_padded
    assert (actual._M_padded, actual._N_padded) == padded_shape
    assert (actual.M_padded, actual.N_padded) == padded_shape
    assert import_module("scatgraph.scattering2d.utils").compute_padding(9, 14, 2) == padded_shape
    assert_same_filters([actual.phi, *actual.psi], [expected.phi, *expected.psi])
    loaded = (module.double().load_filters() for module in (actual, expected))
    assert_same_filters(*([phi, *psi] for phi, psi in loaded))
    assert compute_relative_error(actual.tensor0, expected.tensor0) < 1e-5
    with pytest.raises(ValueError, match="read-only"):
        actual.psi[0]["levels"][0] *= 2
    with pytest.raises(AttributeError, match="psi"):
        actual.psi = []


@pytest.mark.parametrize("max_order", [0, 3])
def test_max_order_selects_kymatios_paths(max_order):
    actual, expected = create_pair("numpy", 3, (8, 8), 2, max_order)
    assert (
        compute_relative_error(actual(generate_noise(8, 8)), expected(generate_noise(8, 8))) < 1e-5
    )
    assert len(actual.paths) == len(expected(generate_noise(8, 8)))


@pytest.mark.parametrize("frontend", ["numpy", "torch"])
def test_assigned_attributes_take_effect(frontend):
    pair, images = create_pair(frontend, 2, (8, 8), 2), CONVERTERS[frontend](generate_noise(8, 8))
    assert pair[0](images).shape == (9, 2, 2)
    for scattering in pair:
        scattering.max_order, scattering.out_type = 1, "list"
    actual, expected = (copy.deepcopy(pair[0])(images), pair[1](images))
    coefficients = ([path.pop("coef") for path in paths] for paths in (actual, expected))
    assert compute_relative_error(*map(np.array, coefficients)) < 1e-5
    assert actual == expected
    pair[0].out_type = "dict"
    with pytest.raises(RuntimeError, match="out_type must be one of"):
        pair[0](images)


def test_buffers_follow_the_module():
    module = scatgraph.Scattering2D(1, (8, 8), frontend="torch")
    assert next(module.buffers()).dtype == torch.float32
    module.double().to("meta").max_order = 1
    buffer = next(module.buffers())
    assert (buffer.dtype, buffer.device.type) == (torch.float64, "meta")
    assert not module.state_dict()


@pytest.mark.parametrize("frontend", CONVERTERS)
def test_errors_have_both_libraries_types(frontend):
    convert = CONVERTERS[frontend]
    name = "[Tt]ensor" if frontend == "torch" else "array"
    for pre_pad, images, error_type, message in [
        (False, None, TypeError, "input should be"),
        (False, convert(generate_noise(8)), RuntimeError, "have at least two dimensions"),
        (
            False,
            convert(generate_noise(7, 8)),
            RuntimeError,
            rf"{name} must be of spatial size \(8,8\)",
        ),
        (True, convert(generate_noise(8, 8)), RuntimeError, rf"Padded {name} must be .* \(12,12\)"),
    ]:
        actual, expected = create_pair(frontend, 1, (8, 8), 2, pre_pad=pre_pad)
        with pytest.raises(error_type, match=message):
            expected(images)
        with pytest.raises(error_type, match=message) as caught:
            actual(images)
        assert isinstance(caught.value, scatgraph.InputError)
    with pytest.raises(TypeError, match="real"):
        actual(convert(1j * generate_noise(12, 12)))
    with pytest.raises(RuntimeError, match="smallest dimension") as caught:
        get_class("scatgraph", frontend)(4, (10, 10))
    assert isinstance(caught.value, scatgraph.SpecError)


def test_36_orientations_match():
    actual, expected = create_pair("numpy", 1, (16, 16), L=36)
    assert (
        compute_relative_error(actual(generate_noise(16, 16)), expected(generate_noise(16, 16)))
        < 1e-5
    )


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_image_leaves_the_rest_of_its_batch(value):
    images = generate_noise(3, 8, 8)
    images[1, 2, 3] = value
    with np.errstate(invalid="ignore"):
        actual, expected = (scattering(images) for scattering in create_pair("numpy", 1, (8, 8)))
    assert actual.dtype == expected.dtype
    assert np.array_equal(np.isfinite(actual), np.isfinite(expected))
    assert compute_relative_error(actual[::2], expected[::2]) < 1e-5


def test_jax_transformations_match():
    images = jax.numpy.asarray(generate_noise(2, 8, 8))
    actual, expected = (
        jax.jit(jax.vmap(jax.grad(lambda image, s=scattering: s(image).sum())))(images)
        for scattering in create_pair("jax", 1, (8, 8), 2)
    )
    assert compute_relative_error(actual, expected) < 1e-4


def test_sklearn_transformer_matches_and_follows_set_params():
    images, labels = generate_gratings(4, side=8)
    rows = images.reshape(6, -1)  # two images in each sample
    actual, expected = create_pair("sklearn", 2, (8, 8), 4)
    assert compute_relative_error(actual.transform(rows), expected.transform(rows)) < 1e-5
    assert actual.get_params().keys() == expected.get_params().keys()
    changed = clone(get_class("scatgraph", "sklearn")(1, (8, 8))).set_params(J=2, L=4)
    assert (
        compute_relative_error(
            make_pipeline(changed).fit(rows).transform(rows), expected.predict(rows)
        )
        < 1e-5
    )
    pipelines = (make_pipeline(s, LogisticRegression()) for s in (actual, expected))
    assert (
        compute_relative_error(*(p.fit(images, labels).predict_proba(images) for p in pipelines))
        < 1e-4
    )
    with pytest.raises(scatgraph.InputError, match=r"spatial size \(8, 8\)"):
        actual.transform(rows[:, 1:])
