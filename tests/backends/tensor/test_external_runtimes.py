"""Bundled specs and free-size models give the CPU's results in the deployment runtimes."""

import base64
import runpy
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest

import scatgraph
from scatgraph.backends.tensor.sessions import Session
from tests.bundled_specs import REPRESENTATIVE_SPECS, build_bundled_network
from tests.exporters.export_bundles import (
    build_remaining_operators_network,
    check_output,
    encode_base64,
    export_bundle,
    find_executable,
    open_page,
)
from tests.runtime.test_input_formats import open_openvino
from tests.support import compile_scattering, compute_relative_error, generate_natural_image

TOLERANCE = 1e-4
OLDEST_VERSION = "1.15.0"  # the oldest supported onnxruntime, which needs Python 3.11

WORKER_SCRIPT = """async ([model, inputs]) => {
  console.error = () => {}; // onnxruntime logs a rejected input
  const session = await ort.InferenceSession.create(Uint8Array.fromBase64(model));
  const encodeOutput = ({ dims, data }) => [dims, new Uint8Array(data.buffer).toBase64()];
  const results = await Array.fromAsync(inputs, ([type, pixels, dims]) => {
    const bytes = Uint8Array.fromBase64(pixels);
    const data = type === "uint8" ? bytes : new Float32Array(bytes.buffer);
    const run = session.run({ image: new ort.Tensor(type, data, dims) });
    return run.then((outputs) => encodeOutput(Object.values(outputs)[0]), String);
  });
  await session.release();
  return results;
}"""

PYTHON_SCRIPT = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx")
numpy.save(sys.argv[1], session.run(None, {"image": numpy.load("images.npy")})[0])
print(onnxruntime.__version__)
"""


class Case(NamedTuple):
    model: Path
    images: np.ndarray
    expected: np.ndarray

    def assert_matches(self, actual):
        assert actual.shape == self.expected.shape
        assert max(map(compute_relative_error, actual, self.expected, strict=False)) < TOLERANCE


@pytest.fixture(scope="module", params=[*REPRESENTATIVE_SPECS, "remaining operators"])
def case(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("case")
    compiled, images = (
        build_bundled_network(request.param)
        if request.param != "remaining operators"
        else build_remaining_operators_network(directory)
    )
    compiled.save(directory / "model.onnx")
    np.save(directory / "images.npy", images)
    return Case(directory / "model.onnx", images, compiled(images))


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """The worker of a web bundle, in which onnxruntime-web is loaded."""
    directory = tmp_path_factory.mktemp("web")
    compile_scattering(target="onnx").save(directory / "model.onnx")
    with open_page(export_bundle("web", directory / "model.onnx", directory / "bundle")) as page:
        page.evaluate("modelReady.then(() => {})")
        yield page.workers[0]


@pytest.fixture(scope="module")
def old_python(tmp_path_factory):
    directory = tmp_path_factory.mktemp("old")
    check_output(find_executable("python3.11"), "-m", "venv", "--without-pip", directory)
    python = directory / "bin/python"
    pip = sys.executable, "-m", "pip", "--python", python
    check_output(
        *pip, "install", "--no-deps", "--no-compile", f"onnxruntime=={OLDEST_VERSION}", "numpy<2"
    )
    return python


@pytest.fixture(scope="module")
def free_size_model(tmp_path_factory):
    """A uint8_nhwc file with loops, both parity branches, and arrays of more than six axes."""
    scattering = {"op": "scattering", "kind": "separable", "scales": 2, "orientations": 4}
    layers = [scattering, {"op": "log"}, {"op": "pool"}]
    spec = {"layers": [{"op": "dilations", "factors": [1, 1.26], "layers": layers}]}
    network = scatgraph.compile(spec, "numpy")
    path = tmp_path_factory.mktemp("free") / "model.onnx"
    network.save(path, input_format="uint8_nhwc")
    return network, path


def run_in_chromium(worker, model_path, batches):
    """Return the output of the model for each of `batches`, or the error message."""
    inputs = [[x.dtype.name, encode_base64(x.tobytes()), x.shape] for x in batches]
    results = worker.evaluate(WORKER_SCRIPT, [encode_base64(model_path.read_bytes()), inputs])
    return [
        x if isinstance(x, str) else np.frombuffer(base64.b64decode(x[1]), "f4").reshape(x[0])
        for x in results
    ]


def run_each_batch(run_batch, batches):
    """Yield the output of `run_batch` for each of `batches`, or the error message."""
    for batch in batches:
        try:
            yield run_batch(batch)
        except Exception as error:  # onnxruntime's errors have no narrower common base
            yield str(error)


@pytest.mark.parametrize("runtime", ["openvino", "web", "webgpu"])
def test_one_file_takes_odd_and_even_sizes(runtime, free_size_model, request):
    network, path = free_size_model
    # WebGPU compiles shaders for each size, which takes seconds on a software driver.
    shapes = [(2, 20), (21, 20), *([] if runtime == "webgpu" else [(20, 37)])]
    batches = [np.uint8(255 * generate_natural_image(x))[None, ..., None] for x in shapes]
    if runtime == "web":
        error, *outputs = run_in_chromium(request.getfixturevalue("worker"), path, batches)
    elif runtime == "webgpu":
        session = Session(path.read_bytes(), "webgpu", 1, False, has_free_size=True)
        error, *outputs = run_each_batch(lambda x: session(image=x)["features"], batches)
    else:
        error, *outputs = run_each_batch(open_openvino(path), batches)
    assert "reshape" in error
    for batch, output in zip(batches[1:], outputs, strict=True):
        assert compute_relative_error(output, network(batch[0, ..., 0])) < TOLERANCE


def test_the_full_check_passes(case):
    onnx.checker.check_model(case.model, full_check=True)


def test_openvino_bundle(case, tmp_path):
    export_bundle("openvino", case.model, tmp_path)
    openvino_network = runpy.run_path(tmp_path / "network.py")["Network"]()
    (output,) = openvino_network(case.images).values()
    case.assert_matches(output)


def test_onnxruntime_web_in_chromium(case, worker):
    case.assert_matches(*run_in_chromium(worker, case.model, [case.images]))


def test_the_oldest_onnxruntime(case, old_python, tmp_path):
    version = check_output(
        old_python, "-c", PYTHON_SCRIPT, tmp_path / "y.npy", cwd=case.model.parent
    )
    assert version.strip() == OLDEST_VERSION
    case.assert_matches(np.load(tmp_path / "y.npy"))
