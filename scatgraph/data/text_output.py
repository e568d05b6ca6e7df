"""Encodes and escapes names for line-based text and CSV."""

import codecs
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import BinaryIO

# A spreadsheet evaluates a cell that starts with one of these characters as a formula.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def open_text_writer(file: BinaryIO) -> codecs.StreamWriter:
    """Return a UTF-8 writer for `file` that preserves the bytes of undecodable file names."""
    return codecs.getwriter("utf-8")(file, "surrogateescape")


def escape_line(name: str) -> str:
    return name.replace("\n", r"\n").replace("\r", r"\r").replace("\t", r"\t")


def escape_formula(value: object) -> object:
    """Return `value`, with a leading apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def build_score_columns(classes: Iterable[object]) -> list[str]:
    return [f"score={name}" for name in classes]


def disambiguate_names(names: Iterable[str]) -> Iterator[str]:
    """Yield `names` with `copy=N` on duplicates, as when a layer is concatenated with itself."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} copy={seen[name]}"
