"""The emitted NumPy module's copy of the preprocessing, against the package's."""

import runpy

import numpy as np
import pytest

import scatgraph
from scatgraph.inputs.preprocessing import find_large_offsets
from tests.support import (
    compute_errors_by_order,
    compute_reference_features,
    compute_relative_error,
    generate_noise,
    make_scattering_spec,
)

SHAPE = (18, 21)
NOISE = generate_noise(3, 1, *SHAPE).astype(float)
OFFSETS = np.array([0, 1e8, 50]).reshape(3, 1, 1, 1)
BATCHES = {
    "bool": NOISE > 0,
    "uint8": (NOISE * 20 + 128).astype(np.uint8),
    "uint16": (NOISE * 2000 + 30_000).astype(np.uint16),
    "int16": (NOISE * 2000).astype(np.int16),
    "float16": NOISE.astype(np.float16),
    "float32": NOISE.astype(np.float32),
    "uint32 with offsets": (NOISE * 9 + 99 + OFFSETS).astype(np.uint32),
    "int64 with offsets": (NOISE * 9 - OFFSETS).astype(np.int64),
    "float64 with offsets": NOISE + OFFSETS,
    "float64 near the threshold": NOISE / np.ptp(NOISE, (2, 3), keepdims=True)
    + np.reshape([98, 101, -102], OFFSETS.shape),
}


@pytest.fixture(scope="module")
def compiled():
    return scatgraph.compile(make_scattering_spec(SHAPE), "numpy")


@pytest.fixture(scope="module")
def module(compiled, tmp_path_factory):
    path = tmp_path_factory.mktemp("module") / "model.py"
    compiled.save(path)
    return runpy.run_path(str(path))


@pytest.mark.parametrize("name", BATCHES)
def test_preprocessing_matches_the_package(name, compiled, module):
    batch = BATCHES[name]
    assert list(module["find_large_offsets"](batch)) == list(find_large_offsets(batch, "float32"))
    actual, reference = module["run"](batch), compiled(batch)
    assert actual.dtype == reference.dtype
    for actual_paths, reference_paths in zip(actual, reference, strict=True):
        assert compute_relative_error(actual_paths[0], reference_paths[0]) < 1e-4
        assert compute_relative_error(actual_paths[1:], reference_paths[1:]) < 1e-4


@pytest.mark.parametrize("index", [np.s_[:0], np.s_[:, 0], np.s_[0, 0]], ids=str)
def test_array_shapes_are_read_as_in_the_package(index, compiled, module):
    np.testing.assert_allclose(module["run"](NOISE[index]), compiled(NOISE[index]), atol=1e-6)


def test_a_large_offset_costs_no_accuracy(compiled, module):
    image = NOISE[0, 0]
    reference = compute_reference_features(compiled, image)
    plain, shifted = (module["run"](image + offset)[0] for offset in (0, 1e8))
    assert compute_relative_error(shifted[0], reference[0] + 1e8) < 1e-6
    plain_errors, shifted_errors = (
        compute_errors_by_order(compiled, actual, reference, image)[1:]
        for actual in (plain, shifted)
    )
    np.testing.assert_array_less(shifted_errors, 2 * np.array(plain_errors))
