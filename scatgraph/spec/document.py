"""A spec with its source file, so that errors can name a line."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from scatgraph.errors import Location, SpecError
from scatgraph.spec.messages import convert_validation_errors
from scatgraph.spec.network import Spec
from scatgraph.spec.text import read_yaml

type SpecLike = Spec | Mapping[str, object] | str | os.PathLike[str]

_MAX_REPORTED_ERRORS = 10


@dataclass(frozen=True)
class Document:
    spec: Spec
    file: str | None = None
    tree: object = None  # the parsed source, with line numbers if it is YAML

    @staticmethod
    def read(source: SpecLike) -> Document:
        if isinstance(source, Spec):
            return Document(source)
        if isinstance(source, str | os.PathLike):
            file, tree = str(source), read_yaml(Path(source))
        else:
            file, tree = None, source
        try:
            return Document(Spec.model_validate(tree), file, tree)
        except ValidationError as error:
            raise _combine_errors(convert_validation_errors(error.errors()), file, tree) from None

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Prefix a `SpecError` raised in the block with its file, line and field."""
        try:
            yield
        except SpecError as error:
            raise _combine_errors([error], self.file, self.tree) from None


def _combine_errors(errors: list[SpecError], file: str | None, tree: object) -> SpecError:
    def format_error(error: SpecError) -> str:
        file_and_line = f"{file}:{_find_line_number(tree, error.location)}" if file else ""
        field = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in error.location)
        return ": ".join(filter(None, [file_and_line, field.removeprefix("."), str(error)]))

    lines = [format_error(error) for error in errors[:_MAX_REPORTED_ERRORS]]
    if len(errors) > len(lines):
        lines.append(f"and {len(errors) - len(lines):,} more")
    return SpecError("\n".join(lines), errors[0].location)


def _find_line_number(tree: Any, location: Location) -> int:
    """Return the line number of the deepest key of `location` that is present in `tree`."""
    line = 0
    for key in location:
        if not isinstance(tree, CommentedMap | CommentedSeq) or key not in (tree.lc.data or ()):
            break
        line, tree = tree.lc.data[key][0], tree[key]
    return line + 1
