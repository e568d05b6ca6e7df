"""`predict` and `plot` give each task's answers, and save maps without loss of other files."""

# ruff: noqa: F811 - the `cli` fixture is imported
import csv
import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import scatgraph
from scatgraph import viz
from tests.cli.test_cli import cli, snapshot_files  # noqa: F401

SHAPE = (32, 48)
LOCAL = [{"op": "scattering", "scales": 1, "orientations": 2, "order": 1}]
GLOBAL = [LOCAL[0] | {"average": "global"}]
RESIZE = {"op": "resize", "size": "input"}
HEADS = {
    "plain": [*GLOBAL, {"op": "nearest"}],
    "classes": [*GLOBAL, {"op": "nearest"}, {"op": "calibrate"}],
    "regions": [*LOCAL, {"op": "linear", "per": "position"}, {"op": "calibrate"}, RESIZE],
    "defects": [*LOCAL, {"op": "mahalanobis", "per": "position"}, RESIZE],
    "values": [*GLOBAL, {"op": "ridge"}],
}
CLASSES, TARGETS = ["=rows", "columns $_$"], ["=amplitude", "source"]


def generate_stripes(axis, amplitude=60, seed=0, shape=SHAPE):
    noise = np.random.default_rng(seed).normal(0, 4, shape)
    return (128 + amplitude * np.cos(2.3 * np.indices(shape)[axis]) + noise).astype(np.uint8)


def generate_defect(shape=SHAPE):
    image = generate_stripes(0, seed=20, shape=shape)
    image[12:20, 32:40] = 255
    return image


def save_image(name, pixels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name)


def read_csv(text):
    return list(csv.reader(io.StringIO(text)))


def find_colored_pixels(path):
    return np.ptp(np.asarray(Image.open(path)), axis=2) > 0


@pytest.fixture(scope="module")
def networks():
    stripes = [generate_stripes(index % 2, 55 + index, index) for index in range(12)]
    amplitudes = np.arange(10, 90, 8)
    data = {
        "defects": [stripes[::2]],
        "values": [
            [generate_stripes(0, x, x) for x in amplitudes],
            pd.DataFrame(dict(zip(TARGETS, [amplitudes, -amplitudes], strict=True))),
        ],
    }
    return {
        name: scatgraph.fit({"layers": layers}, *data.get(name, [stripes, CLASSES * 6]))
        for name, layers in HEADS.items()
    }


@pytest.fixture(scope="module")
def model_directory(networks, tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    for name, network in networks.items():
        network.save(directory / f"{name}.onnx")
    return directory


@pytest.fixture
def predict(cli, model_directory):
    save_image("good/0.png", generate_stripes(0, seed=20))
    save_image("bad/0.png", generate_defect())
    return lambda name, *arguments, **options: cli(
        "predict", str(model_directory / f"{name}.onnx"), *arguments, **options
    )


def test_an_improbable_class_is_unknown(predict, cli, networks):
    save_image("black.png", np.zeros(SHAPE, np.uint8))
    arguments = "classes", "good", "black.png", "--min-probability", "0.5"
    assert predict(*arguments) == "good/0.png\t=rows\nblack.png\tunknown\n"
    assert "unknown" not in predict("classes", "black.png")
    assert "1 of the images probably belong to none" in cli.messages
    header, *rows = read_csv(predict(*arguments, "--format", "csv"))
    assert header == ["source", "class", *(f"score={name}" for name in CLASSES)]
    assert [row[1] for row in rows] == ["'=rows", "unknown"]
    expected = networks["classes"].predict_proba(["good/0.png", "black.png"])
    np.testing.assert_allclose(np.array(rows)[:, 2:].astype(float), expected, atol=1e-6)


def test_target_values(predict, cli, model_directory):
    source, *values = predict("values", "good").split("\t")
    assert (source, [*map(float, values)]) == ("good/0.png", pytest.approx([60, -60], abs=1))
    (entry,) = json.loads(predict("values", "good", "--format", "json"))
    assert entry["predictions"] == pytest.approx({"=amplitude": 60, "source": -60}, abs=1)
    header, row = read_csv(predict("values", "good", "--format", "csv"))
    assert header == ["source", "'=amplitude", "source copy=2"]
    assert float(row[2]) == pytest.approx(-60, abs=1)  # a negative number is not a formula
    for output in ("out.csv", "out.zarr"):
        cli("run", str(model_directory / "values.onnx"), "good", "-o", output)
    assert read_csv(Path("out.csv").read_text()) == [header, row]
    assert dict(zarr.open_group("out.zarr").attrs) == {"targets": TARGETS}


def test_anomaly_scores_and_maps(predict, networks):
    lines = predict("defects", "good", "bad", "--maps", "maps").splitlines()
    assert [line.split("\t")[:2] for line in lines] == [
        ["good/0.png", "good"],
        ["bad/0.png", "defective"],
    ]
    expected = {
        "source": "bad/0.png",
        "class": "defective",
        "anomaly_score": pytest.approx(networks["defects"](generate_defect()).max()),
        "threshold": networks["defects"].threshold,
    }
    assert json.loads(predict("defects", "bad", "--format", "json")) == [expected]
    assert read_csv(predict("defects", "bad", "--format", "csv"))[0] == list(expected)
    is_colored = find_colored_pixels("maps/bad/0.png")
    assert is_colored[12:20, 32:40].all()
    assert not is_colored[:, :24].any()
    grey = np.asarray(Image.open("maps/bad/0.png").convert("L"))
    np.testing.assert_array_equal(grey[:, :24], generate_defect()[:, :24])


@pytest.mark.parametrize(
    ("fit", "expected_shape", "expected_center"),
    [("crop", (32, 48), (8, 24)), ("resize", (48, 72), (16, 36))],
)
def test_a_map_is_aligned_with_a_fitted_image(fit, expected_shape, expected_center, cli):
    spec = {"input": {"shape": SHAPE, "fit": fit}, "layers": HEADS["defects"][:-1]}
    good_images = [generate_stripes(0, seed=seed, shape=(48, 72)) for seed in range(6)]
    scatgraph.fit(spec, good_images).save("model.onnx")
    save_image("bad.png", generate_defect((48, 72)))
    cli("predict", "model.onnx", "bad.png", "--maps", "maps")
    is_colored = find_colored_pixels("maps/bad.png")
    assert is_colored.shape == expected_shape
    center = np.median(np.argwhere(is_colored), axis=0)
    np.testing.assert_allclose(center, expected_center, atol=2)


def test_class_fractions_and_maps(predict):
    is_left = np.indices(SHAPE)[1] < 12
    save_image("mosaic.png", np.where(is_left, generate_stripes(0), generate_stripes(1)))
    (entry,) = json.loads(predict("regions", "mosaic.png", "--format", "json", "--maps", "maps"))
    assert entry["fractions"] == pytest.approx({"=rows": 0.25, CLASSES[1]: 0.75}, abs=0.05)
    red, _, blue = np.moveaxis(np.asarray(Image.open("maps/mosaic.png")), 2, 0)
    assert ((blue > red) == is_left)[blue != red].mean() > 0.95
    assert predict("regions", "good") == f"good/0.png\t=rows 100.0%\t{CLASSES[1]} 0.0%\n"
    header, row = read_csv(predict("regions", "good", "--min-probability", "1", "--format", "csv"))
    assert header[1:] == [f"fraction={name}" for name in (*CLASSES, "unknown")]
    assert row[1:] == ["0.0", "0.0", "1.0"]


def test_each_image_has_its_own_map(predict, tmp_path, monkeypatch):
    save_image("work/a.png", generate_defect())
    save_image("work/a.bmp", generate_stripes(0))
    np.save("work/stack.npy", [generate_stripes(0), generate_defect()])
    monkeypatch.chdir("work")
    for _ in range(2):  # the second run replaces the maps of the first
        predict("defects", "stack.npy", "a.png", "a.bmp", "../bad", "a.png", "--maps", "maps")
    outside = Path(*tmp_path.parts[1:], "bad/0.png")
    expected = {
        "stack.npy[0].png": 0,
        "stack.npy[1].png": 1,
        "a.png": 1,
        "a.bmp.png": 0,
        outside: 1,
    }
    assert {
        path.relative_to("maps"): find_colored_pixels(path)[12:20, 32:40].all()
        for path in Path("maps").rglob("*.png")
    } == {Path(name): is_defective for name, is_defective in expected.items()}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plain", "good", "--min-probability", "0.5"], "add `{op: calibrate}`"),
        (["classes", "good", "--min-probability", "50"], "from 0 to 1, not 50"),
        (["classes", "good", "--maps", "new"], "gives no map"),
        (["values", "good", "--maps", "new"], "gives no map"),
        (["defects", "good", "--maps", "."], "would replace a file that the command uses"),
        (["defects", "good", "--maps", "good/maps"], "inside the input good"),
        (["defects", "bad", "good", "--maps", "copy"], "not an unmodified output"),
        (["defects", "good", "--maps", "bad/0.png"], "cannot create the directory"),
        (["defects", "twins", "--maps", "new"], "have the same map"),
    ],
)
def test_a_usage_error_changes_no_file(arguments, message, predict):
    shutil.copytree("good", "copy/good")
    for name in ("twins/a.bmp", "twins/a.bmp.png"):
        save_image(name, generate_defect())
    files = snapshot_files()
    assert message in predict(*arguments, status=2)
    assert snapshot_files() == files


def test_an_annotated_map_is_kept(predict):
    predict("defects", "bad", "--maps", "maps")
    with Image.open("maps/bad/0.png") as image:
        metadata = PngInfo()
        for key, value in image.text.items():
            metadata.add_text(key, value)
        image.putpixel((0, 0), (0, 0, 255))
    image.save("maps/bad/0.png", pnginfo=metadata)
    assert "not an unmodified output" in predict("defects", "bad", "--maps", "maps", status=2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plain", "=rows"),
        ("classes", r"=rows (9\d|100)%\nunknown \d%"),
        ("values", r"=amplitude (59|60).*\nsource -(59|60).*"),
        ("defects", r"good: [\d.]+ ≤ [\d.]+"),
    ],
)
def test_a_plot_states_each_answer(name, expected, networks):
    figure = viz.plot_predictions(networks[name], [generate_stripes(0, seed=20)] * 13)
    assert len(figure.axes) == 12
    assert "first 12 images" in figure.get_suptitle()
    assert re.fullmatch(expected, figure.axes[0].get_title())


def test_plot_shows_the_map_that_predict_saves(predict, cli, networks, model_directory):
    predict("defects", "bad", "--maps", "maps")
    (axes,) = viz.plot_predictions(networks["defects"], "bad").axes
    np.testing.assert_array_equal(axes.images[0].get_array(), Image.open("maps/bad/0.png"))
    model = str(model_directory / "regions.onnx")
    cli("plot", model, "good", "bad")
    assert Path("regions-predictions.png").exists()
    assert "needs an IMAGE" in cli("plot", model, "--what", "predictions", status=2)
    assert "takes one IMAGE" in cli("plot", model, "good", "bad", "--what", "maps", status=2)


@pytest.mark.parametrize(
    ("name", "unfitted_size", "fitted_size"),
    [
        ("classes", "a score for each class", "2 numbers"),
        ("regions", "a map for each class", "2 maps of 32x48"),
        ("values", "a value for each target", "2 numbers"),
        ("defects", "1 map", "1 map of 32x48"),
    ],
)
def test_drawings_give_the_size_of_each_head(name, unfitted_size, fitted_size, networks):
    for source, size in ({"layers": HEADS[name]}, unfitted_size), (networks[name], fitted_size):
        assert f"<td>{size}</td>" in viz.draw_layers(source).source
        assert HEADS[name][1]["op"] in viz.draw_plan(source).source


def test_physical_values_are_stretched_around_missing_pixels():
    images = np.array([generate_stripes(0, seed=seed) for seed in range(4)]) - 128.0
    images[0, :4, :4] = np.nan
    spec = {"input": {"weight": True}, "layers": HEADS["plain"]}
    (axes,) = viz.plot_predictions(scatgraph.fit(spec, images, [0, 0, 1, 1]), images[0]).axes
    low, high = np.nanmin(images[0]), np.nanmax(images[0])
    expected = np.nan_to_num(255 * (images[0] - low) / (high - low))
    np.testing.assert_allclose(axes.images[0].get_array()[..., 0], expected, atol=0.51)
