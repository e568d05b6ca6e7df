"""A uint8_nhwc model preprocesses decoded pixels as scatgraph does, in every runtime."""

import json
import pickle
import re
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from typer.testing import CliRunner

import scatgraph
from scatgraph.cli.main import app
from scatgraph.runtime.onnx_prologue import Prologue
from scatgraph.spec import Input
from tests.conftest import ROOT
from tests.support import compile_scattering, generate_gratings, make_scattering_spec

SHAPE = (12, 17)
ACCEPTED_SIZES = {
    "exact": [SHAPE],
    "crop": [SHAPE, (13, 20), (40, 18)],
    "resize": [SHAPE, (1, 1), (5, 40), (24, 34), (12, 16), (131, 97), (16384, 2)],
}
REJECTED_SHAPES = {
    "exact": [(17, 12, 3), (12, 18, 1), (11, 17, 3), (12, 17, 2), (12, 17, 5)],
    "crop": [(11, 40, 3), (40, 16, 1), (20, 20, 2), (20, 20, 5)],
    "resize": [(0, 9, 3), (16385, 1, 1), (9, 9, 0), (9, 9, 2), (3, 12, 17)],
}
CLASSIFIER_SPEC = make_scattering_spec(
    (24, 24), fit="resize", average="global", orientations=2, then=[{"op": "nearest"}]
)


def generate_pixels(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def convert_to_pil(batch):
    return [Image.fromarray(image[..., 0] if image.shape[2] == 1 else image) for image in batch]


def open_onnxruntime(path, options=None):
    session = onnxruntime.InferenceSession(path, options)
    return lambda batch: session.run(None, {"image": batch})[0]


def open_openvino(path):
    sys.modules.setdefault("openvino_telemetry", None)  # or the import sends telemetry
    import openvino

    model = openvino.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda batch: model(batch)[0]


def compile_identity(shape=SHAPE, channels=1, fit="exact", **fields):
    """Return a network whose output is its preprocessed input, which is never negative."""
    input_spec = {"shape": shape, "channels": channels, "fit": fit}
    return scatgraph.compile({"input": input_spec, "layers": [{"op": "relu"}], **fields}, "numpy")


def save_uint8(network, path, **options):
    network.save(path, input_format="uint8_nhwc", **options)
    return path


def read_input_metadata(path):
    metadata = {entry.key: entry.value for entry in onnx.load(path).metadata_props}
    return json.loads(metadata["scatgraph.input"])


def invoke_command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("open_model", [open_onnxruntime, open_openvino])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("fit", ACCEPTED_SIZES)
def test_the_graph_preprocesses_as_scatgraph_does(fit, channels, open_model, tmp_path):
    network = compile_identity(channels=channels, fit=fit)
    path = save_uint8(network, tmp_path / "m.onnx")
    onnx.checker.check_model(path, full_check=True)
    run_model = open_model(path)
    for size in ACCEPTED_SIZES[fit]:
        for channel_count in (1, 3, 4):
            batch = generate_pixels(2, *size, channel_count)
            expected = network(convert_to_pil(batch))
            np.testing.assert_allclose(run_model(batch), expected, rtol=0, atol=5e-6)
    for shape in REJECTED_SHAPES[fit]:
        with pytest.raises(Exception, match="image must"):
            run_model(generate_pixels(1, *shape))


def test_opaque_rgb_is_scaled_bit_for_bit(tmp_path):
    network = compile_identity(channels=3)
    run_model = open_onnxruntime(save_uint8(network, tmp_path / "m.onnx"))
    batch = generate_pixels(4, *SHAPE, 3)
    np.testing.assert_array_equal(run_model(batch), network(np.moveaxis(batch, -1, 1)))


def test_float64_keeps_its_precision(tmp_path):
    network = compile_identity(fit="resize", dtype="float64")
    run_model = open_onnxruntime(save_uint8(network, tmp_path / "m.onnx"))
    batch = generate_pixels(1, 50, 9, 4)
    np.testing.assert_allclose(run_model(batch), network(convert_to_pil(batch)), atol=1e-14, rtol=0)
    assert run_model(batch[:0]).shape == (0, 1, *SHAPE)


def test_a_prologue_without_a_shape_keeps_the_size():
    graph = Prologue(Input(channels=3), 255, "float32").build_graph()
    opsets = [onnx.helper.make_opsetid("", 17)]
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets)
    batch = generate_pixels(2, 5, 7, 3)
    actual = open_onnxruntime(model.SerializeToString())(batch)
    np.testing.assert_array_equal(actual, np.moveaxis(batch, -1, 1))


def test_a_spec_without_a_shape_is_never_resized(tmp_path):
    """scatgraph runs such a spec at each image's own size, so resizing would change its result."""
    network = scatgraph.compile(make_scattering_spec(None, fit="resize"), "onnx", shape=(16, 16))
    run_model = open_onnxruntime(save_uint8(network, tmp_path / "m.onnx"))
    with pytest.raises(Exception, match="HxW 16x16 and"):
        run_model(generate_pixels(1, 20, 20, 3))


@pytest.fixture(scope="module")
def training_set():
    images, labels = generate_gratings(3)
    return np.clip(images / 4 + 0.5, 0, 1), labels


@pytest.fixture(scope="module")
def classifier(training_set):
    """A classifier with a white level of 255."""
    return scatgraph.fit(CLASSIFIER_SPEC, 255 * training_set[0], training_set[1])


@pytest.mark.parametrize("kernel_library", [False, True])
def test_a_saved_model_runs_loads_and_saves(classifier, kernel_library, tmp_path):
    path = save_uint8(classifier, tmp_path / "m.onnx", kernel_library=kernel_library)
    batch = generate_pixels(2, 31, 45, 4)
    images = convert_to_pil(batch)
    expected = pytest.approx(classifier(images), rel=1e-3)
    options = onnxruntime.SessionOptions()
    if kernel_library:
        options.register_custom_ops_library(str(tmp_path / "m.kernels.so"))
    assert open_onnxruntime(path, options)(batch) == expected
    assert open_onnxruntime(path)(batch) == expected
    for target in ("native", "numpy", "onnx"):
        loaded = pickle.loads(pickle.dumps(scatgraph.load(path, target=target)))
        assert loaded(images) == expected
    assert "preprocessing: error" in (result := invoke_command("verify", path)).stdout
    assert result.exit_code == 0
    assert "uint8_nhwc" in invoke_command("explain", path).stderr

    loaded.save(tmp_path / "copy.onnx")
    assert open_openvino(tmp_path / "copy.onnx")(batch) == expected
    loaded.save(tmp_path / "module.py")
    assert scatgraph.load(tmp_path / "module.py")(images) == expected
    loaded.save(tmp_path / "float.onnx", input_format="float_nchw")
    floats = np.float32(generate_pixels(2, 1, 24, 24))
    assert open_onnxruntime(tmp_path / "float.onnx")(floats) == pytest.approx(
        classifier(floats), rel=1e-3
    )


def test_the_documented_program_runs(classifier, tmp_path, monkeypatch, capsys):
    """The blocks marked `py` need a fitted model, which the test of all pages does not have."""
    monkeypatch.chdir(tmp_path)
    save_uint8(classifier, "model.onnx", kernel_library=True)
    (photo_path := tmp_path / "photos/test/wood/0.png").parent.mkdir(parents=True)
    Image.fromarray(generate_pixels(30, 40, 3)).save(photo_path)
    text, namespace = (ROOT / "docs/deploying.md").read_text(), {}
    program, library_setup = re.findall(r"```py\n(.*?)```", text, re.DOTALL)
    exec(program + library_setup, namespace)
    assert capsys.readouterr().out == f"{classifier.predict(photo_path)[0]}\n"


def test_converting_back_restores_the_float_model(classifier, tmp_path):
    classifier.save(tmp_path / "float.onnx")
    path = save_uint8(scatgraph.load(tmp_path / "float.onnx"), tmp_path / "m.onnx")
    metadata = read_input_metadata(path)
    assert [metadata[key] for key in ("format", "layout", "dtype", "range", "shape")] == (
        ["uint8_nhwc", "NHWC", "uint8", [0, 255], [24, 24]]
    )
    scatgraph.load(path).save(path, input_format="float_nchw")
    assert onnx.load(path).graph == onnx.load(tmp_path / "float.onnx").graph
    assert read_input_metadata(path) == read_input_metadata(tmp_path / "float.onnx")


def test_verify_detects_a_wrong_prologue(tmp_path):
    model = onnx.load(path := save_uint8(compile_identity(), tmp_path / "m.onnx"))
    (luma,) = (tensor for tensor in model.graph.initializer if tensor.dims == [3, 1, 1])
    luma.raw_data = onnx.numpy_helper.to_array(luma)[::-1].tobytes()
    onnx.save(model, path)
    assert invoke_command("verify", path).exit_code == 1


def test_the_commands_take_the_format(training_set, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, labels = np.uint8(255 * training_set[0]), training_set[1]
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"data/{label}/{index}.png")
    (tmp_path / "classifier.json").write_text(json.dumps(CLASSIFIER_SPEC))
    (tmp_path / "features.json").write_text(json.dumps(make_scattering_spec((24, 24))))
    invoke_command("fit", "classifier.json", "data", "-o", "m.onnx", "--input-format=uint8_nhwc")
    scores = open_onnxruntime("m.onnx")(images[..., None])
    assert list(np.unique(labels)[scores.argmax(axis=1)]) == list(labels)
    assert invoke_command("predict", "m.onnx", "data/fine/0.png").stdout.endswith("\tfine\n")
    invoke_command("compile", "features.json", "--input-format=uint8_nhwc")
    assert open_onnxruntime("features.onnx")(images[..., None]).shape == (9, 81, 6, 6)


def test_unsuitable_models_are_rejected(training_set, tmp_path):
    images, labels = training_set
    cases = [
        (compile_scattering(channels=4), "m.onnx", "`input.channels` is 4"),
        (compile_identity(), "m.py", "needs an .onnx model"),
        (scatgraph.fit(CLASSIFIER_SPEC, images - 0.5, labels), "m.onnx", "needs a white level"),
        (scatgraph.fit(CLASSIFIER_SPEC, np.uint16(4095 * images), labels), "m.onnx", "12-bit"),
    ]
    for network, name, message in cases:
        with pytest.raises(scatgraph.ScatgraphError, match=message):
            save_uint8(network, tmp_path / name)
    with pytest.raises(scatgraph.ScatgraphError, match="float_nchw or uint8_nhwc, not 'uint8'"):
        compile_identity().save(tmp_path / "m.onnx", input_format="uint8")
    assert list(tmp_path.iterdir()) == []


def test_the_stored_sample_opens():
    """Version 0.3.0 wrote the sample, with `save_uint8(compile_identity(fit="resize"), path)`."""
    path = ROOT / "tests/stored/v1_uint8_nhwc/model.onnx"
    batch = generate_pixels(1, 20, 9, 4)
    actual = scatgraph.load(path, target="onnx")(convert_to_pil(batch))
    np.testing.assert_allclose(actual, open_onnxruntime(path)(batch), rtol=0, atol=5e-6)
