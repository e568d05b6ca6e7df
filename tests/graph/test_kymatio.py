"""`convention: kymatio` against Kymatio 0.3.0."""

import numpy as np
import pytest
from kymatio.scattering2d.frontend.numpy_frontend import ScatteringNumPy2D

import scatgraph
from scatgraph.backends.tensor.lowering.strategies import STRATEGIES
from tests.support import (
    TARGETS,
    compile_scattering,
    compute_errors_by_order,
    compute_relative_error,
    generate_natural_image,
    generate_noise,
)


@pytest.mark.parametrize("target", TARGETS)
def test_coefficients_match_kymatios_test_data(target, find_reference_file):
    stored = np.load(find_reference_file("reference/kymatio_test_data_2d.npz"))
    net = compile_scattering(
        target=target, channels=3, scales=int(stored["J"]), convention="kymatio"
    )
    features = net(stored["x"]).reshape(stored["Sx"].shape)
    for order in (slice(0, 1), slice(1, 33), slice(33, None)):
        assert compute_relative_error(features[:, :, order], stored["Sx"][:, :, order]) < 1e-5


@pytest.mark.parametrize(
    ("shape", "scales", "orientations", "order"),
    [
        ((32, 32), 2, 8, 2),
        ((28, 28), 3, 8, 2),
        ((45, 52), 3, 6, 2),
        ((33, 47), 1, 4, 2),
        ((8, 8), 3, 5, 2),
        ((16, 19), 4, 16, 1),
        ((36, 36), 2, 12, 2),
        ((70, 33), 5, 2, 2),
    ],
)
def test_coefficients_match_kymatio(shape, scales, orientations, order):
    images = np.array([generate_noise(*shape), generate_natural_image(shape)])
    expected = ScatteringNumPy2D(scales, shape, orientations, order)(images.astype(float))
    fields = {"scales": scales, "orientations": orientations, "order": order}
    plans = [("native", None), ("numpy", None), *(("onnx", name) for name in STRATEGIES)]
    for target, strategy in plans:
        net = compile_scattering(shape, target, strategy, convention="kymatio", **fields)
        for actual, reference, image in zip(net(images), expected, images, strict=True):
            assert max(compute_errors_by_order(net, actual, reference, image)) < 1e-5


def test_labels_match_kymatio():
    entries = ScatteringNumPy2D(3, (8, 8), 4, out_type="list")(generate_noise(8, 8))
    paths = compile_scattering((8, 8), scales=3, orientations=4, convention="kymatio").paths
    actual = [
        tuple(
            tuple(path[f"{name}{m + 1}"] for m in range(path["order"])) for name in ("j", "theta")
        )
        for path in paths
    ]
    assert actual == [(entry["j"], entry["theta"]) for entry in entries]


def test_global_average_leaves_the_padding_out():
    image = generate_natural_image((21, 30))
    net = compile_scattering(
        (21, 30), convention="kymatio", average="global", outputs=["s", "s.u1"]
    )
    outputs = net(image)
    grid = net.plan.grids["s.u1/stride1"]
    top, left = (int(-axis.first) for axis in grid)
    inside = outputs["s.u1/stride1"][0, :, top : top + 21, left : left + 30]
    assert (
        compute_relative_error(outputs["s"][0, :9], [image.mean(), *inside.mean(axis=(1, 2))])
        < 1e-6
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"boundary": "symmetric"},
        {"oversampling": 1},
        {"wavelet": "gabor"},
        {"per_octave": 2},
        {"kind": "joint"},
        {"kind": "separable"},
        {"kind": "product"},
    ],
    ids=str,
)
def test_fields_that_the_convention_fixes_are_rejected(fields):
    with pytest.raises(scatgraph.SpecError, match="convention: kymatio"):
        compile_scattering(convention="kymatio", **fields)
