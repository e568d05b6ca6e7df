"""`scatgraph export` runs each exporter, and takes models of both input formats."""

import re

import pytest

from tests.exporters.export_bundles import export_bundle, invoke_export
from tests.runtime.test_input_formats import compile_identity


@pytest.fixture(scope="module")
def network():
    return compile_identity(fit="resize")


@pytest.mark.parametrize(
    ("kind", "model_name"), [("node", "model.json"), ("openvino", "model.xml")]
)
def test_both_input_formats_give_the_same_bundle(kind, model_name, network, tmp_path):
    bundles = []
    for input_format in ("float_nchw", "uint8_nhwc"):
        network.save(path := tmp_path / "m.onnx", input_format=input_format)
        output_directory = export_bundle(kind, path, tmp_path / input_format, "--fit", "crop")
        files = {file.name: file.read_bytes() for file in output_directory.iterdir()}
        if kind == "openvino":  # it numbers the nodes that it adds with a counter of the process
            files["prologue.xml"] = re.sub(rb"_\d+", b"", files["prologue.xml"])
        bundles.append(files)
    assert bundles[0] == bundles[1]
    assert b"crop" in bundles[0][model_name]
    result = invoke_export(kind, path, output_directory)
    assert (result.exit_code, "is not empty" in result.stderr) == (2, True)
