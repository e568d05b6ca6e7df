"""Reads a CSV file of image paths and values, in the dialects that spreadsheets save."""

import codecs
import csv
import io
import itertools
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from scatgraph.errors import InputError
from scatgraph.files import split_array_names
from scatgraph.inputs.array_reader import STACK_SUFFIXES
from scatgraph.inputs.image_formats import SUFFIXES, TIFF_SUFFIXES

TABLE_SUFFIXES = {".csv", ".tsv", ".txt"}

_DELIMITERS = "\t;,"  # in order of preference, because a comma may also be a decimal mark
_IMAGE_SUFFIXES = tuple(SUFFIXES | TIFF_SUFFIXES | STACK_SUFFIXES)
_SAMPLED_ROW_COUNT = 32
_log = logging.getLogger("scatgraph")


class Row(NamedTuple):
    line_number: int
    cells: list[str]


class Table(NamedTuple):
    """A CSV file's rows. Their cells are the values, without the column of paths."""

    path: Path
    delimiter: str
    column_names: list[str]  # of the values; empty if the file has no header
    files: list[Path]
    rows: list[Row]

    def build_error(self, row: Row, message: str) -> InputError:
        return InputError(f"{self.path}:{row.line_number}: {message}")


def read_table(path: Path) -> Table:
    """Read the CSV file at `path`. Its paths are relative to its directory."""
    text = _decode_text(path)
    delimiter, path_column = _detect_layout(path, text)
    rows = list(_parse_rows(path, text, delimiter))
    table = Table(path, delimiter, [], [], [])
    width = max(len(row.cells) for row in rows)
    rows = [row._replace(cells=row.cells + [""] * (width - len(row.cells))) for row in rows]
    header = [] if _is_data_cell(rows[0].cells[path_column], path.parent) else rows.pop(0).cells
    columns = [i for i in range(width) if i != path_column and any(row.cells[i] for row in rows)]
    if header and not header[0] and 0 in columns:  # pandas and R write an unnamed row index
        columns.remove(0)
    for row, column in itertools.product(rows, columns):
        if header and row.cells[column] and not header[column]:
            advice = "; put numbers with a decimal comma in quotes" * (delimiter == ",")
            raise table.build_error(
                row, f"the header names no column {column + 1}, for {row.cells[column]!r}{advice}"
            )
    rows_by_file: dict[Path, Row] = {}
    files = _resolve_paths([row.cells[path_column] for row in rows], path.parent)
    for row, file in zip(rows, files, strict=True):
        if not row.cells[path_column]:
            raise table.build_error(row, "the image's path is missing")
        if not _is_file(file):
            raise table.build_error(row, f"{file} is not a file; paths are relative to the CSV")
        values = row._replace(cells=[row.cells[column] for column in columns])
        if (first := rows_by_file.setdefault(file, values)).cells != values.cells:
            raise table.build_error(row, f"{file} has other values on line {first.line_number}")
    names = [header[column] for column in columns] if header else []
    return Table(path, delimiter, names, list(rows_by_file), list(rows_by_file.values()))


def _decode_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        _log.info("%s is not UTF-8; reading it as Windows-1252", path)
    try:
        return content.decode("cp1252")
    except UnicodeDecodeError:
        raise InputError(f"{path} has an unknown text encoding; save it as CSV UTF-8") from None


def _parse_rows(path: Path, text: str, delimiter: str, strict: bool = True) -> Iterator[Row]:
    """Yield the rows of `text` that are not blank, without Excel's `sep=` line."""
    lines = io.StringIO(re.sub(r'\A"?sep=.(?=["\r\n])"?', "", text), newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield Row(reader.line_num, stripped)
    except csv.Error as error:
        raise InputError(f"{path}:{reader.line_num}: unbalanced quotes ({error})") from None


def _detect_layout(path: Path, text: str) -> tuple[str, int]:
    """Return the delimiter and the column under which the first rows name the most files."""
    counts: dict[tuple[str, int], tuple[int, int]] = {}
    for delimiter in _DELIMITERS:
        rows = itertools.islice(_parse_rows(path, text, delimiter, False), _SAMPLED_ROW_COUNT)
        columns = itertools.zip_longest(*(row.cells for row in rows), fillvalue="")
        for index, cells in enumerate(columns):
            file_count = sum(map(_is_file, _resolve_paths(cells, path.parent)))
            name_count = sum(cell.lower().endswith(_IMAGE_SUFFIXES) for cell in cells)
            counts[delimiter, index] = file_count, name_count
    if not any(map(any, counts.values())):
        raise InputError(
            f"{path} has no column of image files; give each path with its extension, relative to"
            " the CSV, and separate the columns by commas, semicolons or tabs"
        )
    delimiter, column = max(counts, key=counts.__getitem__)
    for (other_delimiter, other), (file_count, _) in counts.items():
        if other_delimiter == delimiter and other != column and file_count:
            raise InputError(
                f"{path}: columns {column + 1} and {other + 1} both name files; keep the one with"
                " the images, and give masks as a directory (--masks)"
            )
    return delimiter, column


def _is_file(path: Path) -> bool:
    return split_array_names(path)[0].is_file()


def _is_data_cell(cell: str, directory: Path) -> bool:
    """Return whether `cell` is a path, even of a missing file, and not the name of a column."""
    is_named_like_file = re.search(r"[/\\]|\d\.", cell) or cell.lower().endswith(_IMAGE_SUFFIXES)
    return bool(is_named_like_file) or _is_file(directory / cell)


def _resolve_paths(cells: Sequence[str], directory: Path) -> list[Path]:
    """Return the file that each of `cells` names. Absolute Windows paths move to `directory`."""
    files, windows_root = [], None
    for cell in cells:
        spellings = cell, *(unicodedata.normalize(form, cell) for form in ("NFC", "NFD"))
        candidates = [directory / cell, *(directory / x.replace("\\", "/") for x in spellings)]
        if (windows_path := PureWindowsPath(cell)).is_absolute():
            # The first path that is found fixes the Windows directory that `directory` replaces.
            roots = [
                root for root in reversed(windows_path.parents) if windows_root in (None, root)
            ]
            moved = {
                root: directory.joinpath(*windows_path.relative_to(root).parts) for root in roots
            }
            windows_root = next((x for x in roots if _is_file(moved[x])), windows_root)
            candidates = [Path(cell), *moved.values(), Path(cell)]
        files.append(next(filter(_is_file, candidates), candidates[-1]))
    return files
