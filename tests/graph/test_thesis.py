"""The claims of Sifre's thesis, by their numbers there."""

from dataclasses import replace

import numpy as np
import pytest

import scatgraph
from examples.two_textures import compute_differences
from scatgraph.filters.angular import AngularBank
from scatgraph.graph.angles import make_angle_labels
from scatgraph.graph.context import Context
from scatgraph.graph.layer_graph import Result, build_layer_graph
from scatgraph.graph.limits import ResourceUsage
from scatgraph.graph.periods import PeriodConstraints
from scatgraph.graph.rules import apply_layer
from scatgraph.sampling.operator import Operator
from scatgraph.sampling.stencils import make_identity
from scatgraph.spec import Average, Product, Se2
from scatgraph.steps.ops import Linear
from scatgraph.steps.passes.pipeline import run_passes
from tests.reference import ReferenceNetwork
from tests.steps.builders import run_graph
from tests.support import (
    compile_layers,
    compile_scattering,
    compute_relative_error,
    generate_noise,
    get_reference_labels,
)

EXACT = {"boundary": "periodic", "oversampling": "full", "dtype": "float64"}
FRAMES = ["morlet", "filter_bank", "cauchy"]
SHAPE = (32, 32)


def compute_energy(array):
    return float(np.sum(np.square(array, dtype=float)))


def make_grating(index, shape=SHAPE):
    rows, columns = np.indices(shape)
    return np.cos(2 * np.pi * (index[0] * rows / shape[0] + index[1] * columns / shape[1]))


def make_max_gain_grating(transform):
    """Return the non-constant grating at which the Littlewood-Paley sum is the largest."""
    total = transform.littlewood_paley.copy()
    total[0, 0] = 0
    return make_grating(np.unravel_index(total.argmax(), total.shape))


@pytest.mark.parametrize("wavelet", ["morlet", "gabor", "cauchy", "filter_bank"])
@pytest.mark.parametrize("shape", [(16, 20), (15, 9)])
def test_the_dual_frame_inverts_the_transform_2_28(wavelet, shape):
    images = generate_noise(2, *shape).astype(float)
    transform = scatgraph.WaveletTransform(shape, 2, wavelet=wavelet, orientations=6)
    window, wavelets = transform(images)
    reference = ReferenceNetwork(2, 6, wavelet, boundary="periodic", oversampling="full")
    assert compute_relative_error(window[1], reference.apply_window(images[1], 0)) < 1e-10
    np.testing.assert_allclose(
        wavelets[1, 1, 2], reference.apply_wavelet(images[1], 0, 1, 2), atol=1e-10
    )
    assert compute_relative_error(transform.inverse((window, wavelets)), images) < 1e-12


def test_the_transform_refuses_another_shape():
    with pytest.raises(scatgraph.InputError, match=r"8, 8.*9, 9"):
        scatgraph.WaveletTransform((8, 8), 2)(generate_noise(9, 9))


def test_explain_gives_the_frame_bounds():
    low = scatgraph.WaveletTransform((256, 256), 3).littlewood_paley.min()
    plan = str(compile_scattering(kind="joint", scales=3).plan)
    assert f"gain 0.99026; Littlewood-Paley sum from {low:.3f} to 1.000" in plan
    assert "3 scales on 16 angles; Littlewood-Paley sum from 0.743 to 1.000" in plan


def test_covariance_to_rigid_motions_property_6():
    first = {"op": "spatial", "scales": 3, "orientations": 4}
    net = compile_layers(
        first, {"op": "se2"}, {"op": "se2"}, shape=(16, 16), outputs=["se2#1", "se2#2"], **EXACT
    )

    def apply_rigid_motion(maps):
        return np.roll(np.rot90(maps, axes=(-2, -1)), (3, -5), (-2, -1))

    image = generate_noise(16, 16)
    before, after = net(image), net(apply_rigid_motion(image))
    for name, paths in net.paths.items():
        channel = {get_reference_labels(path): index for index, path in enumerate(paths)}
        # rot90 rotates from the row axis to the column axis, against the direction of theta.
        rotated_indices = [
            channel[get_reference_labels(path | {"theta1": (path["theta1"] - 2) % 8})]
            for path in paths
        ]
        assert (
            compute_relative_error(
                after[name][0, rotated_indices], apply_rigid_motion(before[name][0])
            )
            < 1e-9
        )


@pytest.mark.parametrize("kind", ["translation", "joint"])
def test_stable_to_a_deformation_where_the_fourier_modulus_is_not(kind):
    net = compile_scattering((128, 128), kind=kind, scales=4)
    rows, columns = np.indices((128, 128)) - 63.5

    def make_pattern(dilation):
        r, c = rows * dilation, columns * dilation
        return np.exp(-(r**2 + c**2) / (2 * 20**2)) * np.cos(2.2 * c)

    def measure_change(features, dilation):
        return compute_relative_error(features(make_pattern(dilation)), features(make_pattern(1)))

    assert measure_change(lambda x: abs(np.fft.fft2(x)), 1.04) > 0.8
    assert measure_change(net, 1.04) < 0.1
    assert measure_change(net, 1.01) == pytest.approx(measure_change(net, 1.04) / 4, rel=0.25)


@pytest.mark.parametrize("wavelet", FRAMES)
def test_contraction_2_87(wavelet):
    net = compile_scattering(wavelet=wavelet, paths="all", orientations=4, **EXACT)

    def compute_energy_ratio(x, y):
        return compute_energy(net(x) - net(y)) / compute_energy(x - y)

    x = generate_noise(*SHAPE).astype(float)
    grating = make_max_gain_grating(
        scatgraph.WaveletTransform(SHAPE, 2, wavelet=wavelet, orientations=4)
    )
    pairs = [
        (x, generate_noise(*SHAPE, seed=1)),
        (x, x + 1e-3 * grating),
        (grating, 0 * x),
        (x, -x),
    ]
    assert all(compute_energy_ratio(*pair) <= 1 + 1e-9 for pair in pairs)
    assert compute_energy_ratio(x, x + 1) == pytest.approx(1)


@pytest.mark.parametrize("wavelet", FRAMES)
def test_energy_bounds_2_83(wavelet):
    bank = {"wavelet": wavelet, "orientations": 4}
    last = {"op": "spatial", "name": "u3", "from": "s.u2"}
    net = compile_scattering(paths="all", then=[last], outputs=["s", "u3"], **bank, **EXACT)
    transform = scatgraph.WaveletTransform(SHAPE, 2, **bank)

    def compute_energy_ratio(x):
        return sum(map(compute_energy, net(x).values())) / compute_energy(x)

    low = transform.littlewood_paley.min() ** 3
    images = [
        generate_noise(*SHAPE),
        make_grating((16, 16)),
        make_grating((3, 5)),
        make_max_gain_grating(transform),
    ]
    assert all(low <= compute_energy_ratio(x) <= 1 + 1e-9 for x in images)
    assert compute_energy_ratio(images[-1]) > 0.95


def build_orbit_graph(layer, window, wavelet, angles):
    """Return the step graph of `layer` and `window`, on an input whose channels are an orbit."""
    first = {"op": "spatial", "name": "u1", "scales": 2, "wavelet": wavelet, "paths": "all"}
    spec = scatgraph.Spec(input={"channels": angles}, layers=[first], **EXACT)
    graph = build_layer_graph(spec, SHAPE)
    identity = make_identity(angles)
    as_angles = Operator({"channel": angles}, {"channel": 1, "theta1": angles}, identity)
    step = Linear("u1", (graph.groups["input"][0].step,), (as_angles,))
    group = replace(graph.groups["u1"][0], step=step)
    orbit = {"u1": (group.with_labels(**make_angle_labels("theta1", 22.5 * np.arange(angles))),)}
    context = Context(
        "", spec, graph.parameters, ResourceUsage("float64"), PeriodConstraints("full")
    )
    results = {
        name: Result(apply_layer(applied, orbit, replace(context, name=name)))
        for name, applied in (("moduli", layer), ("window", window))
    }
    return run_passes(replace(graph, results=results).step_graph)


@pytest.mark.parametrize("wavelet", FRAMES)
@pytest.mark.parametrize(
    ("layer", "window", "angles", "min_peak_fraction"),
    [
        (Se2(), Average(angle=3), 16, 0.99),
        # An orbit of period pi has only the even angular frequencies; the sum is 1 at odd ones.
        (Se2(), Average(angle=3), 8, 0.89),
        (Product(), Average(), 8, 0.99),
    ],
    ids=["theorem 2", "theorem 2 on a half circle", "theorem 4"],
)
def test_frames_on_the_group(layer, window, angles, min_peak_fraction, wavelet):
    angular = AngularBank(16, 3) if layer.op == "se2" else AngularBank(8, 2)
    graph = build_orbit_graph(layer, window, wavelet, angles)

    def compute_energy_fractions(orbit, outputs):
        """Return the fractions in the moduli and in all outputs. Norms average over angles."""
        moduli = compute_energy(outputs["moduli"]) * angles / angular.angle_count
        return moduli / compute_energy(orbit), (
            moduli + compute_energy(outputs["window"])
        ) / compute_energy(orbit)

    spatial = scatgraph.WaveletTransform(SHAPE, 2, wavelet=wavelet)
    phases = 2 * np.pi * np.arange(angles)[:, None, None] / angles
    orbits = [
        generate_noise(angles, *SHAPE),
        make_grating((16, 16)),
        make_max_gain_grating(spatial),
    ]
    orbits += [np.cos(m * phases) for m in range(1, 5)]
    batch = np.array([np.broadcast_to(orbit, (angles, *SHAPE)) for orbit in orbits])
    outputs = run_graph(graph, image=batch)
    results = [
        compute_energy_fractions(orbit, {name: values[index] for name, values in outputs.items()})
        for index, orbit in enumerate(batch)
    ]
    low = spatial.littlewood_paley.min() * angular.compute_frame_bounds()[0]
    assert all(low - 1e-9 <= total <= 1 + 1e-9 for _, total in results)
    assert any(total > min_peak_fraction and moduli > 0.4 for moduli, total in results)


def test_only_joint_scattering_distinguishes_the_textures_of_figure_4_3():
    change = compute_differences()
    assert change["separable"] < 1e-5
    assert change["joint"] > max(100 * change["separable"], 1e-3)
