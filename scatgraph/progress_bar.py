"""Creates progress bars on standard error, which are shown only if it is a terminal."""

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


def create_progress_bar(is_enabled: bool = True) -> Progress:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    is_hidden = not (is_enabled and console.is_terminal)
    return Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=is_hidden
    )
