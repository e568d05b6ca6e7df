"""The callback through which fitting and evaluation report their progress."""

from collections.abc import Iterable, Sequence
from typing import Protocol


class ProgressCallback(Protocol):
    def __call__[T](self, items: Sequence[T], description: str, /) -> Iterable[T]:
        """Yield `items`, and report the progress through them under `description`."""


def ignore_progress[T](items: Sequence[T], description: str) -> Iterable[T]:
    """Return `items`: a `ProgressCallback` that reports nothing."""
    return items
