"""The bundled specs of published networks, against PyTorch, Pillow and the reference transform."""

import numpy as np
import pytest
import torch
from PIL import Image
from ruamel.yaml import YAML
from torch.nn import functional

import scatgraph
from tests.conftest import ROOT
from tests.reference import ReferenceNetwork
from tests.support import TARGETS, compute_relative_error, generate_natural_image, generate_noise


def read_spec(name):
    return YAML(typ="safe").load(ROOT / "specs" / f"{name}.yaml")


def crop_center(images, size):
    start = (images.shape[-1] - size) // 2
    return images[..., start : start + size, start : start + size]


def apply_relu_and_pool(maps):
    return functional.max_pool2d(maps.relu(), 3, 2, ceil_mode=True)


def compute_zf_reference(images, weights):
    maps = images
    for name, padding in ("conv1", 1), ("conv2", 0):
        depthwise, pointwise = weights[f"{name}/depthwise"], weights[f"{name}/pointwise"]
        maps = functional.conv2d(maps, depthwise, None, 2, padding, groups=maps.shape[1])
        maps = apply_relu_and_pool(functional.conv2d(maps, pointwise))
    return maps


def compute_dsp_cnn_reference(images, weights):
    copies = []
    for size in 32, 46, 64:
        region = crop_center(images, size)
        maps = functional.interpolate(region, 32, mode="bilinear", antialias=True)
        for name in "dsp/conv1", "dsp/conv2":
            weight, bias = weights[f"{name}/weight"], weights[f"{name}/bias"]
            maps = apply_relu_and_pool(functional.conv2d(maps, weight, bias, padding="same"))
        copies.append(maps.flatten(1))
    return torch.stack(copies).mean(0)


CONVOLUTIONAL_REFERENCES = {
    "zf_separable": compute_zf_reference,
    "dsp_cnn": compute_dsp_cnn_reference,
}


@pytest.mark.parametrize(
    ("changes", "expected_counts"),
    [
        ({}, [1740, 107_904]),
        ({"multiplier": 8}, [3480, 215_808]),
        ({"op": "conv", "multiplier": None}, [14_112, 614_400]),
    ],
)
def test_zf_parameter_counts_match_table_6_1(changes, expected_counts):
    """The table truncates the second layer's counts to 107k, 215k and 614k."""
    spec = read_spec("zf_separable")
    for index in 0, 3:
        fields = spec["layers"][index] | changes
        spec["layers"][index] = {key: value for key, value in fields.items() if value is not None}
    weights = scatgraph.compile(spec, "numpy").weights
    counts = [
        sum(array.size for key, array in weights.items() if key.startswith(name))
        for name in ("conv1/", "conv2/")
    ]
    assert counts == expected_counts


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("name", "output_shape"), [("zf_separable", (256, 13, 13)), ("dsp_cnn", (2048,))]
)
def test_convolutional_specs_match_pytorch(name, output_shape, target):
    net = scatgraph.compile(read_spec(name), target)
    images = generate_noise(1, 3, *net.spec.input.shape)
    weights = {key: torch.tensor(array) for key, array in net.weights.items()}
    expected = CONVOLUTIONAL_REFERENCES[name](torch.tensor(images), weights)
    assert expected.shape[1:] == output_shape
    assert compute_relative_error(net(images), expected) < 1e-5


@pytest.mark.parametrize("name", CONVOLUTIONAL_REFERENCES)
def test_a_training_step_matches_pytorch_and_its_weights_reload(name, tmp_path):
    spec = read_spec(name) | {"dtype": "float64"}
    spec["input"]["shape"] = [64, 64]
    net, images = scatgraph.compile(spec), torch.tensor(generate_noise(2, 3, 64, 64)).double()
    module, compute_reference = net.torch(), CONVOLUTIONAL_REFERENCES[name]
    weights = {key: torch.tensor(array, requires_grad=True) for key, array in net.weights.items()}
    for features, parameters in (
        (module(images), module.parameters()),
        (compute_reference(images, weights), weights.values()),
    ):
        features.square().sum().backward()
        torch.optim.SGD(parameters, lr=1e-3).step()
    trained = module.network()
    for key, initial in net.weights.items():
        expected_update = weights[key].detach().numpy() - initial
        assert compute_relative_error(trained.weights[key] - initial, expected_update) < 1e-8

    trained.save_weights(tmp_path / "weights.npz")
    for layer in spec["layers"][0].get("layers", spec["layers"]):
        if layer["op"].endswith("conv"):
            layer["weights"] = str(tmp_path / "weights.npz")
    expected = compute_reference(images, weights).detach()
    assert compute_relative_error(scatgraph.compile(spec)(images.numpy()), expected) < 1e-8


@pytest.mark.parametrize("target", TARGETS)
def test_dsp_sift_is_the_mean_of_l1_normalized_first_orders(target):
    patch, histograms = generate_natural_image((64, 64)), []
    for size in 24, 34, 44, 54, 64:
        region = Image.fromarray(crop_center(patch, size)).resize((8, 8), Image.Resampling.BILINEAR)
        maps = ReferenceNetwork(scales=1).compute_scattering(np.array(region, float), order=1)
        histogram = np.ravel([maps[frozenset({("j1", 0), ("theta1", t)})] for t in range(8)])
        histograms.append(histogram / histogram.sum())
    net = scatgraph.compile(read_spec("dsp_sift"), target)
    descriptors = net(np.stack([patch, 0.5 * patch + 0.2])[:, None])
    assert descriptors.shape == (2, 128)
    for descriptor in descriptors:
        assert compute_relative_error(descriptor, np.mean(histograms, axis=0)) < 1e-4


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["patches", "dsp_sift"])
def test_constant_regions_do_not_contribute_to_a_descriptor(name, target):
    patches = np.full((2, 1, 64, 64), 0.77, np.float32)
    patches[1, 0, :5] = generate_natural_image((5, 64))  # outside the region of 54 pixels
    spec = read_spec(name)
    constant, bordered = scatgraph.compile(spec, target)(patches)
    spec["layers"][0]["sizes"] = [64]
    assert not constant.any()
    largest = scatgraph.compile(spec, target)  # another plan, so equal only to the tolerance
    assert compute_relative_error(bordered, largest(patches)[1]) < largest.spec.tolerance
