"""The NumPy module for images of any size, against the native target."""

import ast
import itertools
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import scatgraph
from scatgraph.backends import dynamic
from scatgraph.backends.dynamic_numpy.operators import EXPRESSIONS
from scatgraph.backends.dynamic_numpy.translator import translate_graph
from scatgraph.backends.tensor.emitters import onnx as onnx_emitter
from scatgraph.errors import CompilerError, FreeSizeError
from tests.support import (
    compute_relative_error,
    generate_gratings,
    generate_noise,
    make_scattering_spec,
)

SIZES = (12, 70), (45, 13), (9, 9)
SPECS = {
    "translation": make_scattering_spec(None, orientations=2),
    "zero boundary": make_scattering_spec(None, orientations=2, order=1, boundary="zero"),
    "float64": make_scattering_spec(None, scales=1, orientations=2, dtype="float64"),
    "pooling and convolutions": {
        "input": {"channels": 2},
        "layers": [
            {"op": "conv", "out_channels": 3, "stride": 2, "padding": 1},
            {"op": "relu"},
            {"op": "separable_conv", "out_channels": 2, "multiplier": 2, "padding": "same"},
            {"op": "pool", "mode": "max", "size": 2, "name": "maxima"},
            {"op": "pool", "size": 2},
            {"op": "normalize", "by": "sqrt", "name": "means"},
        ],
        "outputs": ["maxima", "means"],
    },
}


def save_module(model, directory):
    model.save(directory / "model.py")
    return runpy.run_path(str(directory / "model.py"))["run"]


def assert_outputs_match(actual, expected, tolerance):
    if not isinstance(expected, dict):
        actual, expected = {"": actual}, {"": expected}
    assert actual.keys() == expected.keys()
    for name, output in expected.items():
        assert actual[name].dtype == output.dtype
        assert compute_relative_error(actual[name], output) < tolerance


def make_graph(nodes):
    image, result = map(helper.make_empty_tensor_value_info, ("image", "result"))
    return helper.make_graph(nodes, "graph", [image], [result])


@pytest.fixture(scope="module")
def model():
    return scatgraph.compile(SPECS["translation"], "native")


@pytest.fixture(scope="module")
def run_module(model, tmp_path_factory):
    return save_module(model, tmp_path_factory.mktemp("module"))


@pytest.mark.parametrize("name", SPECS)
def test_module_matches_the_native_target(name, tmp_path):
    model = scatgraph.compile(SPECS[name], "native")
    run_module = save_module(model, tmp_path)
    for size in SIZES:
        images = generate_noise(2, model.spec.input.channels, *size)
        assert_outputs_match(run_module(images), model(images), 2 * model.spec.tolerance)


def test_fitted_module_takes_any_size_and_loads_without_running_code(tmp_path):
    joint = {"op": "scattering", "kind": "joint", "scales": 2, "orientations": 2}
    dilations = {"op": "dilations", "factors": [1, 1.4], "layers": [joint, {"op": "pool"}]}
    images, labels = generate_gratings(2, side=12)
    images = (images * 40 + 128).astype(np.uint8)
    model = scatgraph.fit({"layers": [dilations, {"op": "log"}, {"op": "linear"}]}, images, labels)
    run_module = save_module(model, tmp_path)
    (tmp_path / "model.py").write_text("raise SystemExit")
    for size in (13, 18), (44, 15):
        images = (generate_noise(2, 1, *size) * 30 + 128).astype(np.uint8)
        assert_outputs_match(run_module(images), expected := model(images), 1e-3)
    assert_outputs_match(scatgraph.load(tmp_path / "model.py")(images), expected, 1e-3)
    assert run_module(images[:0]).shape == (0, 3)
    with pytest.raises(ValueError, match="rescale the image"):
        run_module(images.astype(np.float32))


@pytest.mark.parametrize("size", [(3, 20), (20, 3), (0, 0), (4, 100_000)], ids=str)
def test_a_size_outside_the_limits_is_an_error(size, run_module):
    with pytest.raises(ValueError, match=rf"from 4x4 to \d+x\d+, not {size[0]}x{size[1]}"):
        run_module(np.zeros(size))


def test_another_channel_count_is_an_error(run_module):
    with pytest.raises(ValueError, match=r"\(N, 1, H, W\), not float32 \(1, 3, 9, 9\)"):
        run_module(generate_noise(1, 3, 9, 9))


def test_an_empty_batch_has_the_shape_for_its_size(run_module):
    assert run_module(np.zeros((0, 1, 12, 70))).shape == (0, 9, 3, 18)


def test_chunks_cover_the_batch(run_module):
    images = generate_noise(3, 1, 100, 101)
    expected = np.concatenate([run_module(image[0]) for image in images])
    assert_outputs_match(run_module(images), expected, 1e-5)


def test_a_large_offset_costs_no_accuracy(run_module):
    image = generate_noise(13, 18).astype(float)
    assert_outputs_match(run_module(image + 1e8)[:, 1:], run_module(image)[:, 1:], 1e-4)


def test_a_network_that_needs_one_size_asks_for_it(tmp_path):
    model = scatgraph.compile(make_scattering_spec(None, boundary="periodic"))
    with pytest.raises(FreeSizeError, match="--shape HxW"):
        model.save(tmp_path / "model.py")
    assert not list(tmp_path.iterdir())


def test_every_emitted_operator_has_a_translation():
    paths = [*Path(dynamic.__file__).parent.rglob("*.py"), Path(onnx_emitter.__file__)]
    nodes = (node for path in paths for node in ast.walk(ast.parse(path.read_bytes())))
    literals = {node.value for node in nodes if isinstance(node, ast.Constant)}
    operators = {text for text in literals if isinstance(text, str) and onnx.defs.has(text)}
    assert operators - set(EXPRESSIONS) == {"If", "Loop"}


@pytest.mark.parametrize(("operator", "attributes"), [("Tanh", {}), ("Shape", {"end": 1})])
def test_an_unknown_operator_or_attribute_is_an_error(operator, attributes):
    with pytest.raises(CompilerError, match=f"operator {operator} .* no NumPy expression"):
        translate_graph(
            make_graph([helper.make_node(operator, ["image"], ["result"], **attributes)])
        )


def test_intermediates_are_freed_and_names_stay_text():
    names = ["image", *(f"'\nraise SystemExit({index})" for index in range(20)), "result"]
    nodes = [helper.make_node("Abs", [x], [y]) for x, y in itertools.pairwise(names)]
    source, constants = translate_graph(make_graph(nodes))
    namespace, image = {"np": np}, np.full(100_000, -1.0)
    exec(source, namespace)
    tracemalloc.start()
    try:
        outputs = namespace["build"](constants)(image)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(outputs["result"], -image)
    assert peak_bytes < 3 * image.nbytes
