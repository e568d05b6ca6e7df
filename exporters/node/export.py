"""Export a model as a Node.js program that prints answers for image files or writes outputs."""

import json
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "common"))
from bundle import ANSWER_SCRIPT, INPUT_SCRIPTS, Model, run_exporter


def build_bundle(model: Model, bundle_directory: Path) -> None:
    model.require_image_input()
    (bundle_directory / "model.onnx").write_bytes(model.content)
    for sample_type in ("uint8", "uint16"):
        prologue_path = bundle_directory / f"prologue.{sample_type}.onnx"
        prologue_path.write_bytes(model.build_prologue(sample_type))
    (bundle_directory / "model.json").write_text(json.dumps(model.metadata))
    for script_path in (*INPUT_SCRIPTS, ANSWER_SCRIPT):
        shutil.copy(script_path, bundle_directory)


if __name__ == "__main__":
    run_exporter(Path(__file__).parent, build_bundle)
