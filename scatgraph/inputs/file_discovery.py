"""Finds the image files under the paths that a user gives."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from scatgraph.arrays import Array
from scatgraph.errors import InputError
from scatgraph.files import open_archive, split_array_names
from scatgraph.inputs.array_reader import STACK_SUFFIXES, find_image_key
from scatgraph.inputs.batch_reader import FileRange, InputFile, list_image_names, read_file_ranges
from scatgraph.inputs.field_decoder import open_fields
from scatgraph.inputs.image_formats import (
    FIELD_FORMATS,
    READABLE_FORMATS,
    SUFFIXES,
    TIFF_SUFFIXES,
    identify_format,
)
from scatgraph.inputs.listing import is_feature_file
from scatgraph.spec import Input

_READABLE_SUFFIXES = SUFFIXES | TIFF_SUFFIXES | STACK_SUFFIXES
_log = logging.getLogger(__name__)


class FileNames:
    """The names of input files. Directories expand recursively to their image files, sorted."""

    def __init__(self, inputs: Iterable[Path]) -> None:
        # A name in this NUL-separated buffer takes a tenth of the memory of a Path.
        self._packed = bytearray()
        for path in inputs:
            for file in _expand_path(path):
                self._packed += os.fsencode(file) + b"\0"

    def __len__(self) -> int:
        return self._packed.count(0)

    def __iter__(self) -> Iterator[str]:
        return (os.fsdecode(bytes(name[0])) for name in re.finditer(rb"[^\0]+", self._packed))


def find_files(inputs: Iterable[Path]) -> list[Path]:
    return [Path(name) for name in FileNames(inputs)]


def read_named_images(
    path: Path, expected: Input, dtype: str = "float64"
) -> Iterator[tuple[str, Array]]:
    for spans, images in read_file_ranges(
        [FileRange(InputFile.from_name(str(path)))], expected, dtype=dtype
    ):
        yield from zip(list_image_names(spans), images, strict=True)


def is_hidden(path: Path) -> bool:
    return path.name.startswith((".", "__MACOSX"))


def _expand_path(path: Path) -> Iterator[Path]:
    """Yield the files at `path`. A suffix `:NAMES` of a directory applies to each of its files."""
    path, array_names = split_array_names(path)
    try:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
        files = _walk_directory(path, set()) if path.is_dir() else iter([path])
        if array_names is not None:
            field_files = (x for x in files if x == path or identify_format(x) in FIELD_FORMATS)
            files = (Path(f"{file}:{array_names}") for file in field_files)
        if (first := next(files, None)) is None:
            raise InputError(f"{path} holds no images ({', '.join(READABLE_FORMATS)}, .npy, .npz)")
        yield first
        yield from files
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None


def _walk_directory(directory: Path, ancestors: set[Path]) -> Iterator[Path]:
    if directory.resolve() in ancestors:
        return
    for name in sorted(os.listdir(directory)):  # noqa: PTH208 - names take less memory than paths
        if is_hidden(path := directory / name):
            continue
        if path.is_dir():
            yield from _walk_directory(path, ancestors | {directory.resolve()})
        elif not path.exists() and path.is_symlink():
            raise InputError(f"{path} is a broken symbolic link to {path.readlink()}")
        elif _is_image_file(path):
            yield path


def _is_image_file(path: Path) -> bool:
    """Return whether `path` has images. Raise for an unsupported format with no readable copy."""
    suffix = path.suffix.lower()
    if suffix in STACK_SUFFIXES:
        return not is_feature_file(path) and (suffix == ".npy" or _is_image_archive(path))
    if suffix in _READABLE_SUFFIXES:
        return True  # even if it is corrupt, so that reading it reports the error
    if not path.is_file() or (image_format := identify_format(path)) is None:
        return False
    if image_format in FIELD_FORMATS:
        return _has_fields(path, image_format)
    if image_format not in READABLE_FORMATS and not _has_readable_copy(path):
        raise InputError(
            f"{path} is an image in a format that scatgraph does not read ({image_format});"
            " save a PNG, JPEG or TIFF of the same name beside it, or move it elsewhere"
        )
    return image_format in READABLE_FORMATS


def _has_readable_copy(path: Path) -> bool:
    original = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    suffixes = (case(suffix) for suffix in _READABLE_SUFFIXES for case in (str.lower, str.upper))
    return any(
        copy.exists() and _is_image_file(copy) for copy in map(original.with_suffix, suffixes)
    )


def _has_fields(path: Path, file_format: str) -> bool:
    """Return whether the file at `path` contains images, rather than only tables or spectra."""
    try:
        with open_fields(path, file_format) as fields:
            if not fields:
                _log.warning("skipping %s: it has no numeric array with two or more axes", path)
            return bool(fields)
    except Exception:
        return True  # so that reading it reports the error


def _is_image_archive(path: Path) -> bool:
    """Return whether the .npz file at `path` contains images, rather than weights or constants."""
    try:
        with open_archive(path) as arrays:
            key = find_image_key(arrays)
    except InputError:
        return True  # so that reading it reports the error
    if key is None:
        _log.warning("skipping %s: it has no array called images or x", path)
    return key is not None
