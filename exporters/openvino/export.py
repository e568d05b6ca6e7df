"""Export a model in OpenVINO's format, with a program that runs it on image files."""

import json
import sys
from pathlib import Path

from scatgraph.backends.native.library.onnx_model import inline_custom_operators

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "common"))
sys.path.insert(0, str(Path(__file__).resolve().parent / "files"))
from bundle import Model, run_exporter
from network import openvino  # that module disables telemetry before the import

# isort: split
from openvino.passes import ConstantFolding, Manager


def build_bundle(model: Model, bundle_directory: Path) -> None:
    model.require_float32("OpenVINO")
    image_input_error = model.describe_image_input_error()
    metadata = model.metadata | {"image_input_error": image_input_error}
    save_model(inline_custom_operators(model.content), bundle_directory / "model.xml", metadata)
    if not image_input_error:  # otherwise the bundle serves only programs that pass arrays
        # Floats hold samples of any depth, such as those of a 12-bit TIFF.
        save_model(model.build_prologue("float32"), bundle_directory / "prologue.xml", {})


def save_model(content: bytes, path: Path, metadata: dict[str, object]) -> None:
    openvino_model = openvino.Core().read_model(content)
    # The CPU plugin confuses a square constant with its transpose if they share a buffer.
    manager = Manager()
    manager.register_pass(ConstantFolding())
    manager.run_passes(openvino_model)
    for key, value in metadata.items():
        openvino_model.set_rt_info(json.dumps(value), ["scatgraph", key])
    openvino.save_model(openvino_model, path, compress_to_fp16=False)


if __name__ == "__main__":
    run_exporter(Path(__file__).parent, build_bundle)
