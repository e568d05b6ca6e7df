"""Colour, resizing, standardising, normalising, and networks over several copies."""

import numpy as np
import pytest
from PIL import Image

import scatgraph
from tests.support import (
    TARGETS,
    compile_layers,
    compile_scattering,
    compute_relative_error,
    generate_natural_image,
    generate_noise,
)

IMAGES = generate_noise(2, 3, 32, 32)
GLOBAL_SCATTERING = {"op": "scattering", "scales": 2, "orientations": 4, "average": "global"}


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


def resize_with_pillow(image, height, width):
    return np.array(Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR))


def test_color(target):
    red, green, blue = IMAGES.transpose(1, 0, 2, 3)
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    yuv = np.stack([luma, 0.492099 * (blue - luma), 0.877318 * (red - luma)], axis=1)
    assert (
        compute_relative_error(
            compile_layers({"op": "color", "to": "YUV"}, channels=3, target=target)(IMAGES), yuv
        )
        < 1e-5
    )
    net = compile_layers({"op": "color"}, GLOBAL_SCATTERING, channels=3, target=target)
    assert compute_relative_error(net(IMAGES), compile_layers(GLOBAL_SCATTERING)(luma)) < 1e-5
    assert len(net.paths) == 25


def test_color_after_scattering_and_beside_other_channels(target):
    grey, both = {"op": "color", "name": "g"}, {"op": "concat", "from": ["g", "s"]}
    net = compile_layers(GLOBAL_SCATTERING | {"name": "s"}, grey, both, channels=3, target=target)
    images = IMAGES * np.array([1, 100, 0.1], np.float32)[:, None, None]
    coefficients = compile_layers(GLOBAL_SCATTERING, channels=3)(images)
    luma = np.tensordot(coefficients.reshape(2, 3, -1), [0.299, 0.587, 0.114], (1, 0))
    assert compute_relative_error(net(images), np.hstack([luma, coefficients])) < 1e-5
    assert net.paths.where(branch="s", plane=2) == list(range(75, 100))


@pytest.mark.parametrize("size", [[11, 20], [50, 32]])
def test_resize(size, target):
    net = compile_layers({"op": "resize", "size": size}, target=target)
    assert (
        compute_relative_error(net(IMAGES[0, 0])[0, 0], resize_with_pillow(IMAGES[0, 0], *size))
        < 1e-6
    )


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (1e-25, 0), (1e25, 0), (1, 1e5)])
def test_standardize_each_image(gain, offset, target):
    images = (gain * IMAGES.astype(float) + offset).astype(np.float32).astype(float)
    centred = images - images.mean(axis=(1, 2, 3), keepdims=True)
    net = compile_layers({"op": "standardize"}, channels=3, target=target)
    assert (
        compute_relative_error(net(images), centred / centred.std(axis=(1, 2, 3), keepdims=True))
        < 1e-6
    )
    assert not net(np.full((3, 32, 32), 0.3 * gain)).any()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("layer", "function"),
    [
        ({"op": "relu"}, lambda x: np.maximum(x, 0)),
        ({"op": "normalize", "by": "sqrt"}, lambda x: np.sign(x) * np.sqrt(abs(x))),
        ({"op": "normalize", "by": "L1"}, lambda x: x / abs(x).sum()),
        ({"op": "normalize", "by": "l2"}, lambda x: x / np.linalg.norm(x)),
    ],
)
def test_functions_of_each_image(layer, function, dtype, target):
    coefficients = compile_scattering(channels=3)(IMAGES).astype(float)
    net = compile_scattering(target=target, channels=3, dtype=dtype, then=[layer])
    assert compute_relative_error(net(IMAGES), [*map(function, coefficients)]) < 1e-4
    assert not net(0 * IMAGES).any()


@pytest.mark.parametrize("kind", ["translation", "joint"])
def test_normalize_by_parent(kind, target):
    fields = {"scales": 3, "order": 3, "orientations": 4, "kind": kind}
    net = compile_scattering(target=target, then=[{"op": "normalize", "by": "parent"}], **fields)
    coefficients = compile_scattering(**fields)(IMAGES[0, 0])[0]
    expected = coefficients.copy()
    for index, path in enumerate(net.paths):
        if (order := path["order"]) > 1:
            earlier = {k: v for k, v in path.items() if k[-1].isdigit() and int(k[-1]) < order}
            (parent,) = net.paths.where(order=order - 1, **earlier)
            expected[index] /= coefficients[parent] + 0.1 * abs(coefficients).mean()
    assert compute_relative_error(net(IMAGES[0, 0])[0], expected) < 1e-4
    assert not net(0 * IMAGES[0, 0]).any()


def test_dilations_average_the_network_over_downscaled_copies(target):
    image, inner = generate_natural_image((60, 45)), [GLOBAL_SCATTERING, {"op": "log"}]
    net = compile_layers(
        {"op": "dilations", "factors": [1, 1.5, 3], "layers": inner}, shape=None, target=target
    )
    single = compile_layers(*inner, shape=None)
    copies = [image, resize_with_pillow(image, 40, 30), resize_with_pillow(image, 20, 15)]
    assert compute_relative_error(net(image)[0], single(copies).mean(axis=0)) < 1e-5


def test_domain_size_pool_averages_over_centred_regions(target):
    image, inner = generate_natural_image((32, 40)), {"op": "scattering", "scales": 2}
    pool = {"op": "domain_size_pool", "sizes": [16, 24, 32], "layers": [inner]}
    regions = [
        image[8:24, 12:28],
        resize_with_pillow(image[4:28, 8:32], 16, 16),
        resize_with_pillow(image[:, 4:36], 16, 16),
    ]
    expected = compile_scattering((16, 16))(regions).mean(axis=0)
    assert (
        compute_relative_error(
            compile_layers(pool, shape=(32, 40), target=target)(image)[0], expected
        )
        < 1e-5
    )


def make_dilations(*inner):
    return {"op": "dilations", "factors": [1, 2], "layers": inner}


@pytest.mark.parametrize(
    ("layer_specs", "message"),
    [
        ([{"op": "color", "to": "yuv"}], "3 channels of RGB, not 1"),
        ([make_dilations({"op": "scattering", "scales": 2})], "different sizes"),
        (
            [make_dilations(GLOBAL_SCATTERING | {"scales": 5})],
            r"layers\[0\].layers\[0\].scales.*16x16 allows at most 4",
        ),
        ([make_dilations({"op": "spatial", "J": 2})], r"layers\[0\].layers\[0\].J.*'scales'"),
        ([make_dilations(GLOBAL_SCATTERING, {"op": "nearest"})], "goes after 'dilations'"),
        ([make_dilations(make_dilations(GLOBAL_SCATTERING))], "cannot be nested"),
        (
            [{"op": "domain_size_pool", "sizes": [33], "layers": [GLOBAL_SCATTERING]}],
            "does not fit in 32x32",
        ),
        (
            [GLOBAL_SCATTERING | {"min_order": 2}, {"op": "normalize", "by": "parent"}],
            "lack their parents",
        ),
    ],
)
def test_invalid_layers_are_rejected(layer_specs, message):
    with pytest.raises(scatgraph.SpecError, match=message):
        compile_layers(*layer_specs)
