"""Reads the images and labels of a data set: a directory, a CSV file or an .npz file."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from scatgraph.errors import InputError
from scatgraph.files import open_archive
from scatgraph.inputs.file_discovery import find_files
from scatgraph.inputs.image_sources import SourceImage, read_images
from scatgraph.learn.anomaly_labels import reject_inverted_flags
from scatgraph.learn.directories import SplitName, list_class_files
from scatgraph.learn.examples import Examples
from scatgraph.learn.image_set import ImageSet
from scatgraph.learn.progress import ProgressCallback
from scatgraph.learn.table_values import parse_labels, parse_targets
from scatgraph.learn.tables import TABLE_SUFFIXES, read_table
from scatgraph.spec import Input
from scatgraph.spec.tasks import Task

_GENERIC_ARRAY_KEYS = [
    ("images", "labels"),
    ("x", "y"),
    ("X", "y"),
    ("images", "targets"),
    ("images", "masks"),
]


class Dataset(NamedTuple):
    """Images, with labels that are not yet interpreted as classes, targets or masks."""

    images: ImageSet
    labels: ArrayLike | None = None
    target_names: Sequence[str] = ()


def read_dataset(
    path: Path,
    split_name: SplitName,
    input_spec: Input,
    track_progress: ProgressCallback,
    task: Task | None,
    has_class_directories: bool,
    array_names: str | None = None,
) -> Dataset:
    """Read the data set at `path` for `input_spec`. `split_name` selects the arrays of an .npz.

    `array_names` selects the arrays of each FITS, HDF5 or NetCDF file.
    """
    needs_labels = task in ("classification", "regression")
    labels: ArrayLike | None = None
    target_names: Sequence[str] = ()
    if has_class_directories:
        files, labels = zip(*list_class_files(path, split_name), strict=True)
    elif path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir():
        table = read_table(path)
        files = tuple(table.files)
        if task == "regression":
            labels, target_names = parse_targets(table), table.column_names
        elif needs_labels or (task and table.rows[0].cells):
            labels = parse_labels(table)
            if task == "anomaly":
                reject_inverted_flags(table)
    elif needs_labels and path.is_file() and not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a directory, a CSV file, nor an .npz file of plain arrays")
    elif not path.is_dir() and (needs_labels or path.suffix.lower() == ".npz"):
        return _read_archive(path, split_name, input_spec, needs_labels)
    else:
        files = tuple(find_files([path]))
    file_indices = []

    def read_files() -> Iterator[SourceImage]:
        for index, file in enumerate(track_progress(files, "reading")):
            for image in read_images(f"{file}:{array_names}" if array_names else file, input_spec):
                file_indices.append(index)
                yield image

    images = ImageSet.scan(read_files(), input_spec)
    return Dataset(images, None if labels is None else np.array(labels)[file_indices], target_names)


def _read_archive(path: Path, split_name: str, input_spec: Input, needs_labels: bool) -> Dataset:
    pairs = [(f"x_{split_name}", f"y_{split_name}"), *_GENERIC_ARRAY_KEYS]
    candidates = pairs if needs_labels else [*pairs, *(pair[:1] for pair in pairs)]
    try:
        with open_archive(path) as arrays:
            keys = next((keys for keys in candidates if set(keys) <= set(arrays)), None)
            if keys is None:
                expected_keys = ", or ".join(" and ".join(pair) for pair in pairs[:3])
                raise InputError(
                    f"it needs the arrays {expected_keys}, but it has {', '.join(arrays)}"
                )
            images, *labels = (arrays[key] for key in keys)
        names = [f"{path}:{keys[0]}[{index}]" for index in range(len(np.atleast_1d(images)))]
        image_set = Examples.from_images(images, None, input_spec, names).images
        return Dataset(image_set, labels[0] if labels else None)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
