"""The bar of `batch` and `judge`, on standard error. A pipe gets none."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from imageloop.domain.text import one_line


@contextmanager
def progress_bar(total: int, note: Callable[[], str] = str) -> Iterator[Callable[[], None]]:
    """Yields the function that counts one more as done. `note` gives the words to show beside the bar."""
    console = Console(stderr=True)
    words = TextColumn("{task.description}", markup=False)
    bar = Progress(BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn(), words, console=console)
    task = bar.add_task("", total=total)

    def draw() -> Progress:
        bar.update(task, description=one_line(note(), console.width // 2))
        return bar

    # Results go above the bar when they share its terminal, and are left alone when they don't.
    with Live(console=console, get_renderable=draw, transient=True, redirect_stdout=sys.stdout.isatty()):
        yield lambda: bar.advance(task)
