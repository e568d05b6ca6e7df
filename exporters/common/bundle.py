"""The command line, model loading and directory output that all exporters share."""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from scatgraph import ScatgraphError
from scatgraph.backends.tensor.emitters.onnx import assemble_model
from scatgraph.graph.layer_graph import ANOMALY_MAP, ANOMALY_SCORE, PREDICTIONS, SCORES
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.input_formats import extract_float_model
from scatgraph.runtime.model_files import FORMATS, find_format
from scatgraph.runtime.onnx_prologue import Prologue, SampleType
from scatgraph.runtime.predictions import is_calibrated
from scatgraph.spec import Input, Spec
from scatgraph.spec.fields import MAX_SIDE
from scatgraph.spec.tasks import get_task

INPUT_SCRIPTS = [Path(__file__).with_name(name) for name in ("headers.js", "samples.js")]
ANSWER_SCRIPT = Path(__file__).with_name("answers.js")
# The outputs that can hold the answer of each task, by preference. The last one may hold its map.
ANSWER_OUTPUTS = {
    "classification": [SCORES],
    "segmentation": [SCORES],
    "regression": [PREDICTIONS],
    "anomaly": [ANOMALY_SCORE, ANOMALY_MAP],
}


@dataclass(frozen=True)
class Model:
    """An ONNX file and its metadata.

    `content` is the model with a float_nchw input. A bundle runs a prologue before it, which
    depends on the sample type of each image. `metadata` holds the `scatgraph.*` entries without
    that prefix, and `name`, `outputs` (the output names) and `answer`. Its `input.fit` is None
    if images keep their own size.
    """

    path: Path
    content: bytes
    metadata: dict[str, Any]

    def require_float32(self, runtime_name: str) -> None:
        if self.metadata["input"]["dtype"] != "float32":
            raise ScatgraphError(
                f"{self.path}: {runtime_name} cannot compute in float64;"
                " compile with `dtype: float32`"
            )

    def describe_image_input_error(self) -> str | None:
        """Return why the model cannot take decoded image files, or None if it can."""
        pixel_scale = self.metadata["input"].get("pixel_scale")
        if pixel_scale and pixel_scale["white_level"] is None:
            return "was fitted on data with no white level, and image files have unsigned pixels"
        if (channel_count := self.metadata["input"]["channels"]) not in (1, 3):
            return f"takes {channel_count} channels, and this bundle decodes only grey or RGB"
        return None

    def require_image_input(self) -> None:
        if reason := self.describe_image_input_error():
            raise ScatgraphError(f"{self.path} {reason}")

    def build_prologue(self, sample_type: SampleType, fit: str | None = None) -> bytes:
        """Return the ONNX model from samples (N, H, W, C) of `sample_type` to the model's input.

        `fit` overrides the metadata's `input.fit`.
        """
        entry = self.metadata["input"]
        fit = fit or entry["fit"]
        size_fields = {"shape": entry["shape"], "fit": fit} if fit else {}
        expected = Input(channels=entry["channels"], **size_fields)
        graph = Prologue(expected, entry["range"][1], entry["dtype"], sample_type).build_graph()
        parts = graph.node, graph.input, graph.output, graph.initializer
        return assemble_model(*map(list, parts)).SerializeToString()


def run_exporter(exporter_directory: Path, build_bundle: Callable[[Model, Path], None]) -> None:
    """Parse the command line and write an export bundle.

    The bundle holds README.md and the contents of files/ from `exporter_directory`, and the files
    that `build_bundle(model, bundle_directory)` adds.
    """
    parser = _create_parser(sys.modules[build_bundle.__module__].__doc__)
    options = parser.parse_args()
    output_directory = options.output
    try:
        model = _load_model(options.model, options.fit)
        if output_directory.exists() and any(output_directory.iterdir()):
            raise ScatgraphError(
                f"{output_directory} is not empty; choose a new or empty directory"
            )
        # Build in a temporary directory, so that a failed build leaves no output.
        with tempfile.TemporaryDirectory() as temporary_directory:
            bundle_directory = Path(temporary_directory, "bundle")
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(exporter_directory / "files", bundle_directory, ignore=ignore)
            shutil.copy(exporter_directory / "README.md", bundle_directory)
            build_bundle(model, bundle_directory)
            _copy_without_replacing(bundle_directory, output_directory)
    except (ScatgraphError, OSError) as error:
        parser.exit(2, f"error: {error}\n")
    print(f"wrote {output_directory}", file=sys.stderr)
    size = "x".join(map(str, model.metadata["input"]["shape"]))
    if model.metadata["input"]["fit"] == "exact" and not options.fit:
        print(f"the model takes only images of {size}; for other sizes, add --fit", file=sys.stderr)
    if model.metadata["input"].get("min_shape") and options.fit:
        print(f"--fit sets the size to {size}; without it, images keep their own", file=sys.stderr)


def _create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("model", type=Path, metavar="MODEL.onnx")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="DIRECTORY", help="new or empty"
    )
    parser.add_argument(
        "--fit",
        choices=["exact", "crop", "resize"],
        help="how to handle an image of another size; overrides the spec's input.fit",
    )
    return parser


def _copy_without_replacing(source_directory: Path, output_directory: Path) -> None:
    """Create each file exclusively: another program may have written there during the build."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for path in source_directory.iterdir():
        with path.open("rb") as source, (output_directory / path.name).open("xb") as destination:
            shutil.copyfileobj(source, destination)


def _load_model(path: Path, fit: str | None) -> Model:
    model = CompiledModel.load(path, "onnx")
    if find_format(path) is not FORMATS["onnx"]:
        raise ScatgraphError(f"{path} is not an ONNX model; compile with --target onnx")
    if model.spec.input.weight:
        raise ScatgraphError(f"{path} has `input.weight`, and a bundle passes only the image")
    content = extract_float_model(model.executables.stored)
    try:
        model_proto = onnx.load_model_from_string(content)
        onnx.checker.check_model(model_proto)
        metadata = {
            entry.key.removeprefix("scatgraph."): json.loads(entry.value)
            for entry in model_proto.metadata_props
            if entry.key.startswith("scatgraph.")
        }
    except onnx.checker.ValidationError, ValueError:
        raise ScatgraphError(f"{path}: the model is damaged; compile it again") from None
    if fit or model.definition.has_free_size:
        metadata["input"]["fit"] = fit
    metadata["input"]["max_side"] = MAX_SIDE
    output_names = [output.name for output in model_proto.graph.output]
    answer = _describe_answer(model.spec, output_names)
    metadata.update(name=path.stem, outputs=output_names, answer=answer)
    return Model(path, content, metadata)


def _describe_answer(spec: Spec, output_names: list[str]) -> dict[str, object] | None:
    """Return the task of `spec` and the outputs that answer it, or None if no output does."""
    task = get_task(spec)
    if not (task and (names := [name for name in ANSWER_OUTPUTS[task] if name in output_names])):
        return None
    return {
        "task": task,
        "output": names[0],
        "map_output": names[-1],
        "is_calibrated": is_calibrated(spec),
    }
