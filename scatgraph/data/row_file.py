"""Stores the rows of one output in a file that is a valid .npy file once it has its header."""

import io
import math
import os
from pathlib import Path

import numpy as np

from scatgraph.arrays import Array


class RowFile:
    def __init__(self, path: Path, dtype: str, row_shape: tuple[int, ...]) -> None:
        self.path, self.empty = path, np.empty((0, *row_shape), dtype)
        self.row_bytes = math.prod(row_shape) * self.empty.itemsize
        # NumPy pads the header, so its length does not depend on the row count.
        self._header_bytes = len(self._build_header(0))
        path.touch()

    def count_stored_rows(self) -> int:
        return max(0, self.path.stat().st_size - self._header_bytes) // self.row_bytes

    def write(self, start: int, rows: Array) -> None:
        with self.path.open("r+b") as file:
            file.seek(self._get_offset(start))
            file.write(np.ascontiguousarray(rows).reshape(-1).data)

    def read(self, start: int, stop: int) -> Array:
        value_count = (stop - start) * self.row_bytes // self.empty.itemsize
        values = np.fromfile(
            self.path, self.empty.dtype, value_count, offset=self._get_offset(start)
        )
        return values.reshape(-1, *self.empty.shape[1:])

    def truncate(self, row_count: int) -> None:
        os.truncate(self.path, self._get_offset(row_count))

    def write_header(self, row_count: int) -> None:
        with self.path.open("r+b") as file:
            file.write(self._build_header(row_count))

    def _get_offset(self, row_index: int) -> int:
        return self._header_bytes + row_index * self.row_bytes

    def _build_header(self, row_count: int) -> bytes:
        fields = np.lib.format.header_data_from_array_1_0(self.empty)
        header = io.BytesIO()
        shape = (row_count, *self.empty.shape[1:])
        np.lib.format.write_array_header_1_0(header, {**fields, "shape": shape})
        return header.getvalue()
