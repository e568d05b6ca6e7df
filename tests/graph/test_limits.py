"""Inputs above a limit are rejected with the limit and advice, before any filter is computed."""

import re
import zipfile

import numpy as np
import pytest

import scatgraph
from scatgraph.backends.tensor.limits import estimate_min_constant_bytes
from scatgraph.files import open_archive
from scatgraph.filters.bank import Bank
from scatgraph.graph import limits
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.sampling.stencils import Gaussian
from tests.support import compile_layers, compile_scattering, generate_noise, make_scattering_spec

MAX_SHAPE = (16384, 16384)
RELU, LOG = {"op": "relu"}, {"op": "log"}
MEMORY = "above the memory limit of 16 GB; use smaller images"
PATHS = "exceed the limit of 2,000,000 over 1,000; lower the order"
TOTAL_GROUPS = "limit of 20,000 sequences of scales in total; use fewer layers"
TAPS = "exceed the limit of 268,435,456 taps; use fewer scales"


def make_sequential_spec(*layer_specs, shape=(32, 32), channels=1, **top_level_fields):
    return {
        "input": {"shape": shape, "channels": channels},
        "layers": layer_specs,
        **top_level_fields,
    }


def make_conv(channels, **fields):
    return {"op": "conv", "out_channels": channels, "padding": "same", **fields}


def make_dilations(factors, *layer_specs):
    return {"op": "dilations", "factors": factors, "layers": layer_specs}


TOO_LARGE = [
    (make_scattering_spec((16385, 32)), "less than or equal to 16384"),
    (make_scattering_spec(channels=4097), "less than or equal to 4096"),
    (make_scattering_spec(scales=15), "less than or equal to 14"),
    (make_scattering_spec(orientations=360), "less than or equal to 128"),
    (make_scattering_spec(order=9), "less than or equal to 8"),
    (make_scattering_spec(per_octave=9), "less than or equal to 8"),
    (make_sequential_spec(*[RELU] * 257), "the limit is 256 entries"),
    (make_sequential_spec(make_dilations([1] * 17, RELU)), "the limit is 16 entries"),
    (make_sequential_spec(make_dilations([1], *[RELU] * 65)), "the limit is 64 entries"),
    (make_scattering_spec((256, 256), scales=8, order=8), PATHS),
    (make_scattering_spec((256, 256), scales=8, per_octave=8), PATHS),
    (make_scattering_spec((256, 256), scales=5, order=3, orientations=32, kind="joint"), PATHS),
    (make_scattering_spec((4096, 4096), then=[{"op": "flatten"}]), PATHS),
    (
        make_scattering_spec((256, 256), scales=8, order=4, orientations=2, then=[LOG] * 255),
        TOTAL_GROUPS,
    ),
    (make_sequential_spec(*[make_dilations([1] * 16, *[RELU] * 64)] * 20), TOTAL_GROUPS),
    (
        make_scattering_spec(MAX_SHAPE, channels=17),
        f"input: the input would take 17.0 GB for one image, {MEMORY}",
    ),
    (
        make_scattering_spec(MAX_SHAPE, scales=4, oversampling="full"),
        f"'s.u1' would take 32.0 GB for one image, {MEMORY}",
    ),
    (make_scattering_spec(MAX_SHAPE, scales=4, dtype="float64"), "'s.u1' would take 21.2 GB"),
    (make_scattering_spec(MAX_SHAPE, scales=4, outputs=["s.u2"]), "'s.u2' would take"),
    (make_scattering_spec(MAX_SHAPE, scales=4, order=3), "'s.u2' would take"),
    (make_scattering_spec((4096, 4096), scales=4, oversampling="full"), "'s' would take 26.1 GB"),
    (
        make_scattering_spec(then=[{"op": "resize", "size": 16384}]),
        "layers[1]: 'resize' would take 81.0 GB",
    ),
    (make_sequential_spec(make_conv(65536), shape=(4096, 4096)), MEMORY),
    (make_sequential_spec(*[make_dilations([0.25], RELU)] * 9), MEMORY),
    (
        make_sequential_spec(RELU, shape=MAX_SHAPE, channels=9, outputs=["input", "relu"]),
        "outputs would take 18.0 GB",
    ),
    (make_scattering_spec(MAX_SHAPE, scales=14, order=0, oversampling="full"), TAPS),
    (make_scattering_spec(MAX_SHAPE, scales=14, order=0, convention="kymatio"), TAPS),
    (
        make_scattering_spec(
            (2048, 2048), scales=11, order=1, wavelet="filter_bank", oversampling="full"
        ),
        TAPS,
    ),
    (make_scattering_spec((256, 256), scales=5, per_octave=8, orientations=32), TAPS),
    (
        make_sequential_spec(make_conv(8, kernel=16384)),
        "limit of 134,217,728 weights; use a smaller `kernel`",
    ),
    (
        make_sequential_spec(*[make_conv(3800)] * 10),
        "layers[3]: the weights so far exceed the limit of 1 GB",
    ),
]


@pytest.mark.parametrize(("large", "message"), TOO_LARGE, ids=range(len(TOO_LARGE)))
def test_a_network_above_a_limit(large, message, monkeypatch):
    monkeypatch.delattr(Bank, "gain")
    monkeypatch.setattr(Gaussian, "build_matrix", None)
    with pytest.raises(scatgraph.SpecError, match=re.escape(message)):
        scatgraph.compile(large)


def test_too_many_constants():
    with pytest.raises(scatgraph.SpecError, match="limit of 1 GB of constants; use"):
        compile_scattering((4096, 4096), "onnx", scales=4, wavelet="cauchy")


def assert_constants_are_bounded(shape, **fields):
    plan = compile_scattering(shape, "numpy", orientations=4, **fields).plan.backend_plan
    assert 0 < estimate_min_constant_bytes(plan.graph) <= plan.cost.constant_bytes


@pytest.mark.parametrize("shape", [(16, 16), (40, 72), (256, 256)], ids=str)
@pytest.mark.parametrize(
    "fields",
    [
        {"wavelet": "cauchy"},
        {"wavelet": "cauchy", "boundary": "periodic", "oversampling": "full"},
        {"wavelet": "cauchy", "boundary": "periodic", "xi": 0.2},
        {"convention": "kymatio"},
        {"order": 1, "then": [make_conv(4)]},
    ],
    ids=["cauchy", "periodic", "low xi", "kymatio", "weights"],
)
def test_the_bound_on_constants_does_not_exceed_those_of_the_plan(fields, shape):
    assert_constants_are_bounded(shape, scales=3, **fields)


def test_the_bound_on_constants_allows_for_narrow_bands_at_full_resolution():
    fields = {"wavelet": "cauchy", "boundary": "periodic", "oversampling": "full", "order": 1}
    assert_constants_are_bounded((256, 256), scales=8, **fields)


@pytest.mark.parametrize(
    ("large", "shape"),
    [
        (make_scattering_spec((4096, 4096), scales=4, kind="joint"), (256, 256)),
        (make_scattering_spec(MAX_SHAPE, scales=4), (1024, 1024)),
        (
            make_scattering_spec(
                MAX_SHAPE, scales=4, outputs=["s"], then=[{"op": "resize", "size": 16384}]
            ),
            (1024, 1024),
        ),
    ],
)
def test_large_images_within_the_limits(large, shape):
    (result,) = ModelDefinition.read(large).graph.results.values()
    assert result.shape[1:] == shape


def test_a_network_without_a_shape_refuses_only_the_large_image(monkeypatch):
    monkeypatch.setattr(limits, "MAX_STORED_BYTES", 1 << 20)
    net = compile_scattering(None, "numpy")
    with pytest.raises(scatgraph.ScatgraphError, match="above the memory limit"):
        net(generate_noise(256, 256))
    assert net(generate_noise(64, 64)).shape == (1, 81, 16, 16)


def test_an_array_above_the_largest_side():
    with pytest.raises(scatgraph.InputError, match="1 to 16384 a side"):
        compile_scattering(None)(np.zeros((8, 16385)))


def make_nested_aliases(template, count):
    lines = (f"a{i + 1}: &a{i + 1} {template.replace('*', f'*a{i}')}\n" for i in range(count))
    return "a0: &a0 {x: 1}\n" + "".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# a comment\n" * 10_000, " not a spec, which is YAML text of at most 100000 bytes"),
        ("a: " + "[" * 40_000 + "]" * 40_000, "1: nested more than 20 levels"),
        ("a:\n" + "- " * 40_000 + "x", "2: nested more than 20 levels"),
        (make_nested_aliases("[*]", 40), "19: nested more than 20 levels"),
        (
            make_nested_aliases("[*, *, *]", 40),
            "9: more than 20000 keys and values, aliases expanded",
        ),
        (make_nested_aliases("{<<: [*, *, *]}", 40), "9: more than 20000 keys and values"),
    ],
    ids=["bytes", "brackets", "blocks", "alias depth", "aliases", "merges"],
)
def test_a_spec_file_above_a_limit(text, message, tmp_path):
    (tmp_path / "net.yaml").write_text(text)
    with pytest.raises(scatgraph.SpecError, match=f"net.yaml:{message}"):
        scatgraph.compile(tmp_path / "net.yaml")


def test_weights_that_unpack_above_the_limit_are_not_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "w.npz", "w") as archive:
        for name in ("weight.npy", "bias.npy"):
            archive.writestr(name, b"")
            archive.getinfo(name).file_size = 3 << 30
    with pytest.raises(scatgraph.SpecError, match=r"w\.npz: .*3\.00 GB, and the limit is 2 GB"):
        compile_layers(make_conv(2, weights=str(tmp_path / "w.npz")))


def test_an_archive_counts_only_the_arrays_that_are_read(tmp_path):
    np.savez_compressed(tmp_path / "a.npz", first=np.ones(1000), second=np.ones(1000))
    with open_archive(tmp_path / "a.npz", max_bytes=10_000) as arrays:
        assert list(arrays) == ["first", "second"]
        assert "second" in arrays
        assert arrays["first"].sum() == arrays["first"].sum() == 1000
        with pytest.raises(scatgraph.InputError, match="with `second`, its arrays decompress"):
            arrays["second"]
