"""Progress on stderr: bars on a terminal, plain log lines elsewhere."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

from plt_spark.cli.output import printable
from plt_spark.pipeline.events import Advanced, Event, Finished, Listener, Notice, Started, log

_SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress(bars: bool = True) -> Iterator[Listener]:
    """A listener that shows events. Meanwhile it also shows the `plt_spark` logger's records."""
    with _display(bars) as listener, _logging_to(listener):
        yield listener


def _display(bars: bool) -> AbstractContextManager[Listener]:
    if bars and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from plt_spark.cli.bars import open_bars

        return open_bars()
    return nullcontext(_Lines())


class _Lines:
    """A line for each stage and notice, and now and then one for a long job."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, event: Event) -> None:
        if isinstance(event, Started):
            self._write(f"{event.stage}: started")
        elif isinstance(event, Finished):
            self._write(f"{event.stage}: done in {event.seconds:.1f} s")
        elif isinstance(event, Notice):
            self._write(f"warning: {event.text}" if event.warning else event.text)
        elif isinstance(event, Advanced) and time.monotonic() > self._last + _SECONDS_BETWEEN_LINES:
            self._write(f"{event.job}: {amount(event)}")

    def _write(self, text: str) -> None:
        self._last = time.monotonic()
        with suppress(OSError):  # a log that cannot be written is no reason to lose a run
            print(time.strftime("%H:%M:%S"), printable(text), file=sys.stderr, flush=True)


def amount(event: Advanced) -> str:
    """How far a job is."""
    return f"{event.done:,}/{event.total:,}" if event.total else f"{event.done:,}"


class _AsEvents(logging.Handler):
    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener

    def emit(self, record: logging.LogRecord) -> None:
        if event := getattr(record, "event", None):
            self._listener(event)
        elif record.levelno >= logging.INFO:
            self._listener(Notice(record.getMessage(), record.levelno >= logging.WARNING))


@contextmanager
def _logging_to(listener: Listener) -> Iterator[None]:
    handler, level = _AsEvents(listener), log.level
    log.addHandler(handler)
    log.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)
