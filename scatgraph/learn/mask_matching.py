"""Pairs images with their masks: by name in a directory, or by position in a sequence."""

import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

from scatgraph.errors import InputError
from scatgraph.files import split_array_names
from scatgraph.inputs.file_discovery import find_files
from scatgraph.inputs.image_sources import is_path
from scatgraph.inputs.preprocessing import ImageSource
from scatgraph.learn.mask_decoder import MaskSource

type Masks = ImageSource | Iterable[ImageSource | None]

_MASK_SUFFIX_PATTERN = re.compile(r"[ _.-](mask|label|gt)s?$", re.I)


class MaskDirectory:
    """Mask files. A mask belongs to the image whose path ends with the mask's relative path."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise InputError(f"{path} is not a directory of masks")
        self.path = path
        self._files: dict[tuple[str, ...], list[Path]] = {}
        self._images: dict[Path, Path] = {}
        for file in find_files([path]):
            *parents, stem = _split_path(file.relative_to(path))
            for name in {stem, _MASK_SUFFIX_PATTERN.sub("", stem)}:
                self._files.setdefault((*parents, name), []).append(file)

    def find_mask(self, image: Path, root: Path | None = None) -> Path | None:
        """Return the mask of `image`. It must repeat the image's subdirectories under `root`."""
        parts = _split_path(Path(os.path.normpath(image.absolute())))
        min_length = len(image.relative_to(root).parts) if root else 1
        for start in range(len(parts) - min_length + 1):
            match self._files.get(parts[start:], []):
                case [file]:
                    return file
                case [first, second, *_]:
                    raise InputError(f"{image} has two masks, {first} and {second}; remove one")
        return None

    def assign_mask(self, image_name: str, root: Path | None = None) -> MaskSource | None:
        """Return the mask of the image or page called `image_name`, which no other may share."""
        page = re.fullmatch(r"(.*)\[(\d+)\]", image_name)
        image, _ = split_array_names(Path(page[1] if page else image_name))
        if (file := self.find_mask(image, root)) is None:
            return None
        if file.samefile(image):
            raise InputError(f"{image} is its own mask; keep masks in a separate directory")
        if not (other := self._images.setdefault(file, image)).samefile(image):
            raise InputError(
                f"{other} and {image} both match the mask {file}; repeat their subdirectories in"
                f" {self.path}, or give test_masks (--test-masks)"
            )
        return MaskSource(str(file), file, int(page[2]) if page else 0)


def list_mask_sources(masks: Masks, image_names: Sequence[str]) -> Sequence[MaskSource | None]:
    """Return the source of each of `masks`, a sequence with an item or None for each image."""
    is_single = not isinstance(masks, Iterable) or is_path(masks) or getattr(masks, "ndim", 0) == 2
    items = [masks] if is_single else list(cast(Iterable[object], masks))
    if len(items) != len(image_names):
        raise InputError(f"{len(image_names)} images need as many masks, not {len(items)}")
    return [
        None if item is None else MaskSource(str(item) if is_path(item) else f"of {name}", item)
        for item, name in zip(items, image_names, strict=True)
    ]


def _split_path(path: Path) -> tuple[str, ...]:
    """Return the parts of `path` in Unicode NFC, without its extension."""
    return tuple(unicodedata.normalize("NFC", part) for part in (*path.parent.parts, path.stem))
