"""The user's disk cache of object code. A missing, damaged or unwritable cache costs only time."""

import hashlib
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_DIGEST_SIZE = hashlib.sha256().digest_size


def read_object(key: str) -> bytes | None:
    try:
        with (_get_directory() / key).open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            digest, content = file.read(_DIGEST_SIZE), file.read()
    except OSError:
        return None
    return content if digest == _compute_digest(key, content) else None


def write_object(key: str, content: bytes) -> None:
    """Write the entry atomically, so that concurrent readers and writers see whole files."""
    directory = _get_directory()
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=directory, delete_on_close=False) as file:
            file.write(_compute_digest(key, content) + content)
            file.close()
            Path(file.name).replace(directory / key)


def _get_directory() -> Path:
    return Path(os.environ.get("SCATGRAPH_CACHE_DIR") or user_cache_path("scatgraph")) / "kernels"


def _compute_digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    """Entries are executed, so one that another user could have written is ignored."""
    if not hasattr(os, "geteuid"):
        return True  # on Windows, the cache directory's access list protects it
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
