"""The `init`, `sample` and `schema` commands, and the tutorial."""

# ruff: noqa: F811 - the `cli` fixture is imported
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from jsonschema import Draft7Validator
from PIL import Image
from ruamel.yaml import YAML

from scatgraph.data import samples
from scatgraph.spec import Spec
from scatgraph.spec.catalogue import LAYER_TYPES
from scatgraph.spec.schema import build_json_schema
from tests.bundled_specs import BUNDLED_SPECS
from tests.cli.test_cli import cli  # noqa: F401
from tests.conftest import ROOT
from tests.test_examples import PAGES

VALIDATOR = Draft7Validator(build_json_schema())


def test_init_lists_and_copies_every_bundled_spec(cli):
    listed = dict(line.split(maxsplit=1) for line in cli("init").splitlines())
    assert list(listed) == BUNDLED_SPECS
    assert listed["mnist"] == "Handwritten digits"
    assert listed["textures"].endswith("a few of them a class")
    for name in BUNDLED_SPECS:
        cli("init", name)
        assert Path(f"{name}.yaml").read_bytes() == (ROOT / f"specs/{name}.yaml").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["init", "cifar"], "cifar.yaml exists already"),
        (["init", "mnist", "-o", "cifar.yaml"], "exists already"),
        (["init", "texture"], "did you mean 'textures'"),
        (["init", "../specs/cifar"], "no bundled spec"),
        (["init", "-o", "mine.yaml"], "name the spec"),
        (["init", "mnist", "-o", "nowhere/a.yaml"], "cannot write"),
        (["sample", "."], "exists already"),
        (["sample", "nowhere/photos"], "cannot write nowhere/photos"),
    ],
)
def test_a_usage_error_changes_no_file(arguments, message, cli):
    Path("cifar.yaml").write_text("mine")
    assert message in cli(*arguments, status=2)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"cifar.yaml": "mine"}


def test_a_failed_sample_leaves_no_files(cli, monkeypatch):
    def fail_with_full_disk(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(Image.Image, "save", fail_with_full_disk)
    assert "the disk is full" in cli("sample", "photos", status=2)
    assert list(Path().iterdir()) == []


def test_textures_are_determined_by_their_seed():
    images, labels = samples.textures(2, side=40)
    assert (images.shape, images.dtype) == ((12, 40, 40), np.uint8)
    assert set(labels) == set(samples.CLASSES)
    assert np.array_equal(images, samples.textures(2, side=40)[0])
    others = samples.textures(2, side=40, seed=1)[0]
    assert len({image.tobytes() for image in (*images, *others)}) == 24


def test_the_schema_describes_every_field(cli):
    schema = json.loads(cli("schema"))
    Draft7Validator.check_schema(schema)
    assert set(schema["$defs"]) == {"Input", *(layer.__name__ for layer in LAYER_TYPES.values())}
    models = [schema, *schema["$defs"].values()]
    fields = [(m["title"], *field) for m in models for field in m["properties"].items()]
    assert [(model, name) for model, name, field in fields if not field.get("description")] == []


def test_the_schema_accepts_the_bundled_specs_and_the_docs():
    texts = [path.read_text() for path in (ROOT / "specs").glob("*.yaml")]
    texts += [b for page in PAGES for b in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    assert len(texts) > len(BUNDLED_SPECS)
    errors = [e.message for text in texts for e in VALIDATOR.iter_errors(YAML().load(text))]
    assert errors == []


@pytest.mark.parametrize(
    "text",
    [
        "{input: {shape: 32x32}, layers: [{op: Scattering, scales: '2', wavelet: Morlet}]}",
        "{input: {shape: '32 × 48'}, tolerance: 1e-4, layers: [{op: log, epsilon: '1e-4'}]}",
        "{layers: [{op: relu, name: a, from: input}, {op: concat, from: [a, input]}], outputs: a}",
        "layers: [{op: resize, size: 8}, {op: resize, size: [8, 9]}, {op: pool, size: 2x2}]",
        "layers: [{op: color, to: gray}, {op: conv, out_channels: 1, padding: [1, 2]}]",
        "{oversampling: full, layers: [{op: average, angle: all}, {op: average, angle: true}]}",
    ],
)
def test_the_schema_accepts_shorthand(text):
    tree = YAML().load(text)
    assert [error.message for error in VALIDATOR.iter_errors(tree)] == []
    assert VALIDATOR.is_valid(Spec.model_validate(tree).model_dump(mode="json"))


@pytest.mark.parametrize(
    "text",
    [
        "name: no layers",
        "layers: []",
        "layers: [relu]",
        "layers: [{scales: 2}]",
        "layers: [{op: scatter}]",
        "layers: [{op: scattering, scale: 2}]",
        "layers: [{op: scattering, scales: 0}]",
        "layers: [{op: scattering, scales: two}]",
        "layers: [{op: scattering, scales: true}]",
        "layers: [{op: Scattering, wavelet: haar}]",
        "layers: [{op: relu, scales: 2}]",
        "layers: [{op: relu, from: []}]",
        "layers: [{op: resize}]",
        "layers: [{op: resize, size: [8, 0]}]",
        "layers: [{op: dilations, factors: [1], layers: [{op: log, epsilon: -1}]}]",
        "{input: {shape: 32x32x3}, layers: [{op: relu}]}",
        "{input: {shape: [32, 32, 3]}, layers: [{op: relu}]}",
    ],
)
def test_the_schema_rejects_what_the_models_reject(text):
    tree = YAML().load(text)
    assert not VALIDATOR.is_valid(tree)
    with pytest.raises(ValueError, match="validation error"):
        Spec.model_validate(tree)


def test_the_tutorial_runs_as_written(cli):
    """Bash runs each block, except that `scatgraph` runs in this process, which is faster."""

    def run_bash(script):
        command = ["bash", "-ec", 'python() { "$PYTHON" "$@"; }\n' + script]
        environment = {**os.environ, "PYTHON": sys.executable}
        return subprocess.check_output(command, env=environment, text=True, timeout=600)

    text, printed = (ROOT / "docs/tutorial.md").read_text(), {}
    for section in text.split("\n## ")[1:]:
        heading, script = (
            section.split("\n")[0],
            "".join(re.findall(r"```sh\n(.*?)```", section, re.S)),
        )
        printed[heading] = ""
        for command in re.findall(r"(?s:python - <<.*?\nEND)|.+", script):
            if command.startswith("scatgraph "):
                printed[heading] += cli(*run_bash(f"printf '%s\\n' {command}").splitlines()[1:])
            else:
                printed[heading] += run_bash(command)
    assert np.load("features.npy").shape == (60, 417)
    assert {"translation-filters.png", "translation-maps.png"} <= {p.name for p in Path().iterdir()}
    assert "accuracy 100.00%" in printed["Fit a classifier"]
    assert printed["Fit a classifier"].count(".png\twood\n") == 10
    assert printed["Deploy it"] == "weave\n"
    assert printed["Confidence"].count(".png\tunknown\n") == 10
    verdicts = re.findall(r"test/(\w+)/\S+\t(\w+)", printed["Defects"])
    assert [verdict == "good" for _, verdict in verdicts] == [
        kind == "good" for kind, _ in verdicts
    ]
    assert len(verdicts) == len(list(Path("maps/parts/test").glob("*/*.png"))) == 22
    percentages = np.array(re.findall(r"([\d.]+)%", printed["Regions"]), float).reshape(8, 4)
    masks = [np.asarray(Image.open(f"mosaics/masks/{index}.png")) for index in range(8)]
    expected = [100 * np.bincount(mask.ravel()) / mask.size for mask in masks]
    np.testing.assert_allclose(percentages, expected, atol=5)
    sizes = dict(line.split(",") for line in Path("sizes.csv").read_text().splitlines())
    predicted_sizes = [float(sizes[f"grains/test/{index}.png"]) for index in (4, 7, 3, 0)]
    assert predicted_sizes == pytest.approx([9.0, 12.4, 16.5, 21.8], rel=0.06)
