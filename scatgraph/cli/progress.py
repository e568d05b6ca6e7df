"""Shows progress bars on standard error, if it is a terminal."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from scatgraph.data.streaming import OutputBatch
from scatgraph.progress_bar import create_progress_bar


@contextmanager
def show_progress() -> Iterator[Any]:
    """Yield a function that iterates over a sequence under a bar with a given description."""
    with create_progress_bar() as progress:
        yield lambda items, description: progress.track(items, description=description)


def track_batches(
    batches: Iterable[OutputBatch],
    file_count: int,
    completed_file_count: int = 0,
    row_count: int = 0,
) -> Generator[OutputBatch]:
    """Yield `batches` under a bar that counts completed files and images."""
    with create_progress_bar() as progress:
        task_id = progress.add_task("files", total=file_count, completed=completed_file_count)
        for batch in batches:
            yield batch
            row_count += batch.row_count
            progress.update(
                task_id,
                advance=batch.completed_file_count,
                description=f"{row_count} images; files",
            )
