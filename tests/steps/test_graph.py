"""Hand-built and extracted step graphs, compiled through the back-end interface."""

import numpy as np
import pytest

from scatgraph.steps import ops
from scatgraph.steps.passes.pipeline import run_passes
from scatgraph.steps.verifier import verify_steps
from tests.reference import ReferenceNetwork, make_angular_filters
from tests.steps.builders import (
    SHAPE,
    build_step_graph,
    list_steps,
    make_angular_convolution,
    make_convolution,
    make_graph,
    make_input,
    run_graph,
)
from tests.support import compute_relative_error, generate_noise

pytestmark = pytest.mark.parametrize("target", ["onnx", "numpy"])
REFERENCE = ReferenceNetwork(2, 4, oversampling="full")


def convolve_reference(plane, orientation):
    return REFERENCE.apply_wavelet(plane.astype(float), 0, 1, orientation)


def split_complex(values):
    return np.stack([np.real(values), np.imag(values)], axis=-3)


def test_a_graph_with_two_inputs(target):
    difference = ops.Pointwise("d", (make_input("left"), make_input("right")), "subtract")
    graph = run_passes(make_graph(moduli=ops.Modulus("u", (make_convolution(difference),))))
    left, right = generate_noise(2, 3, 1, *SHAPE)
    expected = [[abs(convolve_reference(x, t)) for t in range(4)] for x in (left - right)[:, 0]]
    assert (
        compute_relative_error(
            run_graph(graph, target, right=right, left=left)["moduli"][:, 0], expected
        )
        < 1e-5
    )


def test_an_unfused_wavelet_convolution_is_complex(target):
    graph = run_passes(make_graph(responses=make_convolution(make_input(channel=2))))
    assert list_steps(graph, ops.WaveletConvolution)
    image = 3 * generate_noise(1, 2, *SHAPE) + 1
    expected = [[convolve_reference(plane, t) for t in range(4)] for plane in image[0]]
    actual = run_graph(graph, target, image=image)["responses"][0]
    assert compute_relative_error(actual, split_complex(expected)) < 1e-5


@pytest.mark.parametrize("rotates", [True, False], ids=["se2", "product"])
def test_an_unfused_angular_convolution_is_complex(rotates, target):
    responses = make_convolution(make_input(theta1=4), "theta2")
    graph = run_passes(make_graph(filtered=make_angular_convolution(responses, rotates)))
    assert list_steps(graph, ops.AngularConvolution)
    orbit = generate_noise(4, *SHAPE)
    if rotates:
        filters = make_angular_filters(8, 2)
        circles = [[convolve_reference(orbit[t % 4], t + t2) for t in range(8)] for t2 in range(4)]
    else:
        wavelet, window = make_angular_filters(4, 1)
        filters = np.array([wavelet / 2**0.5, np.roll(wavelet[::-1], 1) / 2**0.5, window])
        circles = [[convolve_reference(plane, t2) for plane in orbit] for t2 in range(4)]
    spectra = np.fft.fft(circles, axis=1)[:, None] * filters[:, :, None, None]
    # On the whole circle, only the first half turn of the window's output is computed.
    expected = np.fft.ifft(spectra, axis=2).reshape(4, -1, *SHAPE)[:, : 20 if rotates else 12]
    actual = run_graph(graph, target, image=orbit[None, None])["filtered"][0, 0]
    assert compute_relative_error(actual, split_complex(expected)) < 1e-5


@pytest.mark.parametrize("kind", ["translation", "joint"])
def test_two_extracted_halves_compose_to_the_whole(kind, target):
    layer = {"op": "scattering", "kind": kind, "scales": 2, "orientations": 4}
    graph = run_passes(build_step_graph(layer, channels=2))
    moduli = list_steps(graph, ops.WaveletModulus)
    boundary_steps = [step for step in moduli if len(step.path_scales) == 1]
    boundary_steps += [step for step in list_steps(graph, ops.Moment) if step.kind == "magnitude"]
    boundary = {f"value{index}": step for index, step in enumerate(boundary_steps)}
    first = graph.extract({"image": graph.inputs[0]}, boundary)
    second = graph.extract({"image": graph.inputs[0], **boundary}, graph.outputs)
    for half, modulus_count in ((first, 2), (second, 1)):
        verify_steps(half)
        assert len(list_steps(half, ops.WaveletModulus)) == modulus_count

    image = 3 * generate_noise(2, 2, *SHAPE) + 1
    values = run_graph(first, target, image=image)
    assert all(values[name].shape == (2, *step.type.shape) for name, step in boundary.items())
    actual = run_graph(second, target, image=image, **values)["features"]
    assert compute_relative_error(actual, run_graph(graph, target, image=image)["features"]) < 1e-5
