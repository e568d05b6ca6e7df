"""Atomic file replacement, and size-limited reading of .npz archives."""

import os
import re
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from scatgraph.arrays import Array
from scatgraph.errors import InputError, ScatgraphError
from scatgraph.permissions import copy_permissions

MAX_ARCHIVE_BYTES = 16 << 30


@contextmanager
def replace_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces `path` if the block ends without an error.

    It gets the permissions of the file that it replaces, and is private until then.
    """
    target = path.resolve()
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if target.exists() and not target.is_file():
            raise ScatgraphError(f"cannot write {path}: it is a directory or a device")
        mode = target.stat().st_mode & 0o600 if target.exists() else 0o666
        file = open(temporary_path, "xb", opener=partial(os.open, mode=mode))  # noqa: SIM115
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                copy_permissions(target, temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise ScatgraphError(f"cannot write {path}: {error.strerror or error}") from None


def check_writable(path: Path) -> None:
    """Raise an error if `path` cannot be written, without modifying it."""
    with suppress(_WriteCancelledError), replace_atomically(path):
        raise _WriteCancelledError


class _WriteCancelledError(Exception):
    """Exits the block of an atomic write before the file is replaced."""


def split_array_names(path: Path) -> tuple[Path, str | None]:
    """Split `FILE:NAMES`, which selects arrays in a file. An existing `path` is never split."""
    text = os.fspath(path)
    if ":" in text and not os.path.lexists(text):
        for colon in reversed(list(re.finditer(":", text))):
            if os.path.lexists(text[: colon.start()]):
                return Path(text[: colon.start()]), text[colon.end() :].replace(os.sep, "/")
    return path, None


def check_outputs_are_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    existing = [output for output in outputs if output.exists()]
    for source, _ in map(split_array_names, inputs) if existing else ():
        for output in existing:
            if source.exists() and output.samefile(source):
                raise ScatgraphError(
                    f"the output {output} would replace an input; choose another path"
                )


@contextmanager
def open_archive(path: Path, max_bytes: int = MAX_ARCHIVE_BYTES) -> Iterator[Mapping[str, Array]]:
    """Yield the arrays of an .npz file, which are read lazily, up to `max_bytes` in total.

    An invalid archive raises an `InputError`. The caller adds `path` to its message.
    """
    with _convert_archive_errors():
        file = zipfile.ZipFile(path)
    with file:
        yield _LazyArchive(file, max_bytes)


class _LazyArchive(Mapping[str, Array]):
    def __init__(self, file: zipfile.ZipFile, max_bytes: int) -> None:
        self._file, self._max_bytes = file, max_bytes
        self._members = {
            member.filename.removesuffix(".npy"): member
            for member in file.infolist()
            if member.filename.endswith(".npy")
        }
        self._sizes_read: dict[str, int] = {}

    def __getitem__(self, key: str) -> Array:
        member = self._members[key]
        self._sizes_read[key] = member.file_size
        if (size := sum(self._sizes_read.values())) > self._max_bytes:
            raise InputError(
                f"with `{key}`, its arrays decompress to {size / 2**30:,.2f} GB, and the limit is "
                f"{self._max_bytes / 2**30:g} GB; store fewer or smaller arrays"
            )
        with _convert_archive_errors(), self._file.open(member) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    def __contains__(self, key: object) -> bool:
        return key in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


@contextmanager
def _convert_archive_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a corrupt archive can raise any exception type
        reason = getattr(error, "strerror", None)
        raise InputError(reason or f"not an .npz file of plain arrays ({error})") from None
