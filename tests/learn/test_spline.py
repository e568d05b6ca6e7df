"""`ridge` with the polyharmonic kernel, against the spline's own linear system."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import scatgraph
from tests.learn.test_heads import make_vector_spec, to_images

SPLINE = {"op": "ridge", "kernel": "polyharmonic"}


def test_spline_solves_the_smoothing_system(tmp_path):
    generator = np.random.default_rng(0)
    vectors, targets = 3 + generator.random((40, 6)), generator.standard_normal((30, 2))
    vectors[1] = vectors[0]
    points = vectors / vectors[:30].std(axis=0) / np.sqrt(6)
    kernel = -((cdist(points, points[:30], "sqeuclidean") + 1e-4) ** 0.75)
    design = np.column_stack([kernel, np.ones(40)])
    system = np.vstack([design[:30] + 0.2 * np.eye(30, 31), [1] * 30 + [0]])
    expected = design @ np.linalg.solve(system, np.vstack([targets, [0, 0]]))

    spec = make_vector_spec(SPLINE | {"penalty": 0.2})
    network = scatgraph.fit(spec, to_images(vectors[:30]), targets)
    network.save(tmp_path / "model.onnx")
    for each in network, scatgraph.load(tmp_path / "model.onnx", target="onnx"):
        np.testing.assert_allclose(each.predict(to_images(vectors)), expected, atol=1e-7)


@pytest.mark.parametrize("center_count", [1024, 150])
def test_spline_fits_a_product_of_features(center_count, monkeypatch):
    monkeypatch.setattr("scatgraph.learn.spline._MAX_CENTERS", center_count)
    vectors = np.random.default_rng(0).uniform(-1, 1, (400, 6))
    images, targets = to_images(vectors), vectors[:, 0] * vectors[:, 1]
    linear, spline = (
        scatgraph.evaluate(make_vector_spec(head), images, targets, train_per_class=300).r2
        for head in ({"op": "ridge"}, SPLINE)
    )
    assert linear < 0.1
    assert spline > 0.9


def test_identical_examples_give_the_mean_target():
    images = to_images(np.ones((4, 6)))
    network = scatgraph.fit(make_vector_spec(SPLINE), images, [1.0, 2.0, 3.0, 6.0])
    np.testing.assert_allclose(network.predict(images * 2), 3)
