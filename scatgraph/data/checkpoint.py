"""The checkpoint directory, `OUTPUT.partial`, which stores the rows of an incomplete run."""

import itertools
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from scatgraph.data.journal import CannotResumeError, JournalHeader, ProgressJournal, ResumePosition
from scatgraph.data.row_file import RowFile
from scatgraph.data.streaming import OutputBatch
from scatgraph.errors import InputError, ScatgraphError
from scatgraph.inputs.batch_reader import FileRange, InputFile
from scatgraph.inputs.listing import get_listing_path
from scatgraph.permissions import restrict_to_owner
from scatgraph.runtime.outputs import check_feature_shape

_JOURNAL_NAME, _LOCK_NAME = "progress", "lock"


class Checkpoint:
    def __init__(self, output: Path, directory: Path, model_digest: str) -> None:
        self.output, self.directory, self._model_digest = output, directory, model_digest
        self.row_files: dict[str, RowFile] = {}
        self.row_count = self.file_count = 0
        self._journal = ProgressJournal(directory / _JOURNAL_NAME)
        self._input_error_marker = directory / "stopped-at-damage"

    @staticmethod
    @contextmanager
    def open(output: Path, model_digest: str) -> Iterator[Checkpoint]:
        """Lock and yield the checkpoint of `output`, for the model with `model_digest`."""
        # Only a rename within one file system is atomic.
        target = output.resolve() if output.is_symlink() else output
        directory = target.with_name(f"{target.name}.partial")
        with translate_write_errors(output):
            lock = _lock_directory(directory)
        try:
            if output.exists() or get_listing_path(output).exists():
                # The new files get the permissions of those that they replace only at the end.
                with translate_write_errors(output):
                    restrict_to_owner(directory)
            yield Checkpoint(output, directory, model_digest)
        finally:
            with suppress(OSError):
                _clear_if_unused(directory)
            lock.release()
            with suppress(OSError):
                directory.rmdir()

    def resume(self, names: Iterable[str], restart: bool) -> Iterator[FileRange]:
        """Restore the stored rows unless `restart` is set, and return the remaining file ranges."""
        with translate_write_errors(self.output):
            position = ResumePosition() if restart else self._find_resume_position(names)
            if position.row_count:
                self._truncate_to(position)
            else:
                self.discard()
                position = ResumePosition()
        files = map(InputFile.from_name, itertools.islice(names, position.file_count, None))
        starts = itertools.chain([position.image_index], itertools.repeat(0))
        return map(FileRange, files, starts, strict=False)

    def append_batches(self, batches: Iterable[OutputBatch]) -> None:
        try:
            for batch in batches:
                with translate_write_errors(self.output):
                    self._append_batch(batch)
        except InputError:
            with suppress(OSError):
                self._input_error_marker.touch()
            raise
        if not self.row_count:
            raise InputError("the inputs contain no images")

    def read_source_names(self) -> Iterator[list[str]]:
        """Yield the source name of each row, one span at a time."""
        return (span.list_names() for span in self._journal.read_spans())

    def discard(self) -> None:
        self.row_files, self.row_count, self.file_count = {}, 0, 0
        os.truncate(self._journal.path, 0)
        _clear_directory(self.directory)

    def _append_batch(self, batch: OutputBatch) -> None:
        if not self.row_files:
            layout = {name: (a.dtype.str, a.shape[1:]) for name, a in batch.outputs.items()}
            self._journal.write_header(header := JournalHeader(self._model_digest, layout))
            self._open_row_files(header)
        for name, row_file in self.row_files.items():
            check_feature_shape(batch.outputs[name], row_file.empty, batch.spans[0].file.name)
            row_file.write(self.row_count, batch.outputs[name])
        self._journal.append_spans(batch.spans)  # last, so that each entry has its rows
        self.row_count += batch.row_count
        self.file_count += batch.completed_file_count

    def _open_row_files(self, header: JournalHeader) -> None:
        self.row_files = {
            name: RowFile(self.directory / f"rows-{index}", *layout)
            for index, (name, layout) in enumerate(header.outputs.items())
        }

    def _find_resume_position(self, names: Iterable[str]) -> ResumePosition:
        try:
            if (header := self._journal.read_header()) is None:
                return ResumePosition()
            if header.model_digest != self._model_digest:
                raise CannotResumeError("the network, or scatgraph's version, has changed")
            self._open_row_files(header)
            stored_row_count = min(
                row_file.count_stored_rows() for row_file in self.row_files.values()
            )
            return self._journal.find_position(
                names, stored_row_count, self._input_error_marker.exists()
            )
        except (AttributeError, TypeError, ValueError) as error:
            reason = error if isinstance(error, CannotResumeError) else "its journal is corrupt"
            raise ScatgraphError(
                f"cannot resume from {self.directory}: {reason}; add --restart to discard its rows"
            ) from None

    def _truncate_to(self, position: ResumePosition) -> None:
        os.truncate(self._journal.path, position.journal_bytes)
        for row_file in self.row_files.values():
            row_file.truncate(position.row_count)
        _clear_directory(self.directory, [row_file.path for row_file in self.row_files.values()])
        self.row_count, self.file_count = position.row_count, position.file_count


@contextmanager
def translate_write_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ScatgraphError(f"cannot write {output}: {error.strerror or error}") from None


def _lock_directory(directory: Path) -> BaseFileLock:
    """Create and lock `directory`. The operating system releases the lock on process exit."""
    has_journal = (directory / _JOURNAL_NAME).exists()
    if directory.is_file() or (
        not has_journal and any(p.name != _LOCK_NAME for p in directory.glob("*"))
    ):
        raise ScatgraphError(
            f"checkpoint path {directory} exists without a {_JOURNAL_NAME!r} file;"
            " move it or change --output"
        )
    directory.mkdir(exist_ok=True)
    lock = FileLock(directory / _LOCK_NAME, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise ScatgraphError(
            f"another run is writing to {directory}; wait for it, or choose another -o"
        ) from None
    (directory / _JOURNAL_NAME).touch()
    return lock


def _clear_if_unused(directory: Path) -> None:
    journal = ProgressJournal(directory / _JOURNAL_NAME)
    with suppress(TypeError, ValueError):  # a corrupt journal stays until --restart
        if not any(span.stop for span in journal.read_spans()):
            _clear_directory(directory)
            journal.path.unlink()
            # This fails on Windows, where releasing the lock removes the file.
            (directory / _LOCK_NAME).unlink()


def _clear_directory(directory: Path, preserved_paths: Iterable[Path] = ()) -> None:
    preserved = {directory / _JOURNAL_NAME, directory / _LOCK_NAME, *preserved_paths}
    for path in set(directory.iterdir()) - preserved:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
