"""The `export` command."""

import runpy
import sys
from importlib import resources
from importlib.util import find_spec
from pathlib import Path

from scatgraph.errors import ScatgraphError


def export_bundle(kind: str, model: Path, output_directory: Path, fit: str | None) -> None:
    """Run the exporter `kind`, which is a program of its own, in this process."""
    if kind == "openvino" and find_spec("openvino") is None:
        raise ScatgraphError("the openvino exporter needs OpenVINO: pip install openvino")
    # In a checkout, the package's `exporters` is a symbolic link to the top-level directory.
    script_path = str(resources.files("scatgraph") / "exporters" / kind / "export.py")
    fit_options = [f"--fit={fit}"] if fit else []
    sys.argv = [script_path, f"--output={output_directory}", *fit_options, "--", str(model)]
    runpy.run_path(script_path, run_name="__main__")
