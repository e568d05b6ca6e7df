"""Runs the exporters, and the external programs that their bundles need."""

import base64
import shutil
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import scatgraph
from tests.conftest import ROOT
from tests.runtime.test_input_formats import invoke_command
from tests.support import generate_noise

CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def find_executable(name):
    return shutil.which(name) or pytest.fail(f"{name} is missing; .ci/runtimes installs it")


def run_command(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)


def check_output(*command, cwd=None):
    result = run_command(*command, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_refused(result, expected_message):
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert line.startswith("error: ")
    assert expected_message in line


def build_export_command(exporter, model_path, output_directory, *options):
    script_path = ROOT / "exporters" / exporter / "export.py"
    return sys.executable, script_path, model_path, "-o", output_directory, *options


def invoke_export(exporter, model_path, output_directory, *options):
    """Run `scatgraph export` in this process, which saves the time of its imports."""
    with mock.patch.multiple(sys, argv=sys.argv.copy(), path=sys.path.copy()):
        return invoke_command("export", exporter, model_path, "-o", output_directory, *options)


def export_bundle(exporter, model_path, output_directory, *options):
    result = invoke_export(exporter, model_path, output_directory, *options)
    assert result.exit_code == 0, result.stderr
    return output_directory


def encode_base64(content):
    return base64.b64encode(content).decode()


@contextmanager
def open_page(bundle_directory, init_script="", expected_error_count=0):
    """Open a web bundle from its file. Fail on any external request or unexpected page error."""
    errors, external_urls = [], []

    def record_request(request):
        if not request.url.startswith((bundle_directory.as_uri(), "blob:", "data:")):
            external_urls.append(request.url)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_executable("chromium"), args=CHROMIUM_FLAGS
        )
        page = browser.new_page(offline=True)
        page.on("request", record_request)
        page.on("pageerror", errors.append)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.add_init_script(init_script)
        page.goto((bundle_directory / "index.html").as_uri(), timeout=120_000)
        yield page
        browser.close()
    assert external_urls == []
    assert len(errors) == expected_error_count, errors


def build_remaining_operators_network(directory):
    """Return a network with the operators that no bundled spec uses, and a batch for it."""
    weights_path = directory / "weights.npz"
    np.savez(weights_path, weight=generate_noise(4, 61, 3, 3), bias=generate_noise(4))
    layers = [
        {"op": "scattering", "scales": 3, "orientations": 4},
        {"op": "log"},
        {"op": "conv", "out_channels": 4, "kernel": 3, "weights": str(weights_path)},
        {"op": "relu"},
        {"op": "pool", "mode": "max", "size": 2},
    ]
    network = scatgraph.compile({"input": {"shape": [64, 64]}, "layers": layers}, "onnx")
    return network, generate_noise(3, 1, 64, 64)
