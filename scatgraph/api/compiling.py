"""`compile` and `load`."""

import os
from pathlib import Path

from scatgraph.api.network import Network
from scatgraph.graph.layer_graph import Shape
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.compiler import resolve_options
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.spec.document import SpecLike


def compile(
    spec: SpecLike,
    target: str | None = None,
    *,
    shape: Shape | str | None = None,
    device: str = "cpu",
    threads: int | None = None,
    strategy: str | None = None,
) -> Network:
    """Compile a spec.

    Args:
        spec: The path of a YAML or JSON file, a dict, or a `Spec`.
        target: "native", "onnx" or "numpy". The default is "native", or "onnx" if `device` is a
            GPU or `strategy` is given.
        shape: The image size, as (height, width) or "HxW", in place of the spec's.
        device: "cpu", "cuda" or "webgpu".
        threads: The number of threads. The default is the number of usable cores.
        strategy: A convolution strategy of the tensor back end, forced wherever it applies.

    Returns:
        The network, compiled for its size if it has one, and otherwise for each size on first use.
    """
    options = resolve_options(target, device, strategy)
    return Network(CompiledModel(ModelDefinition.read(spec, shape), options, threads).prepare())


def load(
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    device: str = "cpu",
    threads: int | None = None,
) -> Network:
    """Open a model file. No code from the file is run.

    Args:
        path: An .onnx or .py file that `Network.save` or a command wrote.
        target: As for `compile`. With "onnx", onnxruntime runs an ONNX file's own graph.
        device: "cpu", "cuda" or "webgpu".
        threads: The number of threads. The default is the number of usable cores.

    Returns:
        The network that was saved.
    """
    model = CompiledModel.load(Path(path), target, device, threads)
    return Network(model if device == "cpu" else model.prepare())
