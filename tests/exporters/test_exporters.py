"""The export bundles, used as their READMEs describe, give the same results as scatgraph."""

import sys

import numpy as np
import onnx
import pytest
from PIL import Image

import scatgraph
from scatgraph.runtime.compiled_model import CompiledModel
from tests.exporters.export_bundles import (
    assert_refused,
    build_export_command,
    check_output,
    export_bundle,
    run_command,
)
from tests.support import (
    compile_scattering,
    compute_relative_error,
    generate_gratings,
    generate_natural_image,
    make_scattering_spec,
)

MARKUP = "<img src=x>"
SHAPE = (24, 32)
# Each model covers another size rule, channel count and kind of output.
FEATURE_MODELS = {
    "grey": {"fit": "resize", "average": "global"},
    "colour": {"fit": "crop", "channels": 3, "outputs": ["s", "s.u1"]},
}


@pytest.fixture(scope="module")
def module_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("bundles")


@pytest.fixture(scope="module")
def image_paths(module_directory):
    planes = np.stack([generate_natural_image((45, 59), seed=seed) for seed in range(3)], axis=-1)
    rgb = Image.fromarray(np.uint8(255 * planes))
    images = {
        "rgb.png": rgb,
        "grey.png": rgb.convert("L"),
        "large.png": rgb.resize((301, 170)),
        "small.png": rgb.resize((17, 20)),
    }
    for name, image in images.items():
        image.save(module_directory / name)
    return {name: module_directory / name for name in images}


@pytest.fixture(scope="module")
def features(module_directory, image_paths):
    """Maps a name to a model, the image files that it accepts, and its outputs for them."""
    cases = {}
    for name, fields in FEATURE_MODELS.items():
        net = compile_scattering(SHAPE, "onnx", **fields)
        net.save(model := module_directory / f"{name}.onnx")
        files = [f for f in image_paths.values() if fields["fit"] == "resize" or f.stem != "small"]
        cases[name] = model, files, CompiledModel.load(model, "onnx").compute_outputs(files)
    return cases


@pytest.fixture(scope="module")
def classifier(module_directory):
    """A model, an image of each class, and what `scatgraph predict` prints for them."""
    images, labels = generate_gratings(4)
    images = np.uint8(np.clip(images / 4 + 0.5, 0, 1) * 255)
    labels = np.where(labels == "fine", MARKUP, labels)
    classifier_spec = make_scattering_spec((24, 24), average="global", then=[{"op": "nearest"}])
    scatgraph.fit(classifier_spec, images[3:], labels[3:]).save(
        model := module_directory / "<b>model.onnx"
    )
    files = [module_directory / f"<i>{index}.png" for index in range(3)]
    for file, image in zip(files, images, strict=False):
        Image.fromarray(image).save(file)
    predicted = scatgraph.load(model).predict(images[:3])
    assert list(predicted) == list(labels[:3])
    return model, files, "".join(map("{}\t{}\n".format, files, predicted, strict=False))


@pytest.mark.parametrize("name", FEATURE_MODELS)
@pytest.mark.parametrize("exporter", ["node", "openvino"])
def test_a_runner_writes_what_run_writes(exporter, name, export_runner, features, tmp_path):
    model, files, expected = features[name]
    check_output(*export_runner(exporter, model), *files, "-o", tmp_path / "out")
    assert len(list((tmp_path / "out").glob("*.npy"))) == len(expected)
    for output, rows in expected.items():
        written = np.load(tmp_path / "out" / f"{output.replace('/', '.')}.npy")
        for file, actual, row in zip(files, written, rows, strict=True):
            assert compute_relative_error(actual, row) < 1e-5, (file.name, output)


@pytest.mark.parametrize("exporter", ["node", "openvino"])
def test_a_runner_prints_what_predict_prints(
    exporter, export_runner, classifier, image_paths, tmp_path
):
    model, files, expected_stdout = classifier
    run = export_runner(exporter, model)
    assert check_output(*run, *files) == expected_stdout
    assert_refused(run_command(*run, image_paths["rgb.png"]), "takes images of 24x24, not 45x59")
    assert_refused(run_command(*run, model), str(model))
    assert_refused(run_command(*run, tmp_path), str(tmp_path))
    assert check_output(*run, "--help").startswith("usage: ")
    Image.open(files[0]).save(tmp_path / "two.tif", append_images=[Image.open(files[1])])
    assert_refused(run_command(*run, tmp_path / "two.tif"), "it has 2 pages")


@pytest.mark.parametrize("exporter", ["node", "openvino"])
def test_the_size_rule_can_be_replaced(exporter, export_runner, features, image_paths, tmp_path):
    run = *export_runner(exporter, features["grey"][0], "--fit", "crop"), image_paths["small.png"]
    assert_refused(run_command(*run, "-o", tmp_path / "out"), "20x17 is too small to crop to 24x32")
    assert_refused(run_command(*run), "add -o DIRECTORY")


@pytest.mark.parametrize("exporter", ["node", "openvino"])
def test_a_runner_replaces_only_its_own_outputs(exporter, export_runner, classifier, tmp_path):
    model, files, _ = classifier
    run, output_path = (*export_runner(exporter, model), "-o", tmp_path), tmp_path / "scores.npy"
    check_output(*run, files[0])
    output_path.chmod(0o600)
    check_output(*run, *files)
    assert (len(np.load(output_path)), output_path.stat().st_mode & 0o777) == (3, 0o600)
    np.save(output_path, [7])
    assert_refused(run_command(*run, *files), "this program did not write it")
    assert np.load(output_path).tolist() == [7]


@pytest.mark.parametrize("exporter", ["node", "openvino"])
def test_a_free_size_model_takes_images_at_their_own_size(
    exporter, export_runner, image_paths, tmp_path
):
    layers = [{"op": "scattering", "scales": 2, "order": 1, "orientations": 2}]
    net = scatgraph.compile({"input": {"channels": 3}, "layers": layers}, "numpy")
    net.save(model := tmp_path / "model.onnx", input_format="uint8_nhwc")
    run = *export_runner(exporter, model), "-o", tmp_path / "out"
    check_output(*run, image_paths["rgb.png"])
    actual = np.load(tmp_path / "out/features.npy")
    assert compute_relative_error(actual, net(image_paths["rgb.png"])) < 1e-4
    two_sizes = image_paths["rgb.png"], image_paths["small.png"]
    assert_refused(run_command(*run, *two_sizes), "small.png gives maps of another size")
    Image.new("L", (30, 3)).save(tmp_path / "strip.png")
    assert_refused(run_command(*run, tmp_path / "strip.png"), "images of at least 4x4, not 3x30")


def test_node_computes_in_float64(export_runner, image_paths, tmp_path):
    net = compile_scattering(SHAPE, "onnx", fit="resize", dtype="float64")
    net.save(tmp_path / "double.onnx")
    check_output(
        *export_runner("node", tmp_path / "double.onnx"), image_paths["grey.png"], "-o", tmp_path
    )
    expected = net(np.asarray(Image.open(image_paths["grey.png"])))
    assert compute_relative_error(np.load(tmp_path / "features.npy"), expected) < 1e-12


def test_openvino_keeps_the_metadata_and_has_no_telemetry(classifier, tmp_path):
    script = (
        "from network import Network, openvino;"
        "print(openvino.tools.ovc.telemetry_utils.tm.__name__, Network().metadata('classes'))"
    )
    stdout = check_output(
        sys.executable, "-c", script, cwd=export_bundle("openvino", classifier[0], tmp_path)
    )
    assert stdout == f"openvino.tools.ovc.telemetry_stub {[MARKUP, 'across', 'coarse']}\n"


@pytest.mark.parametrize(
    ("exporter", "defect", "expected_message"),
    [
        ("web", "truncated", "truncated"),
        ("node", "foreign", "scatgraph did not write this model"),
        ("openvino", "damaged", "the model is damaged"),
        ("node", "missing", "No such file"),
        ("web", "float64", "cannot compute in float64"),
        ("openvino", "float64", "cannot compute in float64"),
        ("web", "five channels", "takes 5 channels"),
        ("node", "weight", "has `input.weight`"),
    ],
)
def test_an_unusable_model_is_refused(exporter, defect, expected_message, tmp_path):
    fields = {"float64": {"dtype": "float64"}, "five channels": {"channels": 5}}.get(defect, {})
    compile_scattering((8, 8), "onnx", scales=1, **fields).save(file := tmp_path / "model.onnx")
    if defect == "weight":
        input_spec = {"shape": [8, 8], "weight": True}
        scatgraph.compile({"input": input_spec, "layers": [{"op": "pool"}]}).save(file)
    model = onnx.load(file)
    if defect == "foreign":
        model.ClearField("metadata_props")
    if defect == "damaged":
        del model.graph.node[0]
    file.write_bytes(model.SerializeToString()[: 1000 if defect == "truncated" else None])
    if defect == "missing":
        file.unlink()
    assert_refused(
        run_command(*build_export_command(exporter, file, tmp_path / "bundle")), expected_message
    )
    assert not (tmp_path / "bundle").exists()


def test_a_non_empty_output_directory_is_unchanged(classifier, tmp_path):
    (tmp_path / "index.html").write_text("mine")
    assert_refused(
        run_command(*build_export_command("web", classifier[0], tmp_path)), "is not empty"
    )
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("index.html", "mine")
    ]


def test_openvino_applies_a_square_basis(export_runner, tmp_path):
    """With more examples than features, one square matrix is used both plain and transposed."""
    images = np.random.default_rng(0).integers(0, 256, (41, 3, 4), np.uint8)[:, None]
    head = {"op": "affine_pca", "dimension": "all", "soften": 1, "whiten": 1}
    spec = {"input": {"shape": [3, 4]}, "layers": [{"op": "flatten"}, head]}
    net = scatgraph.fit(spec, images[1:], np.arange(40) % 2)
    net.save(tmp_path / "model.onnx")
    Image.fromarray(images[0, 0]).save(path := tmp_path / "image.png")
    check_output(*export_runner("openvino", tmp_path / "model.onnx"), path, "-o", tmp_path)
    assert compute_relative_error(np.load(tmp_path / "scores.npy"), net(path)) < 1e-5
