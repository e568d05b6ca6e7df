"""The equivariance of translation scattering to rotations, reflections and shifts."""

import numpy as np
import pytest

from tests.support import (
    compile_scattering,
    compute_errors_by_order,
    generate_noise,
    get_reference_labels,
)

ORIENTATION_COUNT = 8
# Each isometry of the last two axes, and its action on orientation indices.
ISOMETRIES = {
    "quarter turn": (lambda x: np.rot90(x, axes=(-2, -1)), lambda t: t + ORIENTATION_COUNT // 2),
    "flip rows": (lambda x: x[..., ::-1, :], lambda t: -t),
    "flip columns": (lambda x: x[..., ::-1], lambda t: -t),
    "transpose": (lambda x: np.swapaxes(x, -2, -1), lambda t: ORIENTATION_COUNT // 2 - t),
}


@pytest.mark.parametrize("shape", [(32, 32), (45, 45), (8, 16), (33, 47), (45, 52), (90, 131)])
@pytest.mark.parametrize(("tolerance", "bound"), [(1e-4, 2e-4), (1e-6, 1e-5)])
@pytest.mark.parametrize(
    "fields",
    [{}, {"boundary": "zero"}, {"wavelet": "filter_bank"}],
    ids=str,
)
def test_isometries_transform_the_maps_and_permute_the_angles(shape, tolerance, bound, fields):
    image = generate_noise(*shape)
    nets = {
        s: compile_scattering(s, scales=3, tolerance=tolerance, **fields)
        for s in {shape, shape[::-1]}
    }
    net = nets[shape]
    channel = {get_reference_labels(path): index for index, path in enumerate(net.paths)}
    for transform_maps, transform_angle in ISOMETRIES.values():
        order = [
            channel[
                frozenset(
                    (k, transform_angle(v) % ORIENTATION_COUNT if "theta" in k else v)
                    for k, v in get_reference_labels(path)
                )
            ]
            for path in net.paths
        ]
        transformed = nets[transform_maps(image).shape](transform_maps(image))[0]
        assert (
            max(
                compute_errors_by_order(
                    net, transformed[order], transform_maps(net(image)[0]), image
                )
            )
            < bound
        )


def test_a_periodic_shift_by_the_window_rolls_the_maps():
    image, net = generate_noise(32, 48), compile_scattering((32, 48), scales=3, boundary="periodic")
    shifted = net(np.roll(image, (8, -16), (0, 1)))
    np.testing.assert_allclose(shifted, np.roll(net(image), (1, -2), (2, 3)), atol=1e-6)


@pytest.mark.parametrize("convention", ["scatgraph", "kymatio"])
@pytest.mark.parametrize(("scale", "degrees"), [(0, 0), (1, 22.5), (2, 90), (1, 135)])
def test_a_grating_peaks_at_its_labelled_angle_and_scale(convention, scale, degrees):
    rows, columns = np.indices((64, 64))
    along = columns * np.cos(np.radians(degrees)) + rows * np.sin(np.radians(degrees))
    net = compile_scattering((64, 64), scales=3, min_order=1, order=1, convention=convention)
    strengths = net(np.cos(3 * np.pi / 4 / 2**scale * along)).mean(axis=(0, 2, 3))
    assert [strengths.argmax()] == net.paths.where(j1=scale, angle1=degrees)


@pytest.mark.parametrize("convention", ["scatgraph", "kymatio"])
def test_an_impulse_peaks_at_the_position_in_the_plan(convention):
    net = compile_scattering((45, 50), scales=3, convention=convention)
    rows, columns = (axis.positions for axis in net.plan.grids["features"])
    image = np.zeros((45, 50))
    image[int(rows[2]), int(columns[4])] = 1
    average = net(image)[0, 0]
    assert np.unravel_index(average.argmax(), average.shape) == (2, 4)
    centre = np.average(rows, weights=average.sum(axis=1))
    assert centre == pytest.approx(int(rows[2]), abs=0.2)
