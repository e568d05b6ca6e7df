"""Saves a PNG file for each input image, in a directory that mirrors the inputs' paths."""

import hashlib
import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from scatgraph.errors import ScatgraphError
from scatgraph.files import replace_atomically
from scatgraph.inputs.file_discovery import FileNames
from scatgraph.provenance import check_replaceable

# The text chunk with the digest of a map's pixels, which an edit invalidates.
_DIGEST_KEY = "scatgraph.sha256"


class MapDirectory:
    def __init__(
        self,
        directory: Path,
        inputs: Iterable[Path],
        image_files: FileNames,
        other_files: Iterable[Path],
    ) -> None:
        """Create `directory`, unless a map is known to fail, for the `image_files` under `inputs`.

        No map replaces one of those, or of the `other_files` that the command reads or writes.
        """
        for path in inputs:
            if directory.resolve().is_relative_to(path.resolve()):
                raise ScatgraphError(
                    f"--maps {directory} is inside the input {path}, so later commands would read"
                    " the maps as images; choose another directory"
                )
        self._directory = directory
        self._used_files = set(map(os.path.realpath, chain(image_files, map(str, other_files))))
        self._sources: dict[str, str] = {}  # the absolute image name of each map
        for name in image_files:
            self._reserve_path(name)
        _create_directory(directory)

    def _get_path(self, image_name: str) -> Path:
        """Return the path of the image's map: its own path, inside the directory, as a PNG.

        The path is relative to the working directory, or to the root if the image is outside it.
        """
        path = _make_absolute(image_name)
        relative_path = path.relative_to(
            Path.cwd() if path.is_relative_to(Path.cwd()) else path.anchor
        )
        name = str(relative_path).replace(":", "_")  # as in FILE:ARRAY; Windows reserves the colon
        return self._directory / (name if path.suffix == ".png" else f"{name}.png")

    def _reserve_path(self, image_name: str) -> Path:
        """Return the path of the image's map, if it replaces nothing but an earlier map."""
        path, source = self._get_path(image_name), str(_make_absolute(image_name))
        if (real_path := os.path.realpath(path)) in self._used_files:
            raise ScatgraphError(
                f"the map {path} would replace a file that the command uses; choose another"
                " directory for --maps"
            )
        if (other_source := self._sources.setdefault(real_path, source)) != source:
            raise ScatgraphError(f"{other_source} and {source} have the same map, {path}")
        check_replaceable(path, _is_unmodified_map)
        return path

    def save_map(self, image_name: str, overlay: Image.Image) -> None:
        path, metadata = self._reserve_path(image_name), PngInfo()
        metadata.add_text(_DIGEST_KEY, _compute_digest(overlay))
        _create_directory(path.parent)
        with replace_atomically(path) as file:
            overlay.save(file, "PNG", pnginfo=metadata)


def _make_absolute(image_name: str) -> Path:
    """Return the path without `..`. A link to a file keeps its own name, not its target's."""
    path = Path(image_name)
    return path.parent.resolve() / path.name if ".." in path.parts else path.absolute()


def _create_directory(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ScatgraphError(f"cannot create the directory {directory}: {error.strerror}") from None


def _is_unmodified_map(path: Path) -> bool:
    with Image.open(path, formats=["PNG"]) as image:
        return _DIGEST_KEY in image.info and image.info[_DIGEST_KEY] == _compute_digest(image)


def _compute_digest(image: Image.Image) -> str:
    return hashlib.sha256(image.tobytes()).hexdigest()
