"""The `predict` command."""

import sys
from collections.abc import Generator, Iterable
from contextlib import closing, nullcontext
from itertools import chain
from pathlib import Path

from scatgraph.cli.commands.run import open_model
from scatgraph.cli.overwrite_checks import list_network_files
from scatgraph.cli.progress import track_batches
from scatgraph.data.map_directory import MapDirectory
from scatgraph.data.prediction_tables import build_table
from scatgraph.data.prediction_writer import write_predictions
from scatgraph.data.streaming import OutputBatch, compute_rows_locally
from scatgraph.errors import ScatgraphError
from scatgraph.files import check_outputs_are_not_inputs, replace_atomically
from scatgraph.inputs.batch_reader import FileRange, InputFile, list_image_names
from scatgraph.inputs.file_discovery import FileNames, read_named_images
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.predictions import check_min_probability, get_scores, has_map, is_calibrated
from scatgraph.spec.tasks import get_task


def predict_images(
    model_path: Path,
    inputs: list[Path],
    output: Path | None,
    output_format: str | None,
    min_probability: float | None,
    map_path: Path | None,
    target: str | None,
    device: str,
    threads: int | None,
) -> None:
    output_format = _resolve_output_format(output, output_format)
    model = open_model(model_path, target, device, threads)
    definition = model.definition
    _check_model(model_path, definition, min_probability, needs_map=map_path is not None)
    files, outputs = FileNames(inputs), [output] if output else []
    network_files = list_network_files(model_path, definition.document)
    check_outputs_are_not_inputs(outputs, chain(network_files, map(Path, files)))
    rows = compute_rows_locally(model, (FileRange(InputFile.from_name(name)) for name in files))
    if map_path:
        directory = MapDirectory(map_path, inputs, files, [*network_files, *outputs])
        rows = _save_maps(rows, directory, files, definition, min_probability)
    if min_probability is None and model.is_classifier and is_calibrated(model.spec):
        rows = _report_unknown_images(rows)
    # On a terminal the lines show the progress, and a progress bar would overwrite them.
    batches = rows if output is None and sys.stdout.isatty() else track_batches(rows, len(files))
    with (
        replace_atomically(output) if output else nullcontext(sys.stdout.buffer) as file,
        closing(batches),
    ):
        write_predictions(file, output_format, build_table(definition, min_probability), batches)
    if map_path:
        print(f"wrote a map of each image under {map_path}", file=sys.stderr)


def _resolve_output_format(output: Path | None, output_format: str | None) -> str:
    if output is None:
        return output_format or "text"
    implied_format = {".csv": "csv", ".json": "json"}.get(output.suffix.lower())
    if implied_format and output_format not in (None, implied_format):
        raise ScatgraphError(f"--format {output_format} does not write {output}; omit --format")
    if (resolved_format := implied_format or output_format) is None:
        raise ScatgraphError(f"cannot write {output}: name a .csv or .json file, or give --format")
    return resolved_format


def _check_model(
    path: Path, definition: ModelDefinition, min_probability: float | None, needs_map: bool
) -> None:
    if get_task(definition.spec) is None:
        raise ScatgraphError(f"{path} gives features, not scores; use `run`, or `fit` a classifier")
    check_min_probability(definition.spec, min_probability)
    if needs_map and not has_map(definition):
        raise ScatgraphError(
            f"{path} gives no map; --maps needs a classifier or `mahalanobis` with `per: position`"
        )


def _report_unknown_images(batches: Iterable[OutputBatch]) -> Generator[OutputBatch]:
    """Yield `batches`, and then count the images that more likely have none of the classes."""
    unknown_count = 0
    for batch in batches:
        unknown_count += int((get_scores(batch.outputs).sum(axis=1) < 0.5).sum())
        yield batch
    if unknown_count:
        print(
            f"{unknown_count} of the images probably belong to none of the classes;"
            " --min-probability 0.5 prints them as unknown",
            file=sys.stderr,
        )


def _save_maps(
    batches: Iterable[OutputBatch],
    directory: MapDirectory,
    files: FileNames,
    definition: ModelDefinition,
    min_probability: float | None,
) -> Generator[OutputBatch]:
    """Yield `batches`, after saving their maps over the images, which are decoded again."""
    from scatgraph.viz.overlays import render_overlay

    spec = definition.spec
    images = (x for name in files for _, x in read_named_images(Path(name), spec.input, spec.dtype))
    for batch in batches:
        for index, name in enumerate(list_image_names(batch.spans)):
            outputs = {key: rows[index : index + 1] for key, rows in batch.outputs.items()}
            overlay = render_overlay(definition, next(images), outputs, min_probability)
            directory.save_map(name, overlay)
        yield batch
