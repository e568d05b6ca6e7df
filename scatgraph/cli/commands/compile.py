"""The `compile`, `check` and `explain` commands."""

import sys
from pathlib import Path

from scatgraph.cli.overwrite_checks import check_model_output, list_network_files
from scatgraph.errors import ScatgraphError, format_suggestion
from scatgraph.provenance import check_replaceable
from scatgraph.runtime.compiler import plan_model, resolve_options
from scatgraph.runtime.executable_cache import ExecutableCache
from scatgraph.runtime.input_formats import describe_prologue
from scatgraph.runtime.kernel_library import check_library_output, get_library_path
from scatgraph.runtime.manifest import InputFormat
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.model_files import FORMATS, find_format, read_model
from scatgraph.runtime.report import format_batch_shape
from scatgraph.steps.passes.pipeline import run_passes
from scatgraph.steps.printer import format_steps


def compile_spec(
    spec: Path,
    target: str | None,
    output: Path | None,
    shape: str | None,
    strategy: str | None,
    device: str,
    kernel_library: bool,
    input_format: InputFormat,
) -> None:
    implied_format = find_format(output) if output else None
    target = target or (implied_format.target if implied_format else "onnx")
    options = resolve_options(target, device, strategy)  # planning for a GPU does not need one
    if target not in FORMATS:
        raise ScatgraphError(
            f"--target {target} writes no file; {format_suggestion(target, FORMATS)}"
        )
    if implied_format not in (None, model_format := FORMATS[target]):
        raise ScatgraphError(f"--target {target} does not write a file named {output}")
    if kernel_library and device != "cpu":
        raise ScatgraphError(f"--kernel-library is for the CPU, not for --device {device}")
    definition = ModelDefinition.read(spec, shape)
    if output is None:
        output = Path(spec.stem + model_format.suffix)
        check_replaceable(output, model_format.is_generated)
    inputs, outputs = list_network_files(spec, definition.document), model_format.list_files(output)
    check_model_output(output, inputs)
    if kernel_library:
        check_library_output(output, inputs)
        outputs.append(get_library_path(output))
    ExecutableCache(definition, options).save(output, kernel_library, input_format)
    print(f"wrote {' and '.join(map(str, outputs))}", file=sys.stderr)


def check_spec(spec: Path, shape: str | None) -> None:
    definition = ModelDefinition.read(spec, shape)
    graph = definition.graph
    if graph.shape:
        plan_model(definition, resolve_options("onnx"))
    is_fitted = all(parameter.source is not None for parameter in graph.step_graph.parameters)
    outputs = [
        f"{name} {format_batch_shape(result)}" if graph.shape and is_fitted else name
        for name, result in graph.results.items()
    ]
    print(f"{spec}: ok{'' if is_fitted else ', once fitted'}; outputs {', '.join(outputs)}")


def explain_plan(
    source: Path,
    shape: str | None,
    target: str | None,
    strategy: str | None,
    device: str | None,
    shows_steps: bool,
    shows_program: bool,
) -> None:
    if find_format(source):
        stored = read_model(source)
        definition, profile = stored.manifest
        if stored.input_format == "uint8_nhwc":
            fit = describe_prologue(definition).expected.fit
            print(f"the file takes uint8_nhwc images, with fit: {fit}", file=sys.stderr)
        strategy, device = strategy or profile.strategy, device or profile.device
    else:
        definition = ModelDefinition.read(source)
    definition = definition.with_shape(shape)
    if shows_steps:
        print(format_steps(run_passes(definition.graph.step_graph)))
        return
    if definition.shape is None:
        definition = definition.with_example_shape()
        height, width = definition.require_shape()
        print(f"planned for {height}x{width}; --shape gives another size", file=sys.stderr)
    target = target or ("onnx" if shows_program else None)
    plan = plan_model(definition, resolve_options(target, device or "cpu", strategy))
    print(plan.backend_plan.format_program() if shows_program else plan)
