"""`pool` with a stride, against PyTorch's pooling."""

import pickle
import runpy

import numpy as np
import onnxruntime
import pytest
import torch
from torch.nn import functional

from scatgraph import SpecError
from scatgraph.spec import Pool
from tests.support import TARGETS, compile_layers, generate_noise

REFERENCES = {"mean": functional.avg_pool2d, "max": functional.max_pool2d}
CELLS = [(3, 2), ([4, 2], [1, 2]), ([2, 5], [4, 3])]


def compute_reference(images, mode, size, stride):
    return REFERENCES[mode](torch.as_tensor(images), size, stride, ceil_mode=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mode", REFERENCES)
@pytest.mark.parametrize(("size", "stride"), CELLS)
def test_stride_matches_pytorch(mode, size, stride, target):
    images = generate_noise(2, 1, 13, 18) - 2
    layer = {"op": "pool", "mode": mode, "size": size, "stride": stride}
    actual = compile_layers(layer, shape=(13, 18), target=target)(images)
    np.testing.assert_allclose(actual, compute_reference(images, mode, size, stride), atol=1e-5)


@pytest.mark.parametrize("mode", REFERENCES)
@pytest.mark.parametrize(("size", "stride"), CELLS)
def test_stride_in_free_size_models(mode, size, stride, tmp_path):
    net = compile_layers({"op": "pool", "mode": mode, "size": size, "stride": stride}, shape=None)
    net.save(tmp_path / "net.onnx")
    net.save(tmp_path / "net.py")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    run_module = runpy.run_path(str(tmp_path / "net.py"))["run"]
    for shape in (4, 5), (13, 18), (14, 19), (39, 44):
        images = np.float32(generate_noise(2, 1, *shape) - 2)
        expected = compute_reference(images, mode, size, stride)
        np.testing.assert_allclose(session.run(None, {"image": images})[0], expected, atol=1e-5)
        np.testing.assert_allclose(run_module(images), expected, atol=1e-5)


@pytest.mark.parametrize("mode", REFERENCES)
def test_gradient_of_overlapping_cells(mode):
    images = torch.tensor(generate_noise(2, 1, 8, 9), dtype=torch.float32, requires_grad=True)
    net = compile_layers({"op": "pool", "mode": mode, "size": 3, "stride": 2}, shape=(8, 9))
    actual, expected = (
        torch.autograd.grad(pooled.square().sum(), images)[0]
        for pooled in (net.torch()(images), compute_reference(images, mode, 3, 2))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_stride_defaults_to_size():
    images = generate_noise(1, 1, 7, 11)
    default, explicit = (
        compile_layers({"op": "pool", "size": 3} | fields, shape=(7, 11))(images)
        for fields in ({}, {"stride": [3, 3]})
    )
    np.testing.assert_array_equal(default, explicit)


def test_stride_needs_a_numeric_size():
    with pytest.raises(SpecError, match="`stride` needs a numeric `size`"):
        compile_layers({"op": "pool", "stride": 2})


def test_pickle_without_stride_gets_the_default():
    stored = Pool(size=2)
    del stored.__dict__["stride"]
    assert pickle.loads(pickle.dumps(stored)) == Pool(size=2)
