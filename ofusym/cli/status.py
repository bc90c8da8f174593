"""What the user sees on stderr while waiting."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from ofusym.cli.stopping import cleanups
from ofusym.runtime.cache import folder, on_compile

_COMPILING = "compiling (needed only once)"
_UNSAVED = "compiling (needed every time, until OFUSYM_CACHE names a private folder that can be written)"


@contextmanager
def working(label: str) -> Iterator[Callable[[float | str], None]]:
    """Show a bar, and say when the compiler is what takes the time.

    Yields a `progress` callback, for the share that is done or else the name of a stage.
    """
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = bar.add_task(label, total=None)
    cleanups.append(bar.stop)  # the bar hides the cursor
    compiling = _COMPILING if (home := folder()) and os.access(home, os.W_OK) else _UNSAVED
    announced = False

    def show_compiling(is_compiling: bool) -> None:
        nonlocal announced
        bar.update(task, description=compiling if is_compiling else label)
        if not (console.is_terminal or announced):
            announced = True
            print(compiling, file=sys.stderr)

    def show_progress(done: float | str) -> None:
        if isinstance(done, str):
            bar.update(task, description=done)
        else:
            bar.update(task, total=1, completed=done)

    with bar, on_compile(show_compiling):
        yield show_progress
