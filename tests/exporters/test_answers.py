"""The runners and the page present the answer of each task."""

from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

import scatgraph
from tests.exporters.export_bundles import (
    assert_refused,
    check_output,
    export_bundle,
    open_page,
    run_command,
)
from tests.exporters.test_web_page import MARKUP, select_file
from tests.learn.test_heads import fit_with, generate_stripes

SHAPE = (24, 40)
CLASSES = [MARKUP, "vertical"]
MAPS = [{"op": "scattering", "scales": 1, "order": 1, "orientations": 2}, {"op": "log"}]
HEADS = {
    "classification": [{"op": "pool"}, {"op": "nearest"}, {"op": "calibrate"}],
    "segmentation": [{"op": "affine_pca", "per": "position", "dimension": 0}],
    "regression": [{"op": "pool"}, {"op": "ridge"}],
    "anomaly": [
        {"name": "distance", "op": "mahalanobis", "per": "position"},
        {"name": "anomaly_score", "op": "pool", "mode": "max"},
        {"name": "anomaly_map", "op": "resize", "size": "input", "from": "distance"},
    ],
}
READ_MAP_SCRIPT = """(canvas) =>
  [...canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data]"""


class Case(NamedTuple):
    network: scatgraph.Network
    model_path: object
    image_paths: list  # a training texture, and one with a checkerboard in its right half


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    directory = tmp_path_factory.mktemp("answers")
    stripes = [generate_stripes(9, SHAPE, axis, seed=axis).clip(0, 1) for axis in range(2)]
    image_paths = [directory / "typical.png", directory / "unusual.png"]
    pixels = np.uint8(255 * stripes[0][-1, 0])
    Image.fromarray(pixels).save(image_paths[0])
    pixels[:, 20:] = 255 * ((np.indices((24, 20)) // 2).sum(axis=0) % 2)
    Image.fromarray(pixels).save(image_paths[1])

    images, labels = np.concatenate([each[:-1] for each in stripes]), np.repeat(CLASSES, 8)
    targets = np.stack([np.repeat([2, 5], 8), images.std(axis=(1, 2, 3))], axis=1)
    results = {}
    for task, head in HEADS.items():
        spec = {"input": {"shape": SHAPE}, "layers": [*MAPS, *head]}
        if task == "anomaly":
            outputs = {"outputs": ["anomaly_score", "anomaly_map"]}
            network = scatgraph.fit(spec | outputs, stripes[0][:-1])
        elif task == "regression":
            network = fit_with(spec, images, targets=targets, target_names=(MARKUP, "contrast"))
        else:
            network = scatgraph.fit(spec, images, labels)
        network.save(path := directory / f"{task}.onnx")
        results[task] = Case(network, path, image_paths)
    return results


def split_lines(text):
    return [line.split("\t") for line in text.splitlines()]


def assert_cells_equal(actual, expected):
    """A float in `expected` matches a number in text, to its three leading digits."""
    for cell, value in zip(actual, expected, strict=True):
        if isinstance(value, str):
            assert cell == value
        else:
            assert float(cell) == pytest.approx(value, rel=1e-3)


def list_probabilities(network, path):
    (probabilities,) = network.predict_proba(path)
    values = [*probabilities, max(0, 1 - probabilities.sum())]
    return dict(zip([*CLASSES, "unknown"], values, strict=True))


def list_fractions(network, path):
    return {name: np.mean(network.predict(path) == name) for name in CLASSES}


def format_percentages(fractions):
    return [f"{name} {value:.1%}" for name, value in fractions.items()]


def list_expected_cells(task, network, path):
    """Return the cells of a runner's line, and those that --details adds."""
    (answer,) = network.predict(path)
    if task == "classification":
        return [answer], format_percentages(list_probabilities(network, path))
    if task == "segmentation":
        return format_percentages(list_fractions(network, path)), []
    if task == "regression":
        return list(answer), network.targets
    cells = ["defective" if answer else "good", network(path)["anomaly_score"].item()]
    return cells, [f"threshold {network.threshold:.4g}"]


@pytest.mark.parametrize("task", HEADS)
@pytest.mark.parametrize("exporter", ["node", "openvino"])
def test_a_runner_prints_the_answer(exporter, task, cases, export_runner):
    network, model_path, paths = cases[task]
    run = *export_runner(exporter, model_path), *paths
    for path, line in zip(paths, split_lines(check_output(*run, "--details")), strict=True):
        cells, details = list_expected_cells(task, network, path)
        assert_cells_equal(line, [str(path), *cells, *details])
    if task == "classification":
        lines = split_lines(check_output(*run, "--min-probability", "0.5"))
        assert lines == [[str(paths[0]), MARKUP], [str(paths[1]), "unknown"]]
        assert_refused(run_command(*run, "--min-probability", "50"), "from 0 to 1, not 50")
    if task == "segmentation":
        assert_refused(run_command(*run, "--min-probability", "0.5"), "a `calibrate` layer")


def read_rows(page):
    columns = (page.locator(f".row {name}").all_inner_texts() for name in (".label", ".value"))
    return dict(zip(*columns, strict=True))


def read_overlay(page):
    """Return the RGBA pixels of the map, after checking that it covers the image."""
    image, overlay = page.locator(".layers canvas").all()
    assert overlay.bounding_box() == image.bounding_box()
    return np.reshape(overlay.evaluate(READ_MAP_SCRIPT), (-1, 4))


@pytest.mark.parametrize("task", HEADS)
def test_the_page_shows_the_answer(task, cases, tmp_path):
    network, model_path, paths = cases[task]
    headlines = []
    with open_page(export_bundle("web", model_path, tmp_path)) as page:
        for path in paths:
            select_file(page, path)
            headlines.append(page.inner_text(".answer"))
            rows, (answer,) = read_rows(page), network.predict(path)
            if task == "classification":
                expected = list_probabilities(network, path)
                assert rows == {name: f"{value:.1%}" for name, value in expected.items()}
            elif task == "segmentation":
                expected = list_fractions(network, path)
                assert rows == {name: f"{value:.1%}" for name, value in expected.items() if value}
                red, _, blue, _ = read_overlay(page).T  # the first class is blue, the second orange
                np.testing.assert_array_equal(blue > red, answer.ravel() == CLASSES[0])
            elif task == "regression":
                assert list(rows) == network.targets
                assert_cells_equal(rows.values(), answer)
            else:
                outputs = network(path)
                scores = outputs["anomaly_score"].item(), network.threshold
                assert_cells_equal(rows.values(), scores)
                ratios, alpha = outputs["anomaly_map"].ravel() / scores[1], read_overlay(page)[:, 3]
                assert not alpha[ratios < 0.9].any()
                assert (alpha[ratios > 1] > 100).all()
        assert page.locator("img").count() == 0
    expected_headlines = {"classification": [MARKUP, "unknown"], "anomaly": ["good", "defective"]}
    if task in expected_headlines:
        assert headlines == expected_headlines[task]
