"""The `run` command."""

import hashlib
import json
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from scatgraph.cli.overwrite_checks import list_network_files
from scatgraph.cli.progress import track_batches
from scatgraph.data.checkpoint import Checkpoint
from scatgraph.data.cluster import compute_rows_on_cluster
from scatgraph.data.output_writer import check_output, finalize_output, is_self_describing
from scatgraph.data.streaming import compute_rows_locally
from scatgraph.errors import ScatgraphError
from scatgraph.files import split_array_names
from scatgraph.inputs.file_discovery import FileNames
from scatgraph.inputs.listing import get_listing_path
from scatgraph.inputs.weighting import read_weight_maps
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.compiler import resolve_options
from scatgraph.runtime.model_definition import ModelDefinition
from scatgraph.runtime.model_files import find_format
from scatgraph.runtime.weights import serialize_without_weight_paths
from scatgraph.version import __version__


def run_network(
    source: Path,
    inputs: list[Path],
    output: Path,
    target: str | None,
    device: str,
    threads: int | None,
    restart: bool,
    scheduler: str | None,
    weight: Path | None = None,
) -> None:
    files = FileNames(inputs)
    model = open_model(source, target, device, threads)
    network_files = list_network_files(source, model.definition.document)
    if weight:
        model.default_weight_maps = maps = read_weight_maps(weight, model.spec.input)
        if len(maps) != 1:
            raise ScatgraphError(f"--weight takes one map for all images; {weight} has {len(maps)}")
        network_files.append(split_array_names(weight)[0])
    check_output(output, model, network_files, files)
    with (
        Checkpoint.open(output, _compute_model_digest(model, source)) as checkpoint,
        _report_saved_rows(checkpoint),
    ):
        file_ranges = checkpoint.resume(files, restart)
        if checkpoint.row_count:
            print(
                f"resuming after the {checkpoint.row_count} rows in {checkpoint.directory}",
                file=sys.stderr,
            )
        rows = (
            compute_rows_on_cluster(model, file_ranges, scheduler)
            if scheduler
            else compute_rows_locally(model, file_ranges)
        )
        batches = track_batches(rows, len(files), checkpoint.file_count, checkpoint.row_count)
        with closing(rows), closing(batches):
            checkpoint.append_batches(batches)
        row_count = checkpoint.row_count
        finalize_output(checkpoint, model)
    listing_note = (
        "" if is_self_describing(output) else f", and their sources to {get_listing_path(output)}"
    )
    print(f"wrote {row_count} rows to {output}{listing_note}", file=sys.stderr)


def open_model(source: Path, target: str | None, device: str, threads: int | None) -> CompiledModel:
    if find_format(source):
        model = CompiledModel.load(source, target, device, threads)
        return model if device == "cpu" else model.prepare()
    options = resolve_options(target, device)
    return CompiledModel(ModelDefinition.read(source), options, threads).prepare()


def _compute_model_digest(model: CompiledModel, source: Path) -> str:
    """Return a digest of all that determines the outputs, ignoring the spec's formatting."""
    fields = [
        __version__,
        model.options.target,
        serialize_without_weight_paths(model.spec),
        model.classes,
    ]
    digest = hashlib.sha256(json.dumps(fields).encode())
    for name, array in sorted(model.definition.parameters.arrays.items()):
        digest.update(name.encode() + array.tobytes())
    for array in model.default_weight_maps:
        digest.update(array.tobytes())
    if find_format(source) and source.exists():
        digest.update(source.read_bytes())
    return digest.hexdigest()


@contextmanager
def _report_saved_rows(checkpoint: Checkpoint) -> Iterator[None]:
    """Add the number of rows saved in `checkpoint` to the message of any exception."""
    try:
        yield
    except BaseException as error:
        if not checkpoint.row_count:
            raise
        resume_hint = (
            f"{checkpoint.row_count} finished rows are kept in {checkpoint.directory},"
            " and the same command resumes"
        )
        if isinstance(error, ScatgraphError):
            raise ScatgraphError(f"{error}; {resume_hint}") from None
        print(f"stopped: {resume_hint}", file=sys.stderr)
        raise
