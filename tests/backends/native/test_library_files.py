"""The `--kernel-library` option, and the files that it writes."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import scatgraph
from scatgraph.backends.native.library import toolchain
from scatgraph.cli.main import app
from tests.backends.native.test_library import BANK, SPEC, create_session, run_session
from tests.support import generate_gratings, make_scattering_spec

COMPILE = "compile", "spec.json", "--kernel-library"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spec.json").write_text(json.dumps(SPEC))


def run_command(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def read_files():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_compile_replaces_only_its_own_library():
    assert "wrote spec.onnx and spec.kernels.so" in run_command(*COMPILE)
    run_command(*COMPILE, "--shape", "16x16")
    run_command("verify", "spec.onnx")
    session = create_session("spec.onnx", "./spec.kernels.so")
    assert run_session(session, np.ones((1, 1, 16, 16), np.float32)).shape[2:] == (4, 4)
    del session

    library = Path("spec.kernels.so")
    assert library.read_bytes()[:4] not in Path("spec.onnx").read_bytes()
    for content in (b"", b"another program's library", b"edited" + library.read_bytes()):
        library.unlink()
        library.write_bytes(content)
        files = read_files()
        with pytest.raises(scatgraph.ScatgraphError, match="not an unmodified output"):
            run_command(*COMPILE)
        with pytest.raises(scatgraph.ScatgraphError, match="not an unmodified output"):
            scatgraph.compile(SPEC, "numpy").save("spec.onnx", kernel_library=True)
        assert read_files() == files


def test_fit():
    images, labels = generate_gratings(2, 16)
    np.savez("data.npz", x_train=images, y_train=labels)
    spec = make_scattering_spec((16, 16), then=[{"op": "nearest"}], **BANK)
    Path("spec.json").write_text(json.dumps(spec))
    output = run_command("fit", "spec.json", "data.npz", "--kernel-library", "-o", "m.onnx")
    assert "wrote m.onnx and m.kernels.so" in output
    scores = run_session(create_session("m.onnx", "./m.kernels.so"), images[:, None])
    np.testing.assert_array_equal(np.unique(labels)[scores.argmax(axis=1)], labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*COMPILE, "--target", "numpy"), "needs an .onnx model"),
        ((*COMPILE, "--device", "cuda"), "is for the CPU"),
        (("fit", "spec.json", "m.kernels.so", "--kernel-library", "-o", "m.onnx"), "an input"),
    ],
)
def test_invalid_options_write_nothing(arguments, message):
    Path("m.kernels.so").write_bytes(b"training data")
    files = read_files()
    with pytest.raises(scatgraph.ScatgraphError, match=message):
        run_command(*arguments)
    assert read_files() == files


def test_missing_compiler_is_reported_before_fitting(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(scatgraph.ScatgraphError, match="pip install ziglang"):
        run_command("fit", "spec.json", "missing.npz", "--kernel-library", "-o", "m.onnx")


def test_ziglang_is_run_and_its_error_is_reported(tmp_path_factory, monkeypatch):
    package_directory = tmp_path_factory.mktemp("packages")
    (package_directory / "ziglang.py").write_text("import sys; sys.exit(str(sys.argv[1:3]))")
    monkeypatch.syspath_prepend(package_directory)
    monkeypatch.setenv("PYTHONPATH", str(package_directory))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(scatgraph.ScatgraphError, match=r"\['cc', '-mcpu=baseline'\]"):
        toolchain.link_library("", [])
