"""Pairs each .npy or .npz file that `run` wrote with the listing that names its rows' sources.

`OUT.sources.txt` is the listing of either `OUT.npy` or `OUT.npz`. When both are feature files, the
later one has a listing with its full name, such as `OUT.npz.sources.txt`.
"""

import os
import re
import stat
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

_LISTING_SUFFIX = ".sources.txt"
_SIBLING_SUFFIXES = {".npy": ".npz", ".npz": ".npy"}


def get_listing_path(features: Path) -> Path:
    """Return the path of the listing of `features`, whether or not either file exists yet."""
    short_path = features.with_suffix(_LISTING_SUFFIX)
    qualified_path = _get_qualified_path(features)
    if qualified_path.exists():
        return qualified_path
    sibling = features.with_suffix(_SIBLING_SUFFIXES.get(features.suffix, features.suffix))
    if sibling == features or _get_qualified_path(sibling).exists():
        return short_path
    if features.suffix == ".npy":
        # Only an archive identifies its writer, so it has precedence over the .npy file.
        is_taken = _count_feature_rows(sibling) is not None and (
            not short_path.exists() or _is_listing_of(short_path, sibling)
        )
    else:
        is_taken = not _is_listing_of(short_path, features) and _is_listing_of(short_path, sibling)
    return qualified_path if is_taken else short_path


def is_feature_file(path: Path) -> bool:
    """Return whether `run` wrote the .npy or .npz file at `path`."""
    return _is_listing_of(get_listing_path(path), path)


def read_source_files(listing: Path) -> Iterator[str]:
    """Yield the file name on each line of `listing`, without the image's index in that file."""
    with listing.open(encoding="utf-8", errors="surrogateescape", newline="\n") as lines:
        for line in lines:
            yield re.sub(r"(\[\d+\])?\r?\n?$", "", line, count=1)


def _get_qualified_path(features: Path) -> Path:
    return features.with_name(features.name + _LISTING_SUFFIX)


def _is_listing_of(listing: Path, features: Path) -> bool:
    """Return whether `listing` has a line for each row of `features`, and none that names it."""
    if not listing.is_file() or (row_count := _count_feature_rows(features)) is None:
        return False
    line_count, same_name_sources = 0, set()
    for name in read_source_files(listing):
        line_count += 1
        if name.endswith(features.name):
            same_name_sources.add(name)
    return line_count == row_count and os.path.realpath(features) not in map(
        os.path.realpath, same_name_sources
    )


def _count_feature_rows(path: Path) -> int | None:
    """Return the row count, or None if `run` cannot have written the file at `path`."""
    try:
        if path.suffix != ".npz":
            with path.open("rb") as file:
                return _read_row_count(file)
        with zipfile.ZipFile(path) as archive:
            member = archive.infolist()[0]
            # `run` archives files, which records their type; `np.savez` records none.
            if member.compress_type or not stat.S_ISREG(member.external_attr >> 16):
                return None
            with archive.open(member) as stream:
                return _read_row_count(stream)
    except OSError, ValueError, IndexError, RuntimeError, zipfile.BadZipFile:
        return None


def _read_row_count(file: IO[bytes]) -> int | None:
    if np.lib.format.read_magic(file) != (1, 0):
        return None
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    return shape[0] if len(shape) > 1 and dtype.kind in "fc" else None
