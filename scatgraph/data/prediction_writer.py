"""Streams each image's prediction as text, CSV or JSON."""

import csv
import json
from codecs import StreamWriter
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import numpy as np

from scatgraph.data.prediction_tables import Prediction, PredictionTable
from scatgraph.data.streaming import OutputBatch
from scatgraph.data.text_output import (
    disambiguate_names,
    escape_formula,
    escape_line,
    open_text_writer,
)
from scatgraph.inputs.batch_reader import list_image_names

type Rows = Iterable[tuple[str, Prediction]]  # each with the name of its image


def write_predictions(
    file: BinaryIO, output_format: str, table: PredictionTable, batches: Iterable[OutputBatch]
) -> None:
    def generate_rows() -> Iterator[tuple[str, Prediction]]:
        for spans, outputs in batches:
            yield from zip(list_image_names(spans), table.generate_rows(outputs), strict=True)
            file.flush()

    _WRITERS[output_format](open_text_writer(file), table, generate_rows())
    file.flush()


def _write_text(file: StreamWriter, table: PredictionTable, rows: Rows) -> None:
    for source, prediction in rows:
        file.write("\t".join(map(escape_line, [source, *prediction.text])) + "\n")


def _write_csv(file: StreamWriter, table: PredictionTable, rows: Rows) -> None:
    writer = csv.writer(file)
    header = ["source", *table.field_names, *(table.group.columns if table.group else ())]
    writer.writerow(map(escape_formula, disambiguate_names(header)))
    writer.writerows(
        [*map(escape_formula, [source, *prediction.fields]), *prediction.values]
        for source, prediction in rows
    )


def _write_json(file: StreamWriter, table: PredictionTable, rows: Rows) -> None:
    file.write("[")
    for index, (source, prediction) in enumerate(rows):
        entry = {"source": source, **dict(zip(table.field_names, prediction.fields, strict=True))}
        if group := table.group:
            entry[group.key] = dict(zip(group.names, prediction.values.tolist(), strict=True))
        file.write(f"{',' if index else ''}\n{json.dumps(entry, default=np.generic.item)}")
    file.write("\n]\n")


_WRITERS: dict[str, Callable[[StreamWriter, PredictionTable, Rows], None]] = {
    "text": _write_text,
    "csv": _write_csv,
    "json": _write_json,
}
