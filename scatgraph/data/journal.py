"""The progress journal of a run: a JSON header line, then one line for each completed span."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from scatgraph.errors import ScatgraphError
from scatgraph.inputs.batch_reader import ImageSpan, InputFile


class CannotResumeError(ScatgraphError):
    pass


class JournalHeader(NamedTuple):
    model_digest: str
    outputs: dict[str, tuple[str, tuple[int, ...]]]  # the dtype and the shape of a row


class ResumePosition(NamedTuple):
    row_count: int = 0
    file_count: int = 0  # completed files
    image_index: int = 0  # the first unprocessed image of the next file
    journal_bytes: int = 0


class ProgressJournal:
    """An append-only file, so that a killed run can leave only its last line incomplete."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def write_header(self, header: JournalHeader) -> None:
        self.path.write_text(json.dumps(header) + "\n")

    def append_spans(self, spans: Iterable[ImageSpan]) -> None:
        with self.path.open("a") as file:
            file.writelines(json.dumps(span) + "\n" for span in spans)

    def read_header(self) -> JournalHeader | None:
        """Return the header, or None if the journal has no complete entry."""
        with self.path.open("rb") as file:
            line = file.readline()
            return JournalHeader(*json.loads(line)) if file.readline().endswith(b"\n") else None

    def read_spans(self) -> Iterator[ImageSpan]:
        return (span for span, _ in self._read_entries())

    def find_position(
        self, names: Iterable[str], stored_row_count: int, after_input_error: bool
    ) -> ResumePosition:
        """Return the position after the last entry whose rows are stored.

        With `after_input_error`, a partly processed file may have changed, and is processed again.

        Raises:
            CannotResumeError: If any other recorded file differs from the one in `names`.
        """
        files = map(InputFile.from_name, names)
        position, row_count, current_file = ResumePosition(), 0, None
        for span, end_offset in self._read_entries():
            row_count += span.stop - span.start
            if row_count > stored_row_count:
                break
            current_file = next(files, None) if span.start == 0 else current_file
            if current_file == span.file:
                image_index = 0 if span.ends_file else span.stop
                position = ResumePosition(
                    row_count, position.file_count + span.ends_file, image_index, end_offset
                )
            elif span.ends_file or not after_input_error:
                raise CannotResumeError(_describe_change(span.file, current_file))
        return position

    def _read_entries(self) -> Iterator[tuple[ImageSpan, int]]:
        """Yield each span, with the offset of the end of its line."""
        with self.path.open("rb") as file:
            end_offset = len(file.readline())
            for line in file:
                if line.endswith(b"\n"):
                    file_fields, start, stop, ends_file = json.loads(line)
                    end_offset += len(line)
                    yield ImageSpan(InputFile(*file_fields), start, stop, ends_file), end_offset


def _describe_change(recorded_file: InputFile, current_file: InputFile | None) -> str:
    if current_file is None:
        return f"{recorded_file.name} is no longer among the inputs"
    if current_file.name != recorded_file.name:
        return f"the inputs now have {current_file.name} at the index of {recorded_file.name}"
    return f"{recorded_file.name} has changed"
