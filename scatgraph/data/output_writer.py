"""Validates an output path, and replaces it atomically with a checkpoint's rows."""

import json
import os
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from scatgraph.data.checkpoint import Checkpoint, translate_write_errors
from scatgraph.data.output_formats import OUTPUT_WRITERS, ZARR_SOURCES
from scatgraph.data.text_output import escape_line, open_text_writer
from scatgraph.errors import ScatgraphError
from scatgraph.extras import import_extra
from scatgraph.files import check_outputs_are_not_inputs, check_writable
from scatgraph.inputs.listing import get_listing_path, is_feature_file, read_source_files
from scatgraph.permissions import copy_permissions, copy_tree_permissions
from scatgraph.runtime.compiled_model import CompiledModel

_ZARR_METADATA = "zarr.json"
# The macOS Finder adds .DS_Store to each directory that it shows.
_METADATA_FILES = (_ZARR_METADATA, ".DS_Store")


def is_self_describing(output: Path) -> bool:
    """Return whether `output` stores its own source names and labels."""
    return output.suffix in (".csv", ".zarr")


def check_output(
    output: Path, model: CompiledModel, network_files: list[Path], image_files: Iterable[str]
) -> None:
    """Raise an error unless `output` can be written. `image_files` is iterated more than once."""
    inputs = chain(network_files, map(Path, image_files))
    if output.suffix not in OUTPUT_WRITERS:
        raise ScatgraphError(
            f"cannot write {output}: its name must end in {', '.join(OUTPUT_WRITERS)}"
        )
    names = list(model.path_tables)
    if output.suffix == ".npy" and len(names) > 1:
        raise ScatgraphError(
            f"the outputs {', '.join(names)} need an .npz, .csv or .zarr, not {output}"
        )
    if output.suffix == ".zarr":
        _check_zarr_output(output, names, inputs)
        return
    files = [output] if is_self_describing(output) else [output, get_listing_path(output)]
    check_outputs_are_not_inputs(files, inputs)
    for path in files:
        check_writable(path)
    if not is_self_describing(output):
        with translate_write_errors(output):
            _refuse_foreign_listing(output, image_files)


def finalize_output(checkpoint: Checkpoint, model: CompiledModel) -> None:
    """Write the rows of `checkpoint` to its output, and discard the checkpoint."""
    with translate_write_errors(checkpoint.output):
        temporary_path = OUTPUT_WRITERS[checkpoint.output.suffix](checkpoint, model)
        listing = None if is_self_describing(checkpoint.output) else _write_listing(checkpoint)
        for path in filter(None, [temporary_path, listing, *temporary_path.rglob("*")]):
            if path.is_file():
                _sync_file(path)
        # Signals interrupt only the main thread, so none can interrupt the renames.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_replace_output, checkpoint, temporary_path, listing).result()


def _refuse_foreign_listing(output: Path, image_files: Iterable[str]) -> None:
    """Raise an error if an orphaned listing of `output` names a file not in `image_files`."""
    listing = get_listing_path(output)
    if not listing.exists() or is_feature_file(output):
        return
    if set(read_source_files(listing)).difference(map(escape_line, image_files)):
        raise ScatgraphError(
            f"{listing} exists, and is not the listing of {output};"
            " move or delete it, or choose another output name"
        )


def _check_zarr_output(output: Path, names: list[str], inputs: Iterable[Path]) -> None:
    import_extra("zarr")
    if ZARR_SOURCES in names:
        raise ScatgraphError(f"{output} lists its sources as {ZARR_SOURCES!r}; rename that layer")
    store = output.resolve()
    if store.exists() and any(path.resolve().is_relative_to(store) for path in inputs):
        raise ScatgraphError(f"the output {output} would replace an input; choose another")
    _refuse_foreign_store(output)


def _refuse_foreign_store(output: Path) -> None:
    """Raise an error if the Zarr store `output` has an entry that `run` did not write."""
    with translate_write_errors(output):
        if not output.exists() or (output.is_dir() and not any(output.iterdir())):
            return
        if not (output / ZARR_SOURCES / _ZARR_METADATA).is_file():
            raise ScatgraphError(
                f"cannot write {output}: it exists, and is not a Zarr store that `run` wrote"
            )
        for entry in output.iterdir():
            if entry.name not in (*_METADATA_FILES, ZARR_SOURCES) and not _contains_only_features(
                entry
            ):
                raise ScatgraphError(
                    f"cannot replace {output}: `run` did not write {entry};"
                    " move it, or choose another output name"
                )


def _contains_only_features(directory: Path) -> bool:
    """Return whether `directory` is a feature array, or a group of them (outputs with a slash)."""
    try:
        metadata = json.loads((directory / _ZARR_METADATA).read_bytes())
        if metadata["node_type"] == "array":
            return "paths" in metadata["attributes"]
        members = (entry for entry in directory.iterdir() if entry.name not in _METADATA_FILES)
        return all(map(_contains_only_features, members))
    except OSError, ValueError, KeyError, TypeError:
        return False


def _write_listing(checkpoint: Checkpoint) -> Path:
    with (path := checkpoint.directory / "listing").open("wb") as file:
        for names in checkpoint.read_source_names():
            open_text_writer(file).write("".join([escape_line(name) + "\n" for name in names]))
    return path


def _sync_file(path: Path) -> None:
    with path.open("r+b") as file:  # Windows flushes only a writable descriptor
        os.fsync(file.fileno())


def _replace_output(checkpoint: Checkpoint, temporary_path: Path, listing: Path | None) -> None:
    """Move `temporary_path` to the output path, and `listing` beside it.

    The old listing is removed first and the new one added last, so they never mismatch the output.
    """
    output, listing_path = (
        checkpoint.output.resolve(),
        get_listing_path(checkpoint.output).resolve(),
    )
    displaced_path = listing_path if listing else None
    if temporary_path.is_dir():
        _refuse_foreign_store(checkpoint.output)
        displaced_path = output
    if output.exists():
        copy_tree_permissions(output, temporary_path)
    if listing and (listing_path.exists() or output.exists()):
        copy_permissions(listing_path if listing_path.exists() else output, listing)
    with ExitStack() as rollback:
        if displaced_path and displaced_path.exists():
            rollback.callback(
                shutil.move,
                shutil.move(displaced_path, checkpoint.directory / "previous"),
                displaced_path,
            )
        temporary_path.replace(output)
        rollback.pop_all()
    if listing:
        shutil.move(listing, listing_path)
    checkpoint.discard()
