"""Distinguishes files that scatgraph wrote from the user's, where scatgraph chose the file name."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from scatgraph.errors import ScatgraphError

CHECKSUM_PREFIX = b"written by scatgraph, sha256:"


def append_checksum(text: bytes, comment_start: bytes, comment_end: bytes = b"") -> bytes:
    """Return `text` and a final comment line with its digest, which any later edit invalidates."""
    return text + b" ".join([comment_start, _format_checksum(text), comment_end]).rstrip() + b"\n"


def has_valid_checksum(content: bytes) -> bool:
    """Return whether `content` is a result of `append_checksum`, up to its line endings."""
    *lines, last_line = content.replace(b"\r\n", b"\n").splitlines(keepends=True) or [b""]
    return _format_checksum(b"".join(lines)) in last_line


def check_replaceable(path: Path, is_generated: Callable[[Path], bool]) -> None:
    """Raise an error if `path` is an existing file for which `is_generated` is false."""
    try:
        is_replaceable = not path.is_file() or is_generated(path)
    except OSError, ScatgraphError:
        is_replaceable = False
    if not is_replaceable:
        raise ScatgraphError(
            f"{path} exists, and is not an unmodified output of scatgraph;"
            " move it, or choose another output name"
        )


def _format_checksum(text: bytes) -> bytes:
    return CHECKSUM_PREFIX + hashlib.sha256(text.replace(b"\r\n", b"\n")).hexdigest().encode()
