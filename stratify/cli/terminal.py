"""What the user sees while a run goes on, and when it ends. No text is read as markup."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    import pandas as pd

_LOG_WIDTH = 200
MAX_SILENCE = 15.0  # seconds, in a log


class Terminal:
    """Results go to standard output and progress to standard error. A job of a sweep is `quiet`."""

    def __init__(self, *, quiet: bool = False) -> None:
        self._out = Console(quiet=quiet, markup=False, highlight=False, emoji=False)
        self._err = Console(quiet=quiet, markup=False, highlight=False, emoji=False, stderr=True)
        if not self._out.is_terminal:
            self._out.width = _LOG_WIDTH

    @contextmanager
    def step(self, text: str) -> Iterator[Callable[[str], None]]:
        """Show one step of the work. The function that it yields says what the step is doing now."""
        with (self._spinning if self._err.is_interactive else self._logging)(text) as show:
            yield lambda detail: show(f"{text}: {detail}")

    @contextmanager
    def _spinning(self, text: str) -> Iterator[Callable[[str], None]]:
        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        with Progress(*columns, console=self._err, transient=True) as spinner:
            task = spinner.add_task(text)
            yield lambda state: spinner.update(task, description=state)
            seconds = spinner.tasks[0].elapsed
        self.progress(f"{text} ({seconds:.1f} s)")

    @contextmanager
    def _logging(self, text: str) -> Iterator[Callable[[str], None]]:
        """A line at the start, and one with the latest state and the time so far after each long silence."""
        states, start, ended = [text], time.monotonic(), threading.Event()

        def break_silences() -> None:
            while not ended.wait(self._last_line + MAX_SILENCE - time.monotonic()):
                if (now := time.monotonic()) >= self._last_line + MAX_SILENCE:
                    self.progress(f"{states[-1]} ({now - start:.0f} s so far)")

        self.progress(text)
        watcher = threading.Thread(target=break_silences, daemon=True)
        watcher.start()
        try:
            yield states.append
        finally:
            ended.set()
            watcher.join()

    def progress(self, text: str) -> None:
        self._last_line = time.monotonic()
        self._err.print(text, style="dim", soft_wrap=True)

    def print(self, text: str) -> None:
        self._out.print(text, soft_wrap=True)

    def notes(self, notes: Iterable[str]) -> None:
        for note in dict.fromkeys(notes):
            self._out.print(Text.assemble(("Note: ", "yellow"), note), soft_wrap=True)

    def facts(self, rows: Sequence[tuple[str, Any]]) -> None:
        """A table of names and values, without the rows that have no value."""
        table = Table(box=box.SIMPLE, show_header=False)
        table.add_column(style="bold")
        table.add_column(overflow="fold")
        for name, value in rows:
            if cell := as_text(value):
                table.add_row(Text(name), Text(cell))
        self._out.print(table)

    def table(self, frame: "pd.DataFrame", title: str | None = None) -> None:
        """A frame, without its index and its empty columns."""
        frame = frame.dropna(axis="columns", how="all")
        table = Table(
            box=box.SIMPLE_HEAD,
            collapse_padding=True,
            title=Text(title, "bold") if title else None,
            title_justify="left",
        )
        for name, dtype in frame.dtypes.items():
            justify: Any = "right" if dtype.kind in "iuf" else "left"
            table.add_column(Text(str(name)), justify=justify, overflow="fold")
        for row in frame.astype(object).where(frame.notna(), None).itertuples(index=False):
            table.add_row(*(Text(as_text(value)) for value in row))
        self._out.print(table)


def as_text(value: Any) -> str:
    """A value as the report shows it, but empty if it is missing."""
    from stratify.evaluation.text import MISSING, format_value  # loads pandas, which `--cfg job` does without

    text = format_value(value)
    return "" if text == MISSING else text
