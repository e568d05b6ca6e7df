"""`center` against SciPy's Gaussian filter, and `crop` against slicing."""

import runpy

import numpy as np
import onnxruntime
import pytest
from scipy import ndimage

from scatgraph import SpecError
from tests.support import TARGETS, compile_layers, generate_noise

POOL = {"op": "pool", "size": 2}
LAYERS = POOL, {"op": "center", "deviation": 9, "fraction": 0.8}, {"op": "crop", "margin": 2}


def compute_reference(images, mode="reflect"):
    *leading, height, width = images.shape
    maps = images.reshape(*leading, height // 2, 2, width // 2, 2).mean(axis=(-3, -1))
    mean = ndimage.gaussian_filter(maps, 4.5, mode=mode, truncate=8, axes=(-2, -1))
    return (maps - 0.8 * mean)[..., 2:-2, 2:-2]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("boundary", "mode"), [("zero", "reflect"), ("periodic", "wrap")])
def test_layers_match_the_reference(boundary, mode, target):
    images = generate_noise(2, 3, 14, 52) + 1
    net = compile_layers(*LAYERS, shape=(14, 52), channels=3, target=target, boundary=boundary)
    np.testing.assert_allclose(net(images), compute_reference(images, mode), atol=2e-4)


def test_layers_in_free_size_models(tmp_path):
    net = compile_layers(*LAYERS, shape=None)
    net.save(tmp_path / "net.onnx")
    net.save(tmp_path / "net.py")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    run_module = runpy.run_path(str(tmp_path / "net.py"))["run"]
    for shape in (10, 12), (90, 34):
        images = np.float32(generate_noise(2, 1, *shape) + 1)
        expected = compute_reference(images)
        np.testing.assert_allclose(session.run(None, {"image": images})[0], expected, atol=2e-4)
        np.testing.assert_allclose(run_module(images), expected, atol=2e-4)


def test_resize_to_the_input_extends_a_cropped_map():
    images = generate_noise(1, 1, 9, 12)
    net = compile_layers({"op": "crop", "margin": 2}, {"op": "resize", "size": "input"}, shape=None)
    expected = np.pad(images[0, 0, 2:-2, 2:-2], 2, mode="edge")
    np.testing.assert_allclose(net(images)[0, 0], expected, atol=1e-6)


def test_margin_must_leave_a_sample():
    with pytest.raises(SpecError, match="a margin of 4 leaves nothing"):
        compile_layers({"op": "crop", "margin": 4}, shape=(8, 20))
