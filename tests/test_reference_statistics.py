"""The reference formulas for fields agree with the outputs of Cheng's `scattering_transform`."""

import numpy as np
import pytest

from tests.reference import ReferenceNetwork, compute_covariances, compute_moments

BANK = ReferenceNetwork(scales=4, orientations=4, boundary="periodic")
CHENG_ANGLES = range(1, 5)


@pytest.fixture
def cheng(find_reference_file):
    return dict(np.load(find_reference_file("reference/cheng_reference.npz")))


def assert_close(actual, expected):
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9 * np.nanmax(abs(expected)))


def reorder_angles(values):
    """Return `values` in Cheng's order, whose angle l is l + 1, where pi conjugates angle 0."""
    values = np.roll(values, -1, range(values.ndim // 2, values.ndim))
    values[..., -1] = values[..., -1].conj()
    return values


def test_moments(cheng):
    gain, moments = BANK.compute_gain(), compute_moments(BANK, cheng["x"])
    weighted = compute_moments(BANK, cheng["x"], cheng["weight"])
    for key, degree in [("S1", 1), ("S2", 2)]:
        assert_close(reorder_angles(moments[key]) / gain**degree, cheng[key])
        assert_close(reorder_angles(weighted[key]) / gain**degree, cheng[f"weighted_{key}"])
    for key, degree in [("S2_iso", 2), ("s21", 1), ("s22", 0)]:
        assert_close(moments[key] / gain**degree, cheng[key])


def test_plain_covariances(cheng):
    gain, actual = BANK.compute_gain(), compute_covariances(BANK, cheng["x"])
    for key, prefix, degree in [("S1", "", 1), ("P00", "", 2), ("C01", "plain_", 2)]:
        assert_close(reorder_angles(actual[key]) / gain**degree, cheng[prefix + key])
    assert_close(reorder_angles(actual["C11"]) / gain**4, cheng["plain_C11"])


# Each case maps a result to its key in the file, and to its degree in the wavelets' gain.
@pytest.mark.parametrize(
    ("normalize", "keys"),
    [
        ("none", {"P11": ("P11", 4), "C01": ("C01", 2), "C11": ("C11", 4)}),
        ("p11", {"C01": ("C01_by_P11", -1), "C11": ("C11_by_P11", 0)}),
        (
            "p00",
            {
                "C01": ("C01_by_P00", 0),
                "C11": ("C11_by_P00", 2),
                "C01_iso": ("C01_iso", 0),
                "C11_iso": ("C11_iso", 2),
            },
        ),
    ],
)
def test_band_limited_covariances(cheng, normalize, keys):
    actual = compute_covariances(BANK, cheng["x"], None, normalize, CHENG_ANGLES, True)
    for name, (key, degree) in keys.items():
        assert_close(actual[name] / BANK.compute_gain() ** degree, cheng[key])


@pytest.mark.parametrize(
    ("pair", "normalize", "suffix", "c01_degree"), [(0, "p00", "_by_P00", 0), (1, "none", "", 2)]
)
def test_cross_covariances(cheng, pair, normalize, suffix, c01_degree):
    fields, gain = [cheng[key] for key in ("xy", "yx")[pair]], BANK.compute_gain()
    actual = compute_covariances(BANK, *fields, normalize, CHENG_ANGLES, True)
    assert_close(actual["C01"] / gain**c01_degree, cheng[f"cross_C01{suffix}"][pair])
    assert_close(actual["C11"] / gain ** (c01_degree + 2), cheng[f"cross_C11{suffix}"][pair])
    assert_close(actual["P11"] / gain**4, cheng[("P11", "y_P11")[pair]])
    assert_close(actual["Corr00"].conj() if pair else actual["Corr00"], cheng["Corr00"])
