"""Interprets the cells of a CSV data set as class labels or as regression targets."""

import re
import unicodedata

import numpy as np

from scatgraph.arrays import Floats
from scatgraph.errors import InputError
from scatgraph.learn.examples import MAX_RARE_CLASSES
from scatgraph.learn.tables import Table

_LABEL_COLUMN_NAMES = {"label", "labels", "class", "category"}
_GROUPED_INTEGER = r"[1-9]\d{{0,2}}(?:[{}]\d{{3}})+"
_SPACE_SEPARATORS = " \u00a0\u202f'’"
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|{_GROUPED_INTEGER.format(other + _SPACE_SEPARATORS)})(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def parse_labels(table: Table) -> list[str] | list[int]:
    """Return the class of each row of `table`: integers if all are, and otherwise strings."""
    column = _find_label_column(table)
    labels = [unicodedata.normalize("NFC", row.cells[column]) for row in table.rows]
    if "" in labels:
        raise table.build_error(table.rows[labels.index("")], "the label is missing")
    distinct = set(labels)
    are_integers = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", label) for label in distinct)
    are_fractions = any(re.search(r"[.,]", label) for label in distinct)
    if all(map(_list_decimal_marks, distinct)) and len(distinct) > max(
        len(labels) / 2, 0 if are_fractions else MAX_RARE_CLASSES
    ):
        raise InputError(
            f"{table.path}: the labels are continuous, with {len(distinct)} distinct numbers in"
            f" {len(labels)} rows; to predict a number, end the spec with ridge"
        )
    return [int(label) for label in labels] if are_integers else labels


def _find_label_column(table: Table) -> int:
    column_count = len(table.rows[0].cells)
    named = [i for i, name in enumerate(table.column_names) if name.lower() in _LABEL_COLUMN_NAMES]
    if column_count == 1 or len(named) == 1:
        return named[0] if named else 0
    raise InputError(
        f"{table.path} has {column_count} columns besides the paths; it needs one of labels, or a"
        " header that names one of them `label`"
    )


def parse_targets(table: Table) -> Floats:
    """Return the numbers of `table`, as (row, column). The whole file has one decimal mark."""
    if not table.rows[0].cells:
        raise InputError(f"{table.path} has no column of targets besides the paths")
    _reject_split_decimals(table)
    cells = [[cell.replace("\u2212", "-") for cell in row.cells] for row in table.rows]
    for row, row_cells in zip(table.rows, cells, strict=True):
        for column, cell in enumerate(row_cells):
            if not _list_decimal_marks(cell):
                name = f" {table.column_names[column]!r}" if table.column_names else ""
                problem = f"is not a number: {cell!r}" if cell else "is missing"
                raise table.build_error(
                    row, f"the target{name} {problem}; each column besides the paths is a target"
                )
    mark = _detect_decimal_mark(table, [cell for row_cells in cells for cell in row_cells])
    digits = str.maketrans(dict.fromkeys(".," + _SPACE_SEPARATORS, "") | {mark: "."})
    return np.array([[float(cell.translate(digits)) for cell in row_cells] for row_cells in cells])


def _list_decimal_marks(cell: str) -> set[str]:
    """Return the decimal marks under which `cell` is a number."""
    return {mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(cell)}


def _reject_split_decimals(table: Table) -> None:
    """Reject rows such as `a.png,1,5`, which hold either two targets or the number 1.5."""
    if table.delimiter != "," or table.column_names or len(table.rows[0].cells) < 2:
        return
    if all(re.fullmatch(r"[-+]?\d*", cell) for row in table.rows for cell in row.cells):
        row = max(table.rows, key=lambda row: all(row.cells))
        raise table.build_error(
            row,
            f"{','.join(row.cells)} is ambiguous, because a comma may separate targets or be a"
            " decimal comma; add a header row that names each target, or use semicolons",
        )


def _detect_decimal_mark(table: Table, cells: list[str]) -> str:
    examples = {mark: cell for cell in cells for mark in ".," if mark in cell}
    marks = set.intersection(*map(_list_decimal_marks, cells))
    has_thousands = any(len(re.findall(r"[.,]", cell)) > 1 for cell in cells)
    if not marks or (len(examples) == 2 and not has_thousands):
        raise InputError(
            f"{table.path} mixes decimal points and commas, as in"
            f" {' and '.join(map(repr, examples.values()))}; use one, without thousands separators"
        )
    if len(marks) == 1 or not examples:
        return marks.pop()
    # Each mark is followed by three digits. The delimiter suggests the spreadsheet's locale.
    ((mark, example),) = examples.items()
    is_locale_mark = (mark == ",") == (table.delimiter == ";")
    if is_locale_mark or (mark == "." and all(mark in cell for cell in cells)):
        return mark
    raise InputError(
        f"{table.path}: {example!r} is ambiguous, because {mark!r} may be a decimal mark or a"
        " thousands separator; save the numbers without separators, or with four decimals"
    )
