"""Lists the images of a directory with a subdirectory for each class, and rejects other layouts."""

import os
import re
import unicodedata
from pathlib import Path
from typing import Literal

from scatgraph.errors import InputError
from scatgraph.inputs.file_discovery import find_files, is_hidden

type SplitName = Literal["train", "test"]

# Also matches within names such as seg_train, test1 and TrainingSet.
_SPLIT_PATTERN = re.compile(
    r"(?<![a-z])(train(?:ing)?|test(?:ing)?|val(?:id(?:ation)?)?)(?:set|data)?(?![a-z])", re.I
)
# These are also class names, next to "bus" or "invalid" for example.
_AMBIGUOUS_NAMES = {"train", "valid"}
_MASK_DIRECTORY_PATTERN = re.compile(r"masks?|labels|annotations|ground[ _-]?truth|gt", re.I)


def reject_mask_directories(path: Path, masks: str | os.PathLike[str] | None) -> None:
    """Reject masks inside `path`, where they would be read as images."""
    if masks and Path(masks).resolve().is_relative_to(path.resolve()):
        raise InputError(f"the masks in {masks} would be read as images of {path}; move them out")
    for directory in list_subdirectories(path):
        if _MASK_DIRECTORY_PATTERN.fullmatch(directory.name):
            raise InputError(
                f"{directory} is named like a directory of masks; give a directory of images"
                " that does not contain it, and give it as masks (--masks)"
            )


def check_not_nested(training_path: Path, test_path: Path) -> None:
    """Reject a `test_path` inside `training_path`, where it would be read as a class."""
    if test_path.is_dir() and training_path.resolve() in test_path.resolve().parents:
        raise InputError(
            f"the test directory {test_path} is inside the training directory {training_path};"
            " move it out"
        )


def list_class_files(path: Path, split_name: SplitName) -> list[tuple[Path, str]]:
    """Return each image file under `path`, with its class name."""
    directories = list_subdirectories(path)
    for entry in path.iterdir():
        if entry.is_symlink() and not entry.exists() and not is_hidden(entry):
            raise InputError(f"{entry} is a broken symbolic link to {entry.readlink()}")
    if not directories:
        raise InputError(f"{path} needs a subdirectory of images for each class")
    _reject_split_directories(path, directories, split_name)
    files = [(file, path / file.relative_to(path).parts[0]) for file in find_files([path])]
    for file, directory in files:
        if file == directory:
            raise InputError(
                f"{file} is beside the class directories; move it into one, or out of {path}"
            )
    if empty := set(directories) - {directory for _, directory in files}:
        raise InputError(f"{min(empty)} holds no images")
    return [(file, _get_class_name(directory)) for file, directory in files]


def list_subdirectories(path: Path) -> list[Path]:
    try:
        return sorted(entry for entry in path.iterdir() if entry.is_dir() and not is_hidden(entry))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None


def _reject_split_directories(path: Path, directories: list[Path], split_name: SplitName) -> None:
    matches = {d: match[1].lower() for d in directories if (match := _SPLIT_PATTERN.search(d.name))}
    exact = [d for d in matches if _SPLIT_PATTERN.fullmatch(d.name)]
    nested = [d for d in matches if list_subdirectories(d)]
    training = [d for d, name in matches.items() if name.startswith("train")]
    if not (
        nested
        or len(exact) > 1
        or any(d.name.lower() not in _AMBIGUOUS_NAMES for d in exact)
        or 0 < len(training) < len(matches) == len(directories)
    ):
        return
    candidates = training if split_name == "train" else [d for d in matches if d not in training]
    if usable := [d for d in candidates if d in nested]:
        raise InputError(f"{path} holds splits, not classes; give {usable[0]} instead")
    if candidates and len(matches) > 1:
        raise InputError(
            f"{path} holds splits, not classes; give {candidates[0]} instead, with a subdirectory"
            " for each class"
        )
    raise InputError(
        f"{(exact or nested or training)[0]} is named like a split, not a class; move it out of"
        f" {path}, or rename it if it is a class"
    )


def _get_class_name(directory: Path) -> str:
    """Return the name in Unicode NFC, because macOS may store it decomposed."""
    return unicodedata.normalize("NFC", directory.name)
