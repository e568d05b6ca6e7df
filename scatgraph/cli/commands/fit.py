"""The `fit` and `evaluate` commands."""

import json
import re
import sys
from pathlib import Path

from scatgraph.cli.overwrite_checks import check_model_output, list_network_files
from scatgraph.cli.progress import show_progress
from scatgraph.cli.reports import format_evaluation, format_learning_curve
from scatgraph.errors import ScatgraphError
from scatgraph.learn.evaluation import evaluate_sources
from scatgraph.learn.examples import Examples
from scatgraph.learn.fitting import fit_examples
from scatgraph.learn.task_data import DataSource, read_training_examples
from scatgraph.runtime.compiler import resolve_options
from scatgraph.runtime.executable_cache import ExecutableCache
from scatgraph.runtime.input_formats import check_input_format
from scatgraph.runtime.kernel_library import check_library_output, get_library_path
from scatgraph.runtime.manifest import InputFormat
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.model_files import require_format
from scatgraph.spec.tasks import get_task


def fit_model(
    spec: Path,
    data: Path,
    output: Path,
    shape: str | None,
    threads: int | None,
    kernel_library: bool,
    input_format: InputFormat,
    masks: Path | None,
    unlabelled: str | None,
) -> None:
    definition = ModelDefinition.read(spec, shape=shape)
    definition.validate()
    inputs, outputs = [*list_network_files(spec, definition.document), data], [output]
    check_model_output(output, inputs)
    check_input_format(input_format, definition, output)
    if kernel_library:
        check_library_output(output, inputs)
        outputs.append(get_library_path(output))
    source = DataSource(data, masks=masks)
    with show_progress() as track_progress:
        examples = read_training_examples(definition.spec, source, unlabelled, track_progress)
        fitted_definition = fit_examples(definition, examples, threads, track_progress)
    options = resolve_options(require_format(output).target)
    ExecutableCache(fitted_definition, options).save(output, kernel_library, input_format)
    summary = _describe_fit(fitted_definition, examples)
    print(f"wrote {' and '.join(map(str, outputs))}: {summary}", file=sys.stderr)


def _describe_fit(definition: ModelDefinition, examples: Examples) -> str:
    source = f"from {len(examples)} images"
    match get_task(definition.spec):
        case "classification":
            return f"{len(examples.classes)} classes, {source}"
        case "segmentation":
            return f"the classes {', '.join(map(str, examples.classes))}, {source}"
        case "regression":
            return f"predicts {', '.join(examples.target_names)}, {source}"
        case "anomaly":
            threshold = definition.parameters.threshold
            return f"anomaly threshold {threshold:.4g}, from {len(examples)} good images"
    return f"fitted parameters, {source}"


def evaluate_spec(
    spec: Path,
    data: Path,
    test: Path | None,
    train_per_class: str | None,
    splits: int,
    seed: int,
    as_json: bool,
    threads: int | None,
    masks: Path | None,
    test_masks: Path | None,
    unlabelled: str | None,
) -> None:
    sizes = [] if train_per_class is None else _parse_sizes(train_per_class)
    if test_masks and not test:
        raise ScatgraphError("--test-masks needs --test")
    definition = ModelDefinition.read(spec)
    definition.validate()
    sources = DataSource(data, masks=masks), DataSource(test, masks=test_masks) if test else None
    with show_progress() as track_progress:
        results = evaluate_sources(
            definition, *sources, sizes or [None], splits, seed, unlabelled, threads, track_progress
        )
    if len(results) == 1:
        print(
            json.dumps(results[0].as_dict())
            if as_json
            else "\n".join(format_evaluation(results[0]))
        )
    elif as_json:
        pairs = zip(sizes, results, strict=True)
        print(json.dumps([{"train_per_class": size} | result.as_dict() for size, result in pairs]))
    else:
        print("\n".join(format_learning_curve(sizes, results)))


def _parse_sizes(text: str) -> list[int]:
    if not re.fullmatch(r"\s*\d+\s*(,\s*\d+\s*)*", text):
        raise ScatgraphError(
            f"--train-per-class takes a number or a list like 5,10,20, not {text!r}"
        )
    return [int(size) for size in text.split(",")]
