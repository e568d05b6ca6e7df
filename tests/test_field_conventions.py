"""The rules of docs/fields.md turn the product's outputs into those of Cheng's package."""

import numpy as np
import pytest

import scatgraph
from tests.conftest import ROOT
from tests.reference import ReferenceNetwork
from tests.support import compute_relative_error

GAIN = 1.04715
BANK = {"scales": 4, "orientations": 4}
SCATTERING = {"op": "scattering", **BANK, "paths": "non_decreasing", "average": "global"}


@pytest.fixture
def cheng(find_reference_file):
    return dict(np.load(find_reference_file("reference/cheng_reference.npz")))


def compute_paths(fields, *layers):
    spec = {"input": {"channels": len(fields)}, "boundary": "periodic", "oversampling": "full"}
    network = scatgraph.compile(spec | {"layers": layers}, "numpy")
    return network.paths, network(np.array([fields]))[0]


def assert_matches(result, expected, degree, is_isotropic=False, **labels):
    paths, values = result
    indices, expected_values = paths.where(**labels), []
    for path in (paths[index] for index in indices):
        scales, thetas = (
            [path[key] for n in "123" if path.get(key := name + n) is not None]
            for name in ("j", "theta")
        )
        value = expected[*scales, *(theta if is_isotropic else theta - 1 for theta in thetas)]
        is_imaginary = path.get("part") == "imag"
        expected_values.append(
            value.imag * (1 if thetas[-1] else -1) if is_imaginary else value.real
        )
    assert compute_relative_error(values[indices] / GAIN**degree, expected_values) < 1e-3


def test_documented_gains():
    text = " ".join((ROOT / "docs/fields.md").read_text().split())
    for scales in (3, 4, 5, 6):
        assert f"{ReferenceNetwork(scales, 4).compute_gain():.5f} with {scales}" in text


def test_moments(cheng):
    result = compute_paths([cheng["x"]], SCATTERING)
    averages = compute_paths(
        [cheng["x"]], SCATTERING, {"op": "average", "space": "none", "angle": True}
    )
    ratios = compute_paths([cheng["x"]], SCATTERING, {"op": "ratios"})
    for order in (0, 1, 2):
        assert_matches(result, cheng[f"S{order}"], order, order=order)
    assert_matches(averages, cheng["S2_iso"], 2, True, order=2)
    assert_matches(ratios, cheng["s21"], 1, statistic="s21")
    assert_matches(ratios, cheng["s22"], 0, statistic="s22")


@pytest.mark.parametrize(
    ("fields", "suffix", "degrees"),
    [
        ({"normalize": "none"}, "", (2, 4)),
        ({}, "_by_P00", (0, 2)),
        ({"normalize": "p11"}, "_by_P11", (-1, 0)),
        ({"isotropic": True}, "_iso", (0, 2)),
    ],
)
def test_covariances(cheng, fields, suffix, degrees):
    result = compute_paths([cheng["x"]], {"op": "covariance", **BANK, **fields})
    for name, degree in zip(("C01", "C11"), degrees, strict=True):
        assert_matches(result, cheng[name + suffix], degree, "isotropic" in fields, statistic=name)


def test_two_fields(cheng):
    layer = {"op": "covariance", **BANK, "cross_channel": True}
    result = compute_paths([cheng["x"], cheng["y"]], layer)
    for name, degree in [("S1", 1), ("P00", 2), ("Corr00", 0)]:
        assert_matches(result, cheng[name], degree, statistic=name, channel=0)
    for name, degree in [("C01", 0), ("C11", 2)]:
        expected = cheng[f"cross_{name}_by_P00"][0]
        assert_matches(result, expected, degree, statistic=name, channel=0, channel2=1)
