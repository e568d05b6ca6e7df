"""The `verify` command."""

from pathlib import Path

from scatgraph.errors import ScatgraphError
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.model_files import FORMATS, find_format
from scatgraph.runtime.verification import compare_with_reference


def verify_model(model_path: Path, device: str) -> bool:
    model = CompiledModel.load(model_path, "onnx", device)
    if find_format(model_path) is FORMATS["numpy"]:
        raise ScatgraphError(
            f"{model_path} is code, which scatgraph never runs; verify an ONNX model"
        )
    results = compare_with_reference(model.prepare())
    for result in results:
        print(f"{result.part}: error {result.error:.1e}, limit {result.limit:.0e}")
    passes = all(result.is_within_limit for result in results)
    print(f"{model_path} on {device}: {'ok' if passes else 'FAILED, it differs from its spec'}")
    return passes
