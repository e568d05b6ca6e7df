"""Joint, separable and product scattering."""

import numpy as np
import pytest

import scatgraph
from tests.backends.tensor.test_strategies import assert_all_strategies_agree
from tests.reference import (
    ReferenceNetwork,
    group_by_orbit,
    make_angles_relative,
    make_angular_filters,
)
from tests.support import (
    TARGETS,
    assert_networks_match_the_reference,
    compile_layers,
    compile_scattering,
    compute_reference_features,
    compute_relative_error,
    generate_natural_image,
    generate_noise,
    get_reference_labels,
)

KINDS = ["joint", "separable", "product"]
FAMILIES = ["morlet", "gabor", "cauchy", "filter_bank"]
U1 = {"op": "spatial", "name": "u1", "scales": 2, "orientations": 4}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("wavelet", FAMILIES)
def test_each_family_under_each_layer(kind, wavelet):
    fields = {"kind": kind, "wavelet": wavelet, "scales": 3, "orientations": 4}
    assert_all_strategies_agree((19, 26), fields)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "fields",
    [
        *({"orientations": count} for count in (5, 6, 8, 12, 16)),
        {"order": 3, "scales": 3},
        {"order": 1},
        {"boundary": "zero", "oversampling": 1, "dtype": "float64"},
        {"boundary": "periodic", "oversampling": "full", "paths": "all"},
        {"per_octave": 2, "average": "global"},
        {"angular_scales": 2, "paths": "non_decreasing"},
    ],
    ids=str,
)
def test_kinds_match_the_reference(kind, fields):
    fields = {"kind": kind, "orientations": 4} | fields
    networks = [compile_scattering((12, 15), target, **fields) for target in TARGETS]
    assert_networks_match_the_reference(networks, (12, 15), fields)


@pytest.mark.parametrize("target", TARGETS)
def test_joint_matches_scatnet_up_to_a_constant_for_each_path(target, find_reference_file):
    stored = np.load(find_reference_file("reference/scatnet_joint.npz"))
    exact = {"boundary": "periodic", "oversampling": "full", "tolerance": 1e-6}
    net = compile_scattering((64, 64), target, kind="joint", scales=3, **exact)
    actual = net(stored["input"])[0, :, ::4, ::4]
    for index, reference in enumerate(stored["coefficients_stride4"]):
        path = {key: int(stored[key][index]) for key in ("order", "j1", "j2", "theta2", "k2")}
        (channel,) = net.paths.where(**{k: None if v < 0 else v for k, v in path.items()})
        constant = np.vdot(actual[channel], reference) / np.vdot(actual[channel], actual[channel])
        assert compute_relative_error(constant * actual[channel], reference) < 1e-4


@pytest.mark.parametrize(
    ("kind", "scales", "count"),
    [
        ("joint", 3, 109),
        ("joint", 4, 209),
        ("joint", 5, 341),
        ("separable", 5, 595 + 1),
        ("product", 3, 1 + 24 + 3 * 64 * 5),
    ],
)
def test_path_counts(kind, scales, count):
    net = compile_scattering(kind=kind, scales=scales, average="global")
    assert len(net.paths) == len({get_reference_labels(path) for path in net.paths}) == count
    assert net(generate_noise(32, 32)).shape == (1, count)


@pytest.mark.parametrize("kind", ["joint", "separable"])
@pytest.mark.parametrize("wavelet", ["morlet", "filter_bank"])
@pytest.mark.parametrize("shape", [(64, 64), (45, 52), (17, 99)])
@pytest.mark.parametrize(("tolerance", "bound"), [(1e-4, 2e-4), (1e-6, 1e-5)])
def test_global_features_ignore_quarter_turns(kind, wavelet, shape, tolerance, bound):
    net = compile_scattering(
        None, kind=kind, wavelet=wavelet, scales=3, average="global", tolerance=tolerance
    )
    image = generate_natural_image(shape)
    unrotated = net(image)[0]
    for turn_count in (1, 2, 3):
        rotated = net(np.rot90(image, turn_count))[0]
        for order in range(3):
            paths = net.paths.where(order=order)
            assert compute_relative_error(rotated[paths], unrotated[paths]) < bound


@pytest.mark.parametrize("angle", [True, "all"])
@pytest.mark.parametrize("second", ["spatial", "se2", "product"])
def test_averages_over_the_angle_ignore_quarter_turns(second, angle):
    net = compile_layers(U1, {"op": second}, {"op": "average", "space": "global", "angle": angle})
    image = generate_noise(32, 32)
    assert compute_relative_error(net(np.rot90(image)), net(image)) < 1e-5
    assert ("relative_angle2" in net.paths[0]) == (angle is True)


def test_mean_over_all_angles():
    unaveraged = compile_scattering(average="global")
    net = compile_scattering(
        average="global", then=[{"op": "average", "space": "none", "angle": "all"}]
    )
    features = unaveraged(generate_noise(32, 32))[0]
    means = [features[unaveraged.paths.where(j1=p["j1"], j2=p["j2"])].mean() for p in net.paths]
    assert len(means) == 4
    assert compute_relative_error(net(generate_noise(32, 32))[0], means) < 1e-6


def test_angular_window_smooths_each_orbit():
    image = generate_noise(16, 16)
    window = {"op": "average", "space": "none", "angle": 2}
    net = compile_scattering((16, 16), min_order=2, then=[window])
    reference = ReferenceNetwork(2)
    second = {
        make_angles_relative(p, 8): reference.apply_window(u, 1)
        for p, u in reference.compute_moduli(image)[2].items()
    }
    expected_by_labels = {}
    for path, orbit in group_by_orbit(second).items():
        response = make_angular_filters(8, 2)[-1][:, None, None]
        smooth = np.fft.ifft(np.fft.fft(orbit, axis=0) * response, axis=0).real
        expected_by_labels |= {frozenset((*path, ("theta1", t))): s for t, s in enumerate(smooth)}
    assert (
        compute_relative_error(
            net(image)[0], [expected_by_labels[get_reference_labels(path)] for path in net.paths]
        )
        < 1e-4
    )


def test_primitive_layers_equal_the_shorthand():
    average = {"op": "average", "from": ["input", "u1", "u2"], "angle": True}
    net = compile_layers(U1, {"op": "se2", "name": "u2"}, average)
    image = generate_noise(32, 32)
    assert (
        compute_relative_error(
            net(image)[0], compute_reference_features(net, image, kind="joint", orientations=4)
        )
        < 1e-4
    )


def test_labels_carry_the_angular_scale_and_the_relative_angle():
    paths = compile_scattering(kind="joint").paths
    (channel,) = paths.where(j1=0, j2=1, relative_angle2=45, k2=1)
    assert paths[channel]["theta2"] == 2
    assert len(paths.where(j2=2)) == 2 * 3


@pytest.mark.parametrize(
    ("layer_specs", "message"),
    [
        ([{"op": "se2", "scales": 2}], "needs an angle to filter along"),
        ([{"op": "orbit"}], "needs an angle to filter along"),
        ([U1 | {"orientations": 3}, {"op": "orbit"}], "needs more orientations"),
        ([U1, {"op": "se2", "angular_scales": 4}], "8 angles allow at most 3"),
        ([U1, {"op": "se2", "orientations": 6}], "keeps the orientations"),
        ([U1, {"op": "product"}, {"op": "orbit"}], "do not follow orbits"),
        ([U1, {"op": "spatial", "orientations": 6}, {"op": "orbit"}], "one number of"),
    ],
)
def test_invalid_layers_are_rejected(layer_specs, message):
    with pytest.raises(scatgraph.SpecError, match=message):
        compile_layers(*layer_specs)
