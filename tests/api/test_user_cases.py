"""Common use cases and errors of scattering libraries that no unit test covers."""

import ast
import re
import runpy
import tomllib

import numpy as np
import onnx
import pytest

import scatgraph
from tests.conftest import ROOT
from tests.support import (
    TARGETS,
    compile_layers,
    compile_scattering,
    compute_errors_by_order,
    compute_reference_features,
    compute_relative_error,
    generate_noise,
    make_scattering_spec,
)

IMAGE = generate_noise(32, 32)


def test_too_many_scales_name_the_most_that_fit():
    with pytest.raises(scatgraph.SpecError, match="8x8 allows at most 3"):
        compile_scattering((8, 8), scales=4)


@pytest.mark.parametrize("orientations", [4, 6, 7, 12])
def test_other_numbers_of_orientations(orientations):
    net, image = compile_scattering((16, 16), orientations=orientations), IMAGE[:16, :16]
    reference = compute_reference_features(net, image, orientations=orientations)
    assert len(reference) == (1 + orientations) ** 2
    assert max(compute_errors_by_order(net, net(image)[0], reference, image)) < 1e-4


@pytest.mark.parametrize("kind", ["separable", "joint", "product"])
def test_an_odd_number_of_orientations_along_the_angle(kind):
    fields, image = {"kind": kind, "orientations": 5}, IMAGE[:12, :12]
    net = compile_scattering((12, 12), **fields)
    assert (
        max(
            compute_errors_by_order(
                net, net(image)[0], compute_reference_features(net, image, **fields), image
            )
        )
        < 1e-4
    )


@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_the_paths_have_the_requested_orders(order):
    net = compile_scattering(target="numpy", scales=3, orientations=2, order=order)
    assert {path["order"] for path in net.paths} == set(range(order + 1))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("by", ["parent", "l1", "l2", "sqrt"])
def test_ratios_of_black_and_of_one_bright_pixel_are_finite(by, target):
    images = np.zeros((2, 32, 32))
    images[1, 5, 9] = 1
    features = compile_scattering(target=target, then=[{"op": "normalize", "by": by}])(images)
    assert np.isfinite(features).all()
    assert features.min() >= 0
    assert not features[0].any()


def test_a_transposed_view_is_read_as_it_is_indexed():
    net = compile_scattering(target="numpy")
    np.testing.assert_array_equal(net(IMAGE.T), net(IMAGE.T.copy()))


def test_filters_do_not_grow_with_a_3200_pixel_image():
    net = compile_scattering((3200, 3200), "numpy", scales=2)
    assert net.plan.grids["features"].shape == (800, 800)
    assert net.plan.backend_plan.cost.constant_bytes < 3200 * 3200 * 4


@pytest.mark.parametrize("target", TARGETS)
def test_a_later_call_does_not_modify_an_earlier_result(target):
    net = compile_scattering(target=target)
    first = net(IMAGE)
    original = first.copy()
    assert not np.shares_memory(first, net(IMAGE.T))
    np.testing.assert_array_equal(first, original)


def test_no_dependency_has_an_upper_pin():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert [name for name in project["dependencies"] if re.search("<|==|~=", name)] == []


@pytest.mark.parametrize(
    ("name", "damaged_name"), [("net.onnx", "net.onnx"), ("net.py", "net.constants.npz")]
)
def test_a_truncated_or_foreign_model_is_named(name, damaged_name, tmp_path):
    compile_scattering(target="onnx").save(tmp_path / name)
    valid_content = (tmp_path / damaged_name).read_bytes()
    np.savez(tmp_path / "arrays.npz", weight=IMAGE)
    contents = [
        valid_content[: int(fraction * len(valid_content))]
        for fraction in (0, 0.001, 0.3, 0.9, 0.9999)
    ]
    contents += [b"<html>Not found</html>", (tmp_path / "arrays.npz").read_bytes()]
    for content in contents:
        (tmp_path / damaged_name).write_bytes(content)
        with pytest.raises(scatgraph.ModelError, match=f"{name}: .*(truncated|foreign|not write)"):
            scatgraph.load(tmp_path / name)


def test_an_onnx_model_from_another_tool(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "other.onnx")
    with pytest.raises(scatgraph.ModelError, match="scatgraph did not write this model"):
        scatgraph.load(tmp_path / "other.onnx")


def test_names_stay_text_in_the_generated_python(tmp_path):
    title, name = '"""\nraise SystemExit  # {shape} \\', "import os.é + 1"
    then = [{"op": "conv", "name": name, "out_channels": 2}]
    net = scatgraph.compile(
        make_scattering_spec(then=then, outputs=[name]) | {"name": title}, "numpy"
    )
    net.save(tmp_path / "it's a net.py")
    tree = ast.parse((tmp_path / "it's a net.py").read_bytes())
    assert name in {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
    outputs = runpy.run_path(str(tmp_path / "it's a net.py"))["run"](IMAGE)
    assert compute_relative_error(outputs[name], net(IMAGE)[name]) < 1e-6
    assert scatgraph.load(tmp_path / "it's a net.py").spec.name == title


@pytest.mark.parametrize(
    "arrays",
    [
        {"weight": 1.0, "bias": 1.0},
        {"weight": np.ones((2, 1024)), "bias": np.ones(2), "classes": [["a"], ["b"]]},
    ],
)
def test_a_classifiers_file_needs_a_row_for_each_class(arrays, tmp_path):
    np.savez(tmp_path / "w.npz", **arrays)
    with pytest.raises(scatgraph.SpecError, match="one row for each class"):
        compile_layers({"op": "linear", "weights": str(tmp_path / "w.npz")})
