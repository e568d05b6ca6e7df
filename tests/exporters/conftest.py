import shutil
import sys

import pytest

from tests.conftest import ROOT
from tests.exporters.export_bundles import check_output, export_bundle, find_executable


@pytest.fixture(scope="session")
def node_packages(tmp_path_factory):
    """The `node_modules` directory that `npm install` creates in a Node.js bundle."""
    directory = tmp_path_factory.mktemp("node") / "bundle"
    shutil.copytree(ROOT / "exporters/node/files", directory)
    check_output(find_executable("npm"), "install", "--prefer-offline", "--no-audit", cwd=directory)
    return directory / "node_modules"


@pytest.fixture
def export_runner(request, tmp_path):
    """A function that exports a model and returns the command that runs it."""

    def export_model(exporter, model, *options):
        bundle_directory = export_bundle(exporter, model, tmp_path / "bundle", *options)
        if exporter == "openvino":
            return sys.executable, bundle_directory / "run.py"
        (bundle_directory / "node_modules").symlink_to(request.getfixturevalue("node_packages"))
        return find_executable("node"), bundle_directory / "run.js"

    return export_model
