"""`average`, `pool`, `log`, `concat` and `flatten`, branches, and several outputs."""

import numpy as np
import pandas as pd
import pytest

import scatgraph
from tests.reference import ReferenceNetwork
from tests.support import (
    TARGETS,
    compile_layers,
    compile_scattering,
    compute_relative_error,
    generate_noise,
)

U1 = {"op": "spatial", "name": "u1", "scales": 2, "orientations": 4}
IMAGES = generate_noise(2, 3, 32, 32)


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


def compile_after_scattering(target, *then):
    return compile_scattering(target=target, channels=3, then=then)


@pytest.fixture(scope="module")
def coefficients():
    return compile_scattering(channels=3)(IMAGES).astype(float)


def test_channels_are_grouped_by_input_channel_then_order(target):
    # Each channel count has its own plan, so approximation must be negligible beside the limit.
    single = compile_scattering(target=target, tolerance=1e-6)
    coefficients = compile_scattering(target=target, tolerance=1e-6, channels=3)(IMAGES)
    assert (
        compute_relative_error(coefficients.reshape(2, 3, 81, 8, 8)[:, 1], single(IMAGES[:, 1]))
        < 1e-6
    )
    table = pd.DataFrame(compile_scattering(channels=3).paths).fillna(-1)
    keys = ["channel", "order", "j1", "theta1", "j2", "theta2"]
    assert table.equals(table.sort_values(keys))
    assert not table.duplicated(keys).any()


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"scales": 1}, 9),
        ({"scales": 3, "order": 3}, 729),
        ({"order": 0}, 1),
        ({"min_order": 2}, 64),
        ({"paths": "non_decreasing"}, 209),
        ({"paths": "all", "oversampling": "full"}, 273),
        ({"orientations": 5}, 36),
        ({"per_octave": 2, "order": 1}, 33),
    ],
    ids=str,
)
def test_channel_counts(fields, count):
    net = compile_scattering(**fields)
    assert net(IMAGES[0, 0]).shape[1] == len(net.paths) == count


def test_a_wider_path_rule_preserves_the_default_paths():
    wide = compile_scattering(paths="non_decreasing")
    default_indices = [
        i for i, path in enumerate(wide.paths) if not path["order"] or path["j1"] != path["j2"]
    ]
    assert (
        compute_relative_error(wide(IMAGES[0])[:, default_indices], compile_scattering()(IMAGES[0]))
        < 1e-5
    )


@pytest.mark.parametrize(
    ("shape", "fields", "maps"),
    [
        ((45, 45), {"scales": 3}, (6, 6)),
        ((8, 16), {}, (2, 4)),
        ((8, 8), {"scales": 3}, (1, 1)),
        ((33, 47), {}, (9, 12)),
        ((33, 47), {"oversampling": 1}, (17, 24)),
        ((33, 47), {"oversampling": "full"}, (33, 47)),
        ((33, 47), {"convention": "kymatio"}, (8, 11)),
        ((33, 47), {"average": "global"}, ()),
    ],
    ids=str,
)
def test_map_sizes(shape, fields, maps):
    assert compile_scattering(shape, **fields)(generate_noise(*shape)).shape[2:] == maps


@pytest.mark.parametrize("mode", ["mean", "max"])
@pytest.mark.parametrize("size", [2, [4, 1], "global"])
def test_pool(mode, size, target, coefficients):
    rows, columns = {"2": (2, 2), "[4, 1]": (4, 1), "global": (8, 8)}[str(size)]
    cells = coefficients.reshape(2, 243, 8 // rows, rows, 8 // columns, columns)
    pooled = compile_after_scattering(target, {"op": "pool", "mode": mode, "size": size})(IMAGES)
    expected = getattr(cells, mode)(axis=(3, 5))
    assert (
        compute_relative_error(pooled, expected[..., 0, 0] if size == "global" else expected) < 1e-5
    )


def test_cells_that_do_not_fit_are_centred_and_drop_nothing(target):
    image = np.tile([1.0, 2, 4, 8, 16], (2, 1))
    mean, largest = (
        compile_layers({"op": "pool", "mode": mode, "size": 2}, shape=(2, 5), target=target)(image)
        for mode in ("mean", "max")
    )
    np.testing.assert_allclose(mean.ravel(), [2 / 1.5, 9 / 2, 20 / 1.5], rtol=1e-6)
    np.testing.assert_allclose(largest.ravel(), [2, 8, 16])


@pytest.mark.parametrize("mode", ["mean", "max"])
def test_global_pool_of_tiled_moduli(mode, target):
    image = generate_noise(70, 45)
    fields = {"then": [{"op": "pool", "name": "p", "mode": mode, "from": "s.u1"}]}
    strategy = None if target == "native" else "tiles"  # the native target always uses tiles
    outputs = compile_scattering((70, 45), target, strategy, outputs=["p", "s.u1"], **fields)(image)
    expected = [getattr(outputs[f"s.u1/stride{d}"], mode)(axis=(2, 3)) for d in (1, 2)]
    assert compute_relative_error(outputs["p"], np.concatenate(expected, axis=1)) < 1e-6


def test_log(target, coefficients):
    logs = compile_after_scattering(target, {"op": "log", "epsilon": 0.01})(IMAGES)
    magnitude = np.abs(coefficients).mean(axis=(1, 2, 3), keepdims=True)
    assert compute_relative_error(logs, np.log(np.abs(coefficients) + 0.01 * magnitude)) < 1e-4


def test_log_keeps_several_grids_and_uses_one_floor_for_them(target):
    log = {"op": "log", "name": "log", "epsilon": 1}
    outputs = compile_layers(U1, log, outputs=["u1", "log"], target=target)(IMAGES[0, 0])
    moduli = [outputs[f"u1/stride{d}"] for d in (1, 2)]
    magnitude = np.concatenate([u.ravel() for u in moduli]).mean()
    assert compute_relative_error(outputs["log/stride2"], np.log(moduli[1] + magnitude)) < 1e-6


@pytest.mark.parametrize("convention", ["scatgraph", "kymatio"])
def test_logs_of_black_and_of_one_bright_pixel_are_finite(convention, target):
    images = np.zeros((2, 32, 32))
    images[1, 5, 9] = 1
    log = {"op": "log", "name": "log"}
    outputs = compile_scattering(
        target=target, then=[log], outputs=["s", "log"], convention=convention
    )(images)
    assert np.isfinite(outputs["log"]).all()
    np.testing.assert_allclose(outputs["log"][0], np.log(0.01), rtol=1e-6)
    assert convention == "kymatio" or outputs["s"].min() >= 0


def test_flatten(target, coefficients):
    net = compile_after_scattering(target, {"op": "flatten"})
    assert compute_relative_error(net(IMAGES), coefficients.reshape(2, -1)) < 1e-5
    assert net.paths.where(channel=1, j1=0, theta1=2, j2=None, row=3, column=5) == [
        np.ravel_multi_index((1, 3, 3, 5), (3, 81, 8, 8))
    ]


def test_concat_keeps_the_listed_order_within_each_channel(target, coefficients):
    other = {"op": "scattering", "name": "t", "from": "input", "scales": 2, "orientations": 2}
    net = compile_after_scattering(target, other, {"op": "concat", "from": ["t", "s"]})
    second = compile_scattering(channels=3, orientations=2)(IMAGES)
    pieces = [maps.reshape(2, 3, -1, 8, 8) for maps in (second, coefficients)]
    assert (
        compute_relative_error(net(IMAGES), np.concatenate(pieces, axis=2).reshape(2, -1, 8, 8))
        < 1e-5
    )
    assert net.paths.where(channel=0, branch="t") == list(range(9))


def test_concat_of_flattened_and_pooled_branches(coefficients):
    flat, pooled = {"op": "flatten", "name": "f"}, {"op": "pool", "name": "p", "from": "s"}
    net = compile_scattering(then=[flat, pooled, {"op": "concat", "from": ["p", "f"]}])
    maps = coefficients[:, :81]
    assert (
        compute_relative_error(
            net(IMAGES[:, 0]), np.hstack([maps.mean(axis=(2, 3)), maps.reshape(2, -1)])
        )
        < 1e-5
    )


def test_several_outputs_and_several_grids(target):
    net = compile_scattering(target=target, outputs=["s", "s.u1", "s.u2", "input"])
    outputs = net(IMAGES[0])
    assert {name: maps.shape[1:] for name, maps in outputs.items()} == {
        "s": (81, 8, 8),
        "s.u1/stride1": (8, 32, 32),
        "s.u1/stride2": (8, 16, 16),
        "s.u2": (64, 16, 16),
        "input": (1, 32, 32),
    }
    assert {name: len(paths) for name, paths in net.paths.items()} == {
        name: maps.shape[1] for name, maps in outputs.items()
    }
    np.testing.assert_array_equal(outputs["input"][:, 0], IMAGES[0])


def test_scattering_after_other_layers_counts_in_their_pixels(target):
    image = IMAGES[0, 0].astype(float) ** 2
    layer_specs = [{"op": "log", "epsilon": 1}, {"op": "pool", "size": 2}]
    net = compile_layers(*layer_specs, {"op": "scattering", "scales": 2}, target=target)
    small = np.log(image + image.mean()).reshape(16, 2, 16, 2).mean(axis=(1, 3))
    assert compute_relative_error(net(image), compile_scattering((16, 16))(small)) < 1e-5
    assert "fused: pool + wavelets" in str(compile_layers(layer_specs[1], U1 | {"scales": 1}).plan)


def test_a_later_layer_may_change_the_bank():
    net = compile_layers(U1, {"op": "spatial", "orientations": 6, "wavelet": "gabor"})
    first = abs(ReferenceNetwork(2, 4).apply_wavelet(IMAGES[0, 0].astype(float), 0, 0, 3))
    (channel,) = net.paths.where(theta1=3, theta2=5)
    assert (
        compute_relative_error(
            net(IMAGES[0, 0])[0, channel],
            abs(ReferenceNetwork(2, 6, "gabor").apply_wavelet(first, 0, 1, 5)),
        )
        < 1e-4
    )


@pytest.mark.parametrize("layer", [{"op": "flatten"}, {"op": "concat"}, {"op": "pool", "size": 2}])
def test_layers_that_need_one_grid_point_to_average(layer):
    with pytest.raises(scatgraph.SpecError, match=r"layers\[1\].*one grid.*`average`"):
        compile_layers(U1, layer)


def test_finding_channels_by_an_unknown_label():
    with pytest.raises(scatgraph.ScatgraphError, match="did you mean 'theta1'"):
        compile_scattering().paths.where(teta1=0)


@pytest.mark.parametrize("scales", [[0, 1], (1, 0), {0, 1}, range(2), np.arange(2)], ids=repr)
def test_a_collection_of_labels_matches_any_of_them(scales):
    paths = compile_scattering(target="numpy", scales=3, orientations=2).paths
    assert paths.where(j1=scales, order=1) == [1, 2, 3, 4]
    assert paths.where(j1=scales) == sorted(paths.where(j1=0) + paths.where(j1=1))
