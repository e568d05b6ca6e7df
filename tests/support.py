"""Specs, images and comparisons that many tests share."""

import re

import numpy as np

import scatgraph
from tests.reference import ReferenceNetwork

TARGETS = ("native", "onnx", "numpy")
TOP_LEVEL_FIELDS = ("boundary", "oversampling", "tolerance", "dtype", "convention", "outputs")


def make_scattering_spec(shape=(32, 32), channels=1, then=(), fit="exact", **fields):
    """Return a spec with one `scattering` layer named s, followed by the layers `then`."""
    top_level_fields = {key: fields.pop(key) for key in TOP_LEVEL_FIELDS if key in fields}
    layer = {"op": "scattering", "name": "s", "scales": 2, **fields}
    image = {"shape": shape, "channels": channels, "fit": fit}
    return {"input": image, **top_level_fields, "layers": [layer, *then]}


def compile_scattering(shape=(32, 32), target=None, strategy=None, threads=None, **fields):
    return scatgraph.compile(
        make_scattering_spec(shape, **fields), target, strategy=strategy, threads=threads
    )


def compile_layers(*layer_specs, shape=(32, 32), channels=1, target=None, **top_level_fields):
    image = {"shape": shape, "channels": channels}
    return scatgraph.compile({"input": image, "layers": layer_specs, **top_level_fields}, target)


def generate_noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def generate_natural_image(shape, slope=1.0, seed=0):
    """Return a non-periodic image in [0, 1] whose amplitude spectrum is frequency**-slope."""
    height, width = shape
    radius = np.hypot(np.fft.fftfreq(2 * height)[:, None], np.fft.fftfreq(2 * width))
    radius[0, 0] = np.inf
    field = np.fft.ifft2(np.fft.fft2(generate_noise(*radius.shape, seed=seed)) / radius**slope).real
    field = field[:height, :width]
    return ((field - field.min()) / np.ptp(field)).astype(np.float32)


def compute_relative_error(actual, expected, floor=0.0):
    """Return the L2 error relative to `expected`, whose root mean square is at least `floor`."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    return compute_rms(actual - expected) / max(compute_rms(expected), floor)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


def compute_errors_by_order(net, actual, expected, image):
    orders = np.array([path["order"] for path in net.paths])
    return [
        compute_relative_error(actual[orders == m], expected[orders == m], compute_rms(image) / 100)
        for m in set(orders)
    ]


def get_reference_labels(path):
    """Return the labels of a row of `Network.paths` that the reference also has."""
    label_pattern = re.compile(r"(j|theta|k|spin|orbit_k)\d")
    return frozenset(
        (k, v) for k, v in path.items() if label_pattern.fullmatch(k) and v is not None
    )


def compute_reference_features(net, image, **fields):
    """Return the reference's coefficients for one plane, in the order of `net.paths`."""
    arguments = {
        k: fields.pop(k) for k in ("kind", "order", "average", "angular_scales") if k in fields
    }
    bank = {k: v for k, v in fields.items() if k not in ("tolerance", "dtype")}
    coefficients = ReferenceNetwork(**{"scales": 2, **bank}).compute_scattering(image, **arguments)
    assert len(net.paths) == len(coefficients)
    return np.array([coefficients[get_reference_labels(path)] for path in net.paths])


def assert_networks_match_the_reference(networks, shape, fields):
    """Check each order of `networks`, which share `fields`, on noise and on a natural image."""
    images = [generate_noise(*shape), generate_natural_image(shape)]
    references = [compute_reference_features(networks[0], image, **fields) for image in images]
    for net in networks:
        for actual, reference, image in zip(net(images), references, images, strict=True):
            assert max(compute_errors_by_order(net, actual, reference, image)) < net.spec.tolerance


def generate_gratings(per_class, side=24, seed=0):
    """Return images of three classes of noisy gratings with random phases, and their labels."""
    generator = np.random.default_rng(seed)
    rows, columns = np.indices((side, side))
    waves = {"fine": 2.2 * columns, "across": 1.1 * rows, "coarse": 0.5 * columns}
    labels = np.tile(list(waves), per_class)
    images = [np.cos(waves[name] + generator.uniform(0, 7)) for name in labels]
    return (images + 0.3 * generator.standard_normal(np.shape(images))).astype(np.float32), labels
