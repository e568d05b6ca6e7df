"""Export a model as a web page that opens from a file and makes no network requests."""

import base64
import json
import math
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from scatgraph import ScatgraphError

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "common"))
from bundle import ANSWER_SCRIPT, INPUT_SCRIPTS, Model, run_exporter

RUNTIME_PACKAGE = "onnxruntime-web@1.31.1"
MEMORY_LIMIT_BYTES = 2 * 2**30  # half of the address space of WebAssembly
PREPROCESSING_BYTES_PER_PIXEL = 64  # the bitmap, the canvas, and the tensors of the prologue


def build_bundle(model: Model, bundle_directory: Path) -> None:
    model.require_float32("onnxruntime-web")
    model.require_image_input()
    library, loader, wasm = fetch_runtime_files(
        "ort.wasm.min.js", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm"
    )
    # A page with a file: URL can start a worker only from a blob, so the source is embedded.
    script_paths = [*INPUT_SCRIPTS, Path(__file__).with_name("worker.js")]
    worker = b"\n;\n".join([library, *(path.read_bytes() for path in script_paths)])
    runtime = {"worker": worker.decode(), "loader": loader.decode(), "wasm": encode_base64(wasm)}
    write_constant(bundle_directory / "runtime.js", runtime)
    input_metadata = {**model.metadata["input"], "max_pixel_count": compute_max_pixel_count(model)}
    # The page offers to crop or resize an image that the model's own rule rejects.
    fits = dict.fromkeys([input_metadata["fit"], "exact", "crop", "resize"])
    entries = {
        "input": input_metadata,
        "onnx": encode_base64(model.content),
        "prologues": [(fit, encode_base64(model.build_prologue("uint8", fit))) for fit in fits],
    }
    write_constant(bundle_directory / "model.js", model.metadata | entries)
    shutil.copy(ANSWER_SCRIPT, bundle_directory)


def compute_max_pixel_count(model: Model) -> int:
    """Return the pixel count at which the estimated memory of `model` is `MEMORY_LIMIT_BYTES`."""
    profile = model.metadata["run"]
    pixel_count = profile["chunk"] * math.prod(model.metadata["input"]["shape"])
    bytes_per_pixel = PREPROCESSING_BYTES_PER_PIXEL + profile["peak_bytes"] / pixel_count
    return int(MEMORY_LIMIT_BYTES / bytes_per_pixel)


def fetch_runtime_files(*file_names: str) -> list[bytes]:
    if (npm := shutil.which("npm")) is None:
        raise ScatgraphError(f"npm is needed to fetch {RUNTIME_PACKAGE}; install Node.js")
    with tempfile.TemporaryDirectory() as temporary_directory:
        command = [npm, "pack", "--prefer-offline", RUNTIME_PACKAGE]
        if subprocess.run(command, cwd=temporary_directory, capture_output=True).returncode:
            raise ScatgraphError(f"`npm pack {RUNTIME_PACKAGE}` failed; run it to see the cause")
        # A stream is decompressed once, and random access would start again for each file.
        paths = [f"package/dist/{name}" for name in file_names]
        with tarfile.open(next(Path(temporary_directory).glob("*.tgz")), "r|gz") as package:
            contents = {x.name: package.extractfile(x).read() for x in package if x.name in paths}
    return [contents[path] for path in paths]


def write_constant(script_path: Path, value: object) -> None:
    """Write `value` as a script: a page with a file: URL can load scripts, but not fetch data."""
    script_path.write_text(f"const {script_path.stem.upper()} = {json.dumps(value)};\n")


def encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


if __name__ == "__main__":
    run_exporter(Path(__file__).parent, build_bundle)
