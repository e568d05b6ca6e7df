"""One ONNX graph for images of any size, in plain onnxruntime."""

import json
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import scatgraph
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.verification import compare_with_reference
from tests.conftest import ROOT
from tests.support import (
    compile_layers,
    compile_scattering,
    compute_errors_by_order,
    compute_reference_features,
    compute_relative_error,
    generate_gratings,
    generate_noise,
)

# Every combination of odd and even sides, at each of the first scales.
SIZES = [(16, 16), (17, 42), (38, 19), (45, 71)]
SCATTERING = {"op": "scattering", "scales": 2, "orientations": 3}
GLOBAL = SCATTERING | {"average": "global"}


def open_session(net, path, **options):
    net.save(path, **options)
    return onnxruntime.InferenceSession(path)


def read_input_metadata(path):
    entries = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    return json.loads(entries["scatgraph.input"])


@pytest.fixture(scope="module")
def textures(tmp_path_factory):
    images, labels = generate_gratings(3, 48)
    net = scatgraph.fit(ROOT / "specs/textures.yaml", (images / 6 + 0.5).clip(0, 1), labels)
    net.save(path := tmp_path_factory.mktemp("free") / "textures.onnx", input_format="uint8_nhwc")
    return net, path


@pytest.mark.parametrize(
    "fields",
    [
        {"scales": 4, "orientations": 3},
        {"scales": 3, "orientations": 2, "boundary": "zero", "wavelet": "gabor"},
        {"kind": "joint", "orientations": 4},
        {"kind": "product", "orientations": 4, "average": "global"},
        {"kind": "separable", "orientations": 4, "wavelet": "filter_bank", "scales": 3},
        {"orientations": 2, "oversampling": 1, "dtype": "float64", "tolerance": 1e-8},
    ],
    ids=str,
)
def test_each_size_matches_the_reference(fields, tmp_path):
    net = compile_scattering(None, **fields)
    session = open_session(net, tmp_path / "net.onnx")
    for size in SIZES:
        images = generate_noise(2, 1, *size).astype(net.spec.dtype)
        (features,) = session.run(None, {"image": images})
        expected = compute_reference_features(net, images[1, 0].astype(float), **fields)
        assert (
            max(compute_errors_by_order(net, features[1], expected, images[1])) < net.spec.tolerance
        )


@pytest.mark.parametrize(
    "layers",
    [
        [{"op": "color", "to": "yuv"}, SCATTERING, {"op": "normalize", "by": "parent"}],
        [SCATTERING, {"op": "normalize", "by": "l1"}, {"op": "normalize", "by": "sqrt"}],
        [{"op": "normalize", "by": "l2"}, {"op": "pool", "size": [2, 3]}, {"op": "standardize"}],
        [{"op": "pool", "size": [3, 4], "mode": "max"}, {"op": "log"}],
        [{"op": "relu"}, {"op": "pool", "mode": "max"}],
        [{"op": "conv", "out_channels": 2, "kernel": [2, 3], "stride": 2, "padding": "same"}],
        [{"op": "separable_conv", "out_channels": 4, "kernel": 3, "multiplier": 2}],
        [{"op": "resize", "size": [20, 30]}, SCATTERING, {"op": "flatten"}],
        [{"op": "domain_size_pool", "sizes": [9, 16], "layers": [SCATTERING]}],
        [{"op": "dilations", "factors": [0.8, 1, 1.5], "layers": [GLOBAL]}, {"op": "relu"}],
    ],
    ids=lambda layers: "+".join(layer["op"] for layer in layers),
)
def test_each_layer_matches_its_fixed_size_graph(layers, tmp_path):
    net = compile_layers(*layers, shape=None, channels=3)
    session = open_session(net, tmp_path / "net.onnx")
    for size in SIZES:
        images = generate_noise(2, 3, *size)
        assert compute_relative_error(session.run(None, {"image": images})[0], net(images)) < 1e-4


def test_a_fitted_model_takes_photos_of_any_size(textures):
    net, path = textures
    session, generator = onnxruntime.InferenceSession(path), np.random.default_rng(0)
    for size in generator.integers(40, 90, (3, 2)):
        photo = generator.integers(0, 256, (*size, 3), np.uint8)
        (scores,) = session.run(None, {"image": photo[None]})
        assert compute_relative_error(scores, net(photo)) < 1e-4


def test_an_image_that_is_too_small_is_an_error(textures):
    net, path = textures
    metadata, session = read_input_metadata(path), onnxruntime.InferenceSession(path)
    assert (metadata["shape"], metadata["min_shape"]) == ([48, 48], [40, 40])
    for size in (39, 50), (50, 39):
        with pytest.raises(Exception, match="the image size must be from 40x40"):
            session.run(None, {"image": np.zeros((1, *size, 1), np.uint8)})
        for network in net, scatgraph.load(path, target="onnx"):
            with pytest.raises(scatgraph.InputError, match="does not suit"):
                network(np.zeros(size))


def test_verification_tries_several_sizes(tmp_path):
    compile_scattering(None, orientations=2).save(path := tmp_path / "net.onnx")
    results = compare_with_reference(CompiledModel.load(path, "onnx"))
    assert all(result.is_within_limit for result in results)
    assert len({result.part.split(",")[0] for result in results}) == 4


def test_loading_and_pickling_keep_the_size_free(tmp_path):
    net = compile_scattering(None, orientations=2)
    net.save(tmp_path / "first.onnx")
    loaded = pickle.loads(pickle.dumps(scatgraph.load(tmp_path / "first.onnx")))
    session, images = open_session(loaded, tmp_path / "second.onnx"), generate_noise(1, 1, 21, 50)
    assert compute_relative_error(session.run(None, {"image": images})[0], net(images)) < 1e-4
    stored_graph = scatgraph.load(tmp_path / "second.onnx", target="onnx")
    assert stored_graph(images[:0]).shape == net(images[:0]).shape == (0, 9, 6, 13)


def test_the_kernel_library_takes_any_size(tmp_path):
    net = compile_scattering(None, kind="joint", orientations=4)
    plain = open_session(net, tmp_path / "net.onnx", kernel_library=True)
    options = onnxruntime.SessionOptions()
    options.register_custom_ops_library(str(tmp_path / "net.kernels.so"))
    accelerated = onnxruntime.InferenceSession(tmp_path / "net.onnx", options)
    for size in SIZES:
        feed = {"image": generate_noise(3, 1, *size)}
        (expected,), (features,) = plain.run(None, feed), accelerated.run(None, feed)
        # The two round differently, so equality would mean that the library did not run.
        assert 0 < compute_relative_error(features, expected) < 1e-4


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"convention": "kymatio"}, "kymatio"),
        ({"wavelet": "cauchy"}, "cauchy wavelets"),
        ({"boundary": "periodic"}, "periodic boundary"),
        ({"then": [{"op": "flatten"}]}, "fixed size"),
    ],
)
def test_a_network_that_needs_one_size_asks_for_it(fields, reason, tmp_path):
    with pytest.raises(scatgraph.SpecError, match=f"{reason}.*--shape"):
        compile_scattering(None, **fields).save(tmp_path / "net.onnx")


@pytest.mark.parametrize(("layer", "shape"), [(SCATTERING, None), (GLOBAL, (24, 24))])
def test_a_classifier_of_maps_or_a_given_shape_fixes_the_size(layer, shape, tmp_path):
    net = scatgraph.fit({"layers": [layer, {"op": "nearest"}]}, *generate_gratings(2), shape=shape)
    session = open_session(net, tmp_path / "net.onnx")
    assert session.get_inputs()[0].shape == ["batch", 1, 24, 24]
    assert read_input_metadata(tmp_path / "net.onnx")["min_shape"] is None
