"""Copies a file's owner and permissions to the file that replaces it."""

import os
import shutil
import stat
from pathlib import Path


def copy_permissions(source: Path, destination: Path) -> None:
    """Give `destination` the owner, group, mode and access control list of `source`."""
    expected, actual = source.stat(), destination.stat()
    # Only root may change the owner, and only a member may assign a group.
    if actual.st_uid != expected.st_uid:
        _change_owner(destination, expected.st_uid, -1)
    has_same_group = actual.st_gid == expected.st_gid or _change_owner(
        destination, -1, expected.st_gid
    )
    if has_same_group:
        shutil.copystat(source, destination)
        os.utime(destination)
    else:
        destination.chmod(stat.S_IMODE(expected.st_mode) & ~stat.S_IRWXG)


def copy_tree_permissions(source: Path, destination: Path) -> None:
    """Apply `copy_permissions` to each entry of a tree. New entries take those of a sibling."""
    if destination.is_dir():
        siblings = {entry.is_dir(): entry for entry in source.iterdir()}
        for entry in destination.iterdir():
            counterpart = source / entry.name
            if counterpart.exists() and counterpart.is_dir() == entry.is_dir():
                copy_tree_permissions(counterpart, entry)
            elif sibling := siblings.get(entry.is_dir()):
                copy_tree_permissions(sibling, entry)
    copy_permissions(source, destination)


def restrict_to_owner(directory: Path) -> None:
    """Remove all access to `directory` for its group and for others."""
    directory.chmod(stat.S_IMODE(directory.stat().st_mode) & ~(stat.S_IRWXG | stat.S_IRWXO))


def _change_owner(path: Path, user_id: int, group_id: int) -> bool:
    try:
        os.chown(path, user_id, group_id)
    except OSError:
        return False
    return True
