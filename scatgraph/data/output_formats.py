"""Writes a checkpoint's rows in each output format. Each writer returns its temporary path."""

import csv
import itertools
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from scatgraph.arrays import Array
from scatgraph.data.checkpoint import Checkpoint
from scatgraph.data.text_output import (
    build_score_columns,
    disambiguate_names,
    escape_formula,
    open_text_writer,
)
from scatgraph.errors import ScatgraphError
from scatgraph.extras import import_extra
from scatgraph.graph.layer_graph import PREDICTIONS
from scatgraph.graph.paths import Paths
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.feature_names import build_feature_names

ZARR_SOURCES = "sources"
_TEMPORARY_NAME = "output"
_BLOCK_BYTES = 1 << 22


def _get_path_tables(checkpoint: Checkpoint, model: CompiledModel) -> dict[str, Paths]:
    """Return the path labels. A model that flattens its maps has labels for one image size only."""
    paths = model.path_tables
    if any(
        len(paths[name]) != row_file.empty.shape[1]
        for name, row_file in checkpoint.row_files.items()
    ):
        raise ScatgraphError(
            "the model's labels are for another image size; compile it with this --shape"
        )
    return paths


def _write_npy(checkpoint: Checkpoint, model: CompiledModel) -> Path:
    (row_file,) = checkpoint.row_files.values()
    row_file.write_header(checkpoint.row_count)
    return row_file.path


def _write_npz(checkpoint: Checkpoint, model: CompiledModel) -> Path:
    with zipfile.ZipFile(checkpoint.directory / _TEMPORARY_NAME, "w") as archive:
        for name, row_file in checkpoint.row_files.items():
            row_file.write_header(checkpoint.row_count)
            archive.write(row_file.path, f"{name}.npy")
    return checkpoint.directory / _TEMPORARY_NAME


def _write_csv(checkpoint: Checkpoint, model: CompiledModel) -> Path:
    with (checkpoint.directory / _TEMPORARY_NAME).open("wb") as file:
        writer = csv.writer(open_text_writer(file))
        header = disambiguate_names(["source", *_generate_column_names(checkpoint, model)])
        writer.writerow(map(escape_formula, header))
        for _, sources, outputs in _read_blocks(checkpoint):
            values = np.hstack([rows.reshape(len(rows), -1) for rows in outputs.values()])
            # A NumPy float prints the fewest digits that round-trip in its dtype.
            writer.writerows(
                [escape_formula(name), *row] for name, row in zip(sources, values, strict=True)
            )
    return checkpoint.directory / _TEMPORARY_NAME


def _generate_column_names(checkpoint: Checkpoint, model: CompiledModel) -> Iterator[str]:
    if model.is_classifier:
        yield from build_score_columns(model.classes)
        return
    paths = _get_path_tables(checkpoint, model)
    for name, row_file in checkpoint.row_files.items():
        if name == PREDICTIONS and model.definition.parameters.targets and row_file.empty.ndim == 2:
            yield from model.definition.parameters.targets
            continue
        prefix = f"output={name} " if len(paths) > 1 else ""
        columns = build_feature_names(paths[name], row_file.empty.shape[2:], "csv")
        yield from (prefix + column for column in columns)


def _write_zarr(checkpoint: Checkpoint, model: CompiledModel) -> Path:
    parameters = model.definition.parameters
    fitted_fields = {
        "classes": model.classes or None,
        "targets": list(parameters.targets) or None,
        "threshold": parameters.threshold,
    }
    group = import_extra("zarr").create_group(
        checkpoint.directory / _TEMPORARY_NAME,
        attributes={key: value for key, value in fitted_fields.items() if value is not None},
    )
    block_size, paths = _compute_block_size(checkpoint), _get_path_tables(checkpoint, model)
    source_array = group.create_array(
        ZARR_SOURCES,
        shape=(checkpoint.row_count,),
        chunks=(block_size,),
        dtype=str,
        dimension_names=[ZARR_SOURCES],
    )
    arrays = {
        name: group.create_array(
            name,
            shape=(checkpoint.row_count, *row_file.empty.shape[1:]),
            chunks=(block_size, *row_file.empty.shape[1:]),
            dtype=row_file.empty.dtype,
            attributes={"paths": paths[name]},
            dimension_names=_get_dimension_names(name, row_file.empty.ndim),
        )
        for name, row_file in checkpoint.row_files.items()
    }
    for row_slice, sources, outputs in _read_blocks(checkpoint):
        source_array[row_slice] = [
            name.encode(errors="backslashreplace").decode() for name in sources
        ]
        for name, rows in outputs.items():
            arrays[name][row_slice] = rows
    return checkpoint.directory / _TEMPORARY_NAME


def _get_dimension_names(output_name: str, axis_count: int) -> list[str]:
    """Return the axis names. Outputs share only the first, which xarray indexes by source."""
    axes = ("path", "row", "column")[: axis_count - 1]
    prefix = output_name.replace("/", "_")
    return [ZARR_SOURCES, *(f"{prefix}_{axis}" for axis in axes)]


def _compute_block_size(checkpoint: Checkpoint) -> int:
    # A row's source name takes about 100 bytes.
    row_bytes = 100 + sum(row_file.row_bytes for row_file in checkpoint.row_files.values())
    return max(1, min(checkpoint.row_count, _BLOCK_BYTES // row_bytes))


def _read_blocks(checkpoint: Checkpoint) -> Iterator[tuple[slice, list[str], dict[str, Array]]]:
    sources, block_size = (
        itertools.chain.from_iterable(checkpoint.read_source_names()),
        _compute_block_size(checkpoint),
    )
    for start in range(0, checkpoint.row_count, block_size):
        stop = min(start + block_size, checkpoint.row_count)
        outputs = {
            name: row_file.read(start, stop) for name, row_file in checkpoint.row_files.items()
        }
        yield slice(start, stop), list(itertools.islice(sources, block_size)), outputs


OUTPUT_WRITERS: dict[str, Callable[[Checkpoint, CompiledModel], Path]] = {
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".csv": _write_csv,
    ".zarr": _write_zarr,
}
