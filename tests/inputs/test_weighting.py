"""The forms in which weights and masks reach a network."""

import pickle

import dask.array as da
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from typer.testing import CliRunner

import scatgraph
from scatgraph.cli.main import app
from scatgraph.errors import InputError, ScatgraphError
from scatgraph.sklearn import ScatteringTransformer
from tests.support import generate_gratings, generate_noise

LAYER = {"op": "scattering", "scales": 1, "orientations": 2, "order": 1, "average": "global"}
SPEC = {"input": {"weight": True}, "layers": [LAYER]}
IMAGES = generate_noise(3, 12, 16)
PIXELS = np.random.default_rng(0).integers(1, 256, IMAGES.shape, np.uint8)
IS_VALID = np.ones(IMAGES.shape, bool)
IS_VALID[0, :4, :5] = IS_VALID[1, 5:8, 6:] = IS_VALID[2, 9, 9] = False
NAN_IMAGES = np.where(IS_VALID, IMAGES, np.nan)


@pytest.fixture(scope="module")
def network():
    return scatgraph.compile(SPEC, "numpy")


@pytest.fixture(scope="module")
def expected(network):
    features = network(IMAGES, weight=IS_VALID)
    np.testing.assert_allclose(features[:, 0], np.nanmean(NAN_IMAGES, axis=(1, 2)), atol=1e-6)
    return features


@pytest.mark.parametrize(
    ("images", "weight"),
    [
        (NAN_IMAGES, None),
        (list(NAN_IMAGES), np.ones((12, 16))),
        (np.ma.MaskedArray(np.where(IS_VALID, IMAGES, np.inf), ~IS_VALID), None),
        (IMAGES, 1e-200 * IS_VALID[:, None]),
        (IMAGES, np.ma.MaskedArray(np.ones(IMAGES.shape), ~IS_VALID)),
        (IMAGES, [Image.fromarray(each) for each in IS_VALID]),
        (da.from_array(NAN_IMAGES, (2, 6, 16)), None),
        (da.from_array(IMAGES, (2, 12, 16)), IS_VALID),
        (da.from_array(IMAGES, (2, 12, 16)), da.from_array(IS_VALID, (1, 6, 8))),
        (da.ma.masked_array(da.from_array(IMAGES), ~IS_VALID), np.ones((12, 16))),
    ],
)
def test_forms_of_a_mask_agree(images, weight, network, expected):
    np.testing.assert_allclose(np.asarray(network(images, weight=weight)), expected, atol=1e-6)


def test_one_weight_serves_every_image(network):
    repeated = network(IMAGES, weight=IS_VALID[[0, 0, 0]])
    np.testing.assert_array_equal(network(IMAGES, weight=IS_VALID[0]), repeated)
    np.testing.assert_allclose(
        network(da.from_array(IMAGES, (2, -1, -1)), IS_VALID[0]), repeated, atol=1e-6
    )


def test_images_of_several_sizes_take_their_own_weights(network, expected):
    images, weights = [IMAGES[0], IMAGES[1].T, IMAGES[2]], [IS_VALID[0], IS_VALID[1].T, IS_VALID[2]]
    np.testing.assert_allclose(network(images, weight=weights)[:, 0], expected[:, 0], atol=1e-6)


def test_masked_integers_keep_their_white_level(network):
    expected = network(PIXELS / 255, weight=IS_VALID)
    np.testing.assert_allclose(network(np.ma.MaskedArray(PIXELS, ~IS_VALID)), expected, atol=1e-6)
    rgb = np.ma.stack([np.ma.MaskedArray(PIXELS, ~IS_VALID), PIXELS, PIXELS], axis=-1)
    np.testing.assert_allclose(network(rgb), expected, atol=1e-6)


def test_declared_missing_value_is_masked(network, tmp_path):
    for index, pixels in enumerate(PIXELS * IS_VALID):
        tifffile.imwrite(tmp_path / f"{index}.tif", pixels, extratags=[(42113, "s", 0, "0", True)])
    expected = network(PIXELS, weight=IS_VALID)
    np.testing.assert_array_equal(network(tmp_path), expected)
    network.save(model := tmp_path / "model.py")
    arguments = ["run", model, *sorted(tmp_path.glob("*.tif")), "-o", tmp_path / "out.npy"]
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, atol=1e-6)


def test_values_in_holes_do_not_decide_the_float64_rerun(network):
    images = IMAGES.astype(float) + 1e7
    features = network(np.where(IS_VALID, images, -1e300), weight=IS_VALID)
    np.testing.assert_array_equal(features, network(images, weight=IS_VALID))
    np.testing.assert_allclose(features[:, 1:], network(NAN_IMAGES)[:, 1:], rtol=1e-4)


@pytest.mark.parametrize("fit", ["crop", "resize"])
def test_weight_follows_the_fit(fit):
    spec = {"input": {"weight": True, "shape": (8, 10), "fit": fit}, "layers": [LAYER]}
    net = scatgraph.compile(spec, "numpy")
    images, weight = np.where(IS_VALID, 5, np.float32(np.inf)), IS_VALID * np.abs(IMAGES)
    np.testing.assert_allclose(net(images, weight=weight), [[5, 0, 0]] * 3, atol=1e-5)
    on_tensors = net.torch()(torch.tensor(NAN_IMAGES), 1e-60 * np.abs(IMAGES, dtype=float))
    np.testing.assert_allclose(on_tensors, net(IMAGES, weight=weight), atol=1e-5)


@pytest.mark.parametrize(
    ("images", "weight", "message"),
    [
        (IMAGES, -np.ones((12, 16)), "cannot be negative"),
        (IMAGES, np.where(IS_VALID, 1, np.nan), "map 0 of `weight` holds NaN"),
        (IMAGES, np.zeros((12, 16)), "zero everywhere"),
        (NAN_IMAGES, ~IS_VALID[1], "image 1 has no valid pixel"),
        (IMAGES, IS_VALID[:2], "2 maps for 3 images"),
        (IMAGES, IS_VALID[:0], "has no maps"),
        (IMAGES, np.ones((16, 12)), "image 0 is 12x16, but its `weight` is 16x12"),
        (IMAGES, np.ones((3, 2, 12, 16)), "one channel"),
    ],
)
def test_invalid_weights_are_refused(images, weight, message, network):
    with pytest.raises(InputError, match=message):
        network(images, weight=weight)
    with pytest.raises(InputError, match=message):
        network.torch()(torch.tensor(images), torch.tensor(weight))


@pytest.mark.parametrize(
    ("images", "weight"),
    [(NAN_IMAGES, None), (np.ma.masked_invalid(NAN_IMAGES), None), (IMAGES, IS_VALID)],
)
def test_masks_need_a_spec_that_takes_a_weight(images, weight):
    with pytest.raises(InputError, match=r"set `input\.weight: true`"):
        scatgraph.compile({"layers": [LAYER]}, "numpy")(images, weight=weight)


def test_single_input_interfaces_are_refused(network, tmp_path):
    with pytest.raises(ScatgraphError, match="no second input"):
        network.save(tmp_path / "model.onnx", input_format="uint8_nhwc")
    with pytest.raises(ScatgraphError, match="takes no `OrtValue`"):
        scatgraph.compile(SPEC, "onnx").to_device(IMAGES)


def test_run_takes_a_weight_file(network, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network.save("model.py")
    np.save("images.npy", IMAGES)
    np.save("weight.npy", IS_VALID[1])
    command = "run model.py images.npy --target numpy --weight weight.npy -o"
    CliRunner().invoke(app, f"{command} out.npy", catch_exceptions=False)
    np.testing.assert_array_equal(np.load("out.npy"), network(IMAGES, weight=IS_VALID[1]))
    assert CliRunner().invoke(app, f"{command} weight.npy").exit_code
    np.testing.assert_array_equal(np.load("weight.npy"), IS_VALID[1])


def test_classifier_fits_images_with_nan_pixels():
    images, labels = generate_gratings(6, side=16)
    images = 0.5 + images / 5
    images[::2, 3:8, 4:9] = np.nan
    layers = [{**LAYER, "scales": 2}, {"op": "standardize", "per": "feature"}, {"op": "nearest"}]
    net = scatgraph.fit({**SPEC, "layers": layers}, images[:9], labels[:9])
    restored = pickle.loads(pickle.dumps(net))
    assert restored.predict(images[9:]).tolist() == labels[9:].tolist()
    with pytest.raises(InputError, match="the model was fitted on"):
        net.predict(255 * images[:1])


def test_transformer_keeps_the_mask(expected):
    features = ScatteringTransformer(SPEC).fit_transform(np.ma.MaskedArray(IMAGES, ~IS_VALID))
    np.testing.assert_allclose(features, expected, atol=1e-4)
