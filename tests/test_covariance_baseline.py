"""The baseline of the covariance benchmark computes the reference formulas."""

import numpy as np
import torch

from benchmarks.covariance_baseline import TorchCovariances
from tests.reference import ReferenceNetwork, compute_covariances
from tests.support import generate_noise


def test_baseline_matches_the_reference():
    bank, field = ReferenceNetwork(3, 4, boundary="periodic"), np.exp(generate_noise(48, 37))
    expected = compute_covariances(bank, field, normalize="p00", band_limited=True)
    actual = TorchCovariances(field.shape, 3, 4, bank.compute_gain())(torch.tensor(field))
    for key in ("S1", "P00"):
        np.testing.assert_allclose(actual[key], expected[key], rtol=1e-5)
    for j in range(3):
        c01 = expected["C01"][: j + 1, j].transpose(2, 0, 1).reshape(4, -1)
        np.testing.assert_allclose(actual["C01"][j].numpy(force=True), c01, atol=1e-6)
        c11 = expected["C11"][: j + 1, : j + 1, j].transpose(4, 0, 2, 1, 3)
        c11 = c11.reshape(actual["C11"][j].shape)
        is_defined = ~np.isnan(c11)
        np.testing.assert_allclose(actual["C11"][j].numpy()[is_defined], c11[is_defined], atol=1e-7)
