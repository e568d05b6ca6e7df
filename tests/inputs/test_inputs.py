"""Array inputs of any dtype, layout and magnitude."""

from collections import deque
from itertools import product

import numpy as np
import pytest
from PIL import Image

import scatgraph
from scatgraph.backends.tensor.lowering.strategies import STRATEGIES
from scatgraph.runtime.executable_cache import MAX_CACHED_SIZES
from tests.backends.tensor.support import TENSOR_TARGETS
from tests.support import (
    TARGETS,
    compile_layers,
    compile_scattering,
    compute_errors_by_order,
    compute_reference_features,
    compute_relative_error,
    generate_natural_image,
    generate_noise,
)

BYTES = np.random.default_rng(0).integers(0, 256, (3, 32, 32), np.uint8)


@pytest.fixture(scope="module", params=TARGETS)
def compiled_network(request):
    return compile_scattering(target=request.param)


def make_read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "images",
    [
        BYTES,
        BYTES.astype(np.uint16) * 257,
        (BYTES.astype(np.uint16) * 257).astype(">u2"),
        (BYTES / 255).astype(">f8"),
        np.asfortranarray(BYTES / 255),
        make_read_only((BYTES / 255).astype(np.float32)),
        (BYTES / 255).tolist(),
        list(BYTES),
        [BYTES[0], BYTES[1] / 255, BYTES[2][None]],
        BYTES[:, None],
        np.ma.masked_array(BYTES),
    ],
    ids=lambda images: str(getattr(images, "dtype", "list")),
)
def test_any_array_of_the_same_image(compiled_network, images):
    assert (
        compute_relative_error(
            compiled_network(images), compiled_network(BYTES.astype(np.float32) / 255)
        )
        < 1e-6
    )


def test_any_ordered_iterable_of_images(compiled_network):
    images = dict(enumerate(BYTES))
    for collection in (images.values(), deque(images.values()), iter(images.values())):
        np.testing.assert_array_equal(compiled_network(collection), compiled_network(BYTES))


@pytest.mark.parametrize("dtype", [np.float16, np.int16, np.int64, bool])
def test_other_dtypes_are_not_rescaled(compiled_network, dtype):
    images = (BYTES // 100).astype(dtype)
    np.testing.assert_array_equal(
        compiled_network(images), compiled_network(images.astype(np.float32))
    )


def test_one_image_and_no_image(compiled_network):
    assert compiled_network(BYTES[0]).shape == (1, 81, 8, 8)
    assert compiled_network(BYTES[:0]).shape == (0, 81, 8, 8)
    assert compile_scattering(channels=3)(BYTES).shape == (1, 243, 8, 8)


@pytest.mark.parametrize(
    ("target", "strategy"), [("native", None), *product(TENSOR_TARGETS, STRATEGIES)]
)
@pytest.mark.parametrize("side", [16, 190])
def test_an_empty_batch_under_each_strategy(strategy, target, side):
    then = [{"op": "pool", "mode": "max", "size": 2}, {"op": "log"}, {"op": "pool"}]
    compiled_network = compile_scattering(
        (side, side), target, strategy, scales=3, orientations=4, kind="joint", then=then
    )
    assert compiled_network(np.zeros((0, side, side))).shape == (0, 46)


@pytest.mark.parametrize("target", TARGETS)
def test_float64_throughout(target):
    image = 1 + 1e-9 * generate_noise(16, 16).astype(float)
    compiled_network = compile_scattering((16, 16), target, dtype="float64")
    assert compiled_network(image).dtype == np.float64
    assert (
        compute_relative_error(
            compiled_network(image)[0, 1:],
            compute_reference_features(compiled_network, image - 1)[1:],
        )
        < 1e-9
    )


@pytest.mark.parametrize("strategy", [None, "tiles", "direct"])
@pytest.mark.parametrize("wavelet", ["morlet", "filter_bank"])
@pytest.mark.parametrize(
    ("gain", "offset"), [(1e-20, 0), (1e20, 0), (1e36, 0), (0.01, 1e4), (1, 3e6)]
)
def test_physical_units_are_as_accurate_as_values_near_one(gain, offset, wavelet, strategy):
    image = (gain * generate_noise(32, 32).astype(float) + offset).astype(np.float32)
    compiled_network = compile_scattering(strategy=strategy, wavelet=wavelet, tolerance=1e-5)
    centred = image.astype(float) - offset
    expected_values, actual = (
        compute_reference_features(compiled_network, centred, wavelet=wavelet),
        compiled_network(image)[0],
    )
    assert compute_relative_error(actual[0], expected_values[0] + offset) < 1e-6
    assert (
        max(compute_errors_by_order(compiled_network, actual, expected_values, centred)[1:]) < 1e-4
    )


def test_each_channel_has_its_own_units():
    image = generate_noise(32, 32)
    features = compile_scattering(channels=2)(np.array([1e-20 * image, 1e20 * image])).astype(float)
    assert compute_relative_error(features[0, :81] * 1e20, features[0, 81:] / 1e20) < 1e-5


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e300])
def test_a_value_that_is_not_finite_names_its_image(compiled_network, value):
    images = np.zeros((200, 32, 32))
    images[[170, 190], 3, 4] = value
    with pytest.raises(scatgraph.InputError, match="image 170 holds NaN"):
        compiled_network(images)


def test_masked_and_complex_arrays_name_their_image(compiled_network):
    marked = np.arange(3)[:, None, None] * np.ones((32, 32)) == 2
    for images in (np.ma.masked_array(BYTES, marked), list(np.ma.masked_array(BYTES, marked))):
        with pytest.raises(scatgraph.InputError, match="image 2 has masked"):
            compiled_network(images)
    with pytest.raises(scatgraph.InputError, match="image 2 is complex"):
        compiled_network(BYTES + 1j * marked)


@pytest.mark.parametrize(
    ("fields", "shape", "message"),
    [
        ({"channels": 3}, (32, 32, 3), r"\(3, 32, 32\).*not \(32, 32, 3\).*moveaxis"),
        ({"channels": 3}, (5, 32, 32, 3), r"\(N, 3, 32, 32\).*not \(5, 32, 32, 3\)"),
        ({"fit": "resize"}, (32, 32, 2), r"\(1, 32, 32\).*not \(32, 32, 2\)"),
        ({"shape": None}, (32, 32, 4), r"\(1, H, W\).*not \(32, 32, 4\)"),
        ({"shape": None}, (5, 3, 32, 3), r"\(1, H, W\).*not \(5, 3, 32, 3\)"),
        ({}, (40, 40), "32x32, not 40x40.*input.fit"),
        ({"fit": "crop"}, (40, 30), "40x30 is too small to crop to 32x32"),
        ({"shape": None, "scales": 4}, (8, 8), "8x8 allows at most 3"),
        ({}, (1024,), "not 1-D or 3-D"),
        ({}, (1, 1, 32, 32, 32), "stack of slices is a batch"),
    ],
)
def test_wrong_shapes(fields, shape, message):
    with pytest.raises(scatgraph.InputError, match=message):
        compile_scattering(**fields)(np.zeros(shape))


def test_underflow_and_missing_files_are_rejected(compiled_network):
    pil_image = Image.fromarray(BYTES[0])
    np.testing.assert_array_equal(compiled_network(pil_image), compiled_network(BYTES[0]))
    for images, message in [
        (BYTES * 1e-50, "too small for float32"),
        ("photo.png", "photo.png: no such file"),
    ]:
        with pytest.raises(scatgraph.InputError, match=message):
            compiled_network(images)


def test_crop_is_centred():
    image = generate_noise(40, 36)
    np.testing.assert_array_equal(
        compile_scattering(fit="crop")(image), compile_scattering()(image[4:36, 2:34])
    )


@pytest.mark.parametrize("shape", [(100, 75), (20, 45), (32, 64)])
def test_resize_matches_pillow(shape):
    image = generate_natural_image(shape)
    expected_values = Image.fromarray(image).resize((24, 32), Image.Resampling.BILINEAR)
    spec = {"input": {"shape": [32, 24], "fit": "resize"}, "layers": [{"op": "concat"}]}
    assert compute_relative_error(scatgraph.compile(spec)(image)[0, 0], expected_values) < 1e-6


def test_a_spec_without_a_shape_compiles_for_each_size_and_keeps_few():
    compiled_network = compile_layers({"op": "scattering", "scales": 1, "order": 1}, shape=None)
    for side in range(6, 10 + MAX_CACHED_SIZES):
        assert compiled_network(generate_noise(side, 7)).shape == (1, 9, (side + 1) // 2, 4)
    assert len(compiled_network.paths) == 9
    assert (
        compiled_network._model.executables.get_executable.cache_info().currsize <= MAX_CACHED_SIZES
    )
