"""A progress bar for each running stage, which leaves one line behind when the stage ends."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from plt_spark.cli.output import printable
from plt_spark.cli.progress import amount
from plt_spark.pipeline.events import Advanced, Event, Finished, Listener, Notice, Started

_STAGE_WIDTH = 17


@contextmanager
def open_bars() -> Iterator[Listener]:
    """Draw on a copy of stderr, since stderr itself is turned aside while the JVM starts."""
    descriptor = os.dup(sys.stderr.fileno())
    with open(descriptor, "w", encoding=sys.stderr.encoding, errors="replace") as terminal:
        bars = Progress(
            SpinnerColumn(),
            TextColumn(f"{{task.description:<{_STAGE_WIDTH}}}", markup=False),
            BarColumn(bar_width=24),
            TimeElapsedColumn(),
            TextColumn("{task.fields[detail]}", style="dim", markup=False),
            console=Console(file=terminal, markup=False, emoji=False, highlight=False),
            refresh_per_second=5,
            transient=True,
            redirect_stdout=False,
        )
        with bars:
            yield _Bars(bars)


class _Bars:
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._running: list[TaskID] = []  # stages nest, and the innermost is last
        self._lock = threading.Lock()

    def __call__(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, Started):
                self._running.append(self._bars.add_task(event.stage, total=None, detail=""))
            elif isinstance(event, Advanced) and self._running:
                self._advance(self._running[-1], event)
            elif isinstance(event, Finished) and self._running:
                self._bars.remove_task(self._running.pop())
                took = f" {event.stage:<{_STAGE_WIDTH}} {event.seconds:6.1f} s"
                self._bars.console.print(Text.assemble(("✓", "green"), took))
            elif isinstance(event, Notice):
                mark = ("warning: ", "yellow") if event.warning else "  "
                self._bars.console.print(Text.assemble(mark, printable(event.text)), soft_wrap=True)

    def _advance(self, bar: TaskID, event: Advanced) -> None:
        """A stage may run several jobs, so a full bar must not stop its clock."""
        task = next(task for task in self._bars.tasks if task.id == bar)
        task.total = event.total or None
        task.completed = event.done
        task.fields["detail"] = f"{event.job} {amount(event)}" if event.done else event.job
