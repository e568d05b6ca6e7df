"""Drawings and plots show the network's own numbers, and keep names as text."""

# ruff: noqa: F811 - the `cli` fixture is imported
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import scatgraph
from scatgraph import viz
from scatgraph.data.samples import generate_collage
from scatgraph.filters.families import FAMILIES
from scatgraph.viz.coefficients import compute_coefficients
from scatgraph.viz.network_source import get_definition
from tests.cli.test_cli import cli  # noqa: F401
from tests.conftest import ROOT
from tests.support import (
    compile_scattering,
    compute_relative_error,
    generate_gratings,
    generate_natural_image,
    make_scattering_spec,
)

CIFAR, ANY_SIZE = (str(ROOT / "specs" / name) for name in ("cifar.yaml", "translation.yaml"))
SPECIAL_NAME = r'a "b" \N \G \\ <b>c</b> d:e &amp; $\oops$ é'
# Stripes that the wavelet of scale 1 at 45 degrees matches.
STRIPES = np.cos(3 * np.pi / 8 * np.indices((32, 32)).sum(axis=0) / np.sqrt(2))


def list_texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def list_edges(drawing):
    return set(re.findall(r"^\t+([^\s<]+) -> (\S+)$", drawing.source.replace('"', ""), re.M))


def test_layers_show_their_wiring_and_sizes():
    drawing = viz.draw_layers(make_scattering_spec())
    expected_edges = {
        ("input", "s.u1"),
        ("s.u1", "s.u2"),
        ("input", "s"),
        ("s.u1", "s"),
        ("s.u2", "s"),
    }
    assert list_edges(drawing) == expected_edges
    assert {"16 maps of 32x32 to 16x16", "81 maps of 8x8"} <= set(
        list_texts(drawing.pipe(format="svg"))
    )


def test_nested_layers_without_a_shape_or_a_fit():
    path = ROOT / "specs/textures.yaml"
    drawing = viz.draw_layers(path)
    assert {("dilations/input", "dilations/s.u1"), ("dilations", "affine_pca")} <= list_edges(
        drawing
    )
    assert "a score for each class" in drawing.source
    assert "64x64" not in drawing.source
    plan = viz.draw_plan(path)
    assert "1x64x64" in plan.source
    assert len(list_edges(plan)) < 50  # for over 500 steps


def test_the_plan_drawing_matches_the_plan_text():
    compiled = compile_scattering(kind="joint")
    shown = list_texts(viz.draw_plan(compiled).pipe(format="svg"))
    shared = [text for text in shown if text.startswith(("fused", "cosine", "(N, "))]
    assert len(shared) > 3
    assert all(text in str(compiled.plan) for text in shared)
    assert "s.u2: j=0,1 -> 16x16" in shown


def test_names_stay_text():
    unusual_spec = {
        **make_scattering_spec(name="node 1.a-b", outputs=["node 1.a-b"]),
        "name": SPECIAL_NAME + "\x01\n",
    }
    page = scatgraph.compile(unusual_spec)._repr_html_()
    for svg in (
        viz.draw_layers(unusual_spec).pipe(format="svg"),
        viz.draw_plan(unusual_spec).pipe(format="svg"),
        page,
    ):
        assert any(text.startswith(SPECIAL_NAME) for text in list_texts(svg))
    assert ElementTree.fromstring(page).find(".//caption").text.startswith(SPECIAL_NAME)
    figure = viz.plot_littlewood_paley(unusual_spec)
    assert figure.get_suptitle().startswith(SPECIAL_NAME)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_without_dot(cli, monkeypatch):
    monkeypatch.setenv("PATH", str(Path.cwd()))
    assert "apt install graphviz" in cli("draw", CIFAR, status=2)
    assert list(Path().iterdir()) == []
    cli("draw", CIFAR, "-o", "a.dot")
    assert Path("a.dot").read_text().startswith("digraph")
    page = compile_scattering()._repr_html_()
    assert "<td>81 maps of 8x8</td>" in page
    assert "<svg" not in page


def test_commands_write_each_format_from_a_fitted_model(cli):
    layers = [{"op": "affine_pca"}]
    scatgraph.fit(make_scattering_spec((24, 24), order=1, then=layers), *generate_gratings(3)).save(
        "model.onnx"
    )
    Image.fromarray(generate_collage((24, 24))).save("image.png")
    cli("draw", "model.onnx")
    assert "3 numbers" in list_texts(Path("model.svg").read_text())
    cli("draw", "model.onnx", "--plan", "-o", "plan.PNG")
    cli("plot", "model.onnx", "image.png")
    cli("plot", "model.onnx", "--what", "disk", "-o", "disk.pdf")
    signatures = {"plan.PNG": b"\x89PNG", "model-maps.png": b"\x89PNG", "disk.pdf": b"%PDF"}
    assert {name: Path(name).read_bytes()[:4] for name in signatures} == signatures


@pytest.mark.parametrize("family", FAMILIES)
def test_filters_and_their_sum(family):
    fields = {"convention": family} if family == "kymatio" else {"wavelet": family}
    compiled = compile_scattering(order=1, orientations=4, **fields)
    real, imaginary, _ = viz.plot_filters(compiled).axes
    row = np.asarray(real.images[1].get_array() + 1j * imaginary.images[1].get_array())
    for tile, label in zip(np.hsplit(row, 4), real.get_xticklabels(), strict=True):
        spectrum = np.abs(np.fft.fft2(tile, (256, 256)))
        peak = np.fft.fftfreq(256)[list(np.unravel_index(spectrum.argmax(), spectrum.shape))]
        angle_error = np.degrees(np.arctan2(*peak)) - float(label.get_text().removesuffix("°"))
        assert abs((angle_error + 90) % 180 - 90) < 3
    total = viz.plot_littlewood_paley(compiled).axes[0].images[0].get_array()
    assert f"sum from {total.min():.3f} to {total.max():.3f}" in str(compiled.plan)


def test_maps_are_the_networks_own_under_their_labels():
    compiled, images = (
        compile_scattering(channels=2),
        np.array([generate_natural_image((32, 32)), STRIPES]),
    )
    classifier = make_scattering_spec(
        channels=2, average="global", then=[{"op": "log"}, {"op": "nearest"}]
    )
    figure = viz.plot_maps(classifier, images, channel=1)
    (axes,) = (axes for axes in figure.axes if axes.get_title() == "j1=0, j2=1")
    assert (axes.get_ylabel(), axes.get_xlabel()) == ("angle1", "angle2")
    assert axes.get_yticklabels()[2].get_text() == "45°"
    expected = compiled(images)[0, compiled.paths.where(channel=1, order=2, angle1=45)]
    assert compute_relative_error(axes.images[2].get_array(), np.hstack(expected)) < 1e-4


def test_the_disk_is_brightest_at_the_frequency_of_stripes():
    (cells,) = viz.plot_disk(make_scattering_spec(), STRIPES).axes[1].collections
    values = cells.get_array()
    assert (
        compute_relative_error(
            values.max(), compile_scattering(average="global")(STRIPES)[0, 1:17].max()
        )
        < 1e-4
    )
    brightest = [cells.get_paths()[i].get_extents() for i in np.argsort(values)[-2:]]
    assert sorted(round(np.degrees(box.intervalx.mean())) for box in brightest) == [45, 225]
    assert {tuple(box.intervaly) for box in brightest} == {(0, 1)}


@pytest.mark.parametrize("name", ["kymatio", "mnist", "outex", "patches", "textures"])
def test_classifiers_and_nested_specs_have_maps(name):
    definition = get_definition(ROOT / f"specs/{name}.yaml").with_shape((64, 64))
    pixels = np.stack([generate_natural_image((64, 64))] * definition.spec.input.channels)
    coefficients = compute_coefficients(definition, pixels, 0, "window")
    assert {1, 2} <= {coefficient.path["order"] for coefficient in coefficients}
    assert all(c.values.ndim == 2 and c.values.max() > 0 for c in coefficients)


@pytest.mark.parametrize(
    "layers",
    [
        [{"op": "spatial", "scales": 1}],
        [{"op": "spatial", "scales": 1}, {"op": "spatial"}, {"op": "relu", "from": "input"}],
        [{"op": "scattering", "scales": 1}],
        [
            {"op": "relu"},
            {"op": "dilations", "factors": [2], "layers": make_scattering_spec(scales=1)["layers"]},
        ],
    ],
)
def test_unusual_specs_and_a_flat_image(layers):
    figure = viz.plot_maps({"layers": layers}, np.zeros((16, 20)))
    assert "order 1: 8 maps of 8x10" in [
        panel.get_suptitle() for panel in figure.subfigs[0].subfigs
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["draw", "missing.yaml"], "No such file"),
        (["draw", CIFAR, "-o", "a.jpg"], "must end in .svg or .png or .dot"),
        (["draw", CIFAR, "-o", "nowhere/a.svg"], "cannot write nowhere/a.svg"),
        (["draw", CIFAR, "--shape", "2x2"], "cifar.yaml:5"),
        (["plot", CIFAR, "a.png", "-o", "a.png"], "would replace an input"),
        (["plot", CIFAR, "a.png", "--what", "filters"], "takes no IMAGE"),
        (["plot", CIFAR, "a.png"], "a.png: the network takes images of 32x32"),
        (["plot", CIFAR, "missing.png"], "no such file"),
        (["plot", CIFAR, "relu.yaml"], "cannot be read as an image"),
        (["plot", ANY_SIZE, "a.png"], "translation.yaml:4"),
        (["plot", ANY_SIZE, "nan.npy"], "nan.npy holds NaN"),
        (["plot", "relu.yaml"], "no wavelet layer"),
        (["plot", "joint.yaml", "a.png", "--what", "disk"], "plot the maps instead"),
        (["plot", "deep.yaml", "a.png"], "too many to plot"),
    ],
)
def test_an_invalid_command_changes_no_file(arguments, message, cli):
    Image.fromarray(generate_collage((8, 8))).save("a.png")
    np.save("nan.npy", np.full((32, 32), np.nan))
    Path("relu.yaml").write_text("layers: [{op: relu}]")
    Path("joint.yaml").write_text("layers: [{op: scattering, kind: joint, scales: 2}]")
    Path("deep.yaml").write_text(
        "layers: [{op: scattering, scales: 2, order: 4, paths: non_decreasing}]"
    )
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli(*arguments, status=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_plotting_libraries_load_only_on_use():
    script = f"""
import sys, scatgraph
net = scatgraph.compile({CIFAR!r})
assert not {{"matplotlib", "graphviz"}} & set(sys.modules)
from scatgraph import viz
viz.plot_littlewood_paley(net)
assert "matplotlib.pyplot" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, timeout=120).returncode == 0
