"""Progress and errors on standard error."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from gpuxspace.device.progress import duration
from gpuxspace.errors import InputError

QUIET_SECONDS = 10  # the longest that a redirected command says nothing


def printable(text: str) -> str:
    """Names from a user's files must not steer the terminal."""
    return "".join(character if character.isprintable() or character in "\t\n" else "?" for character in text)


class _Progress(logging.Handler):
    """A line for each message. The running stage is a bar on a terminal, and elsewhere a line now and then."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console, self.status = console, console.status("Starting")
        self.stage, self.started = "Starting", time.monotonic()
        self.share: float | None = None
        self.ends: float | None = None

    def emit(self, record: logging.LogRecord) -> None:
        message, now = printable(record.getMessage()), time.monotonic()
        if not hasattr(record, "progress"):
            self.console.print(Text(message, "yellow" if record.levelno >= logging.WARNING else "dim"), soft_wrap=True)
            return
        if message != self.stage or not record.progress:
            self.stage, self.started = message, now
        self.share = record.progress
        self.ends = self.started + (now - self.started) / self.share if self.share and now > self.started else None
        bar = Table.grid(padding=1)
        if self.share is None:
            bar.add_row(Text(message, "dim"))
        else:
            bar.add_row(Text(message, "dim"), ProgressBar(1, self.share, width=30), self._how_far())
        self.status.update(bar)

    def _how_far(self) -> str:
        now, ends = time.monotonic(), self.ends
        done = f"{self.share:.0%}, " if self.share else ""
        if ends is None or ends < now:
            return f"{done}{duration(now - self.started)} so far"
        return f"{done}about {duration(ends - now)} left"

    @contextmanager
    def shown(self) -> Iterator[None]:
        if self.console.is_terminal:
            with self.status:
                yield
            return
        finished = threading.Event()

        def speak() -> None:
            while not finished.wait(QUIET_SECONDS):
                self.console.print(Text(f"{self.stage}: {self._how_far()}"), soft_wrap=True)

        threading.Thread(target=speak, daemon=True).start()
        try:
            yield
        finally:
            finished.set()


@contextmanager
def reporting() -> Iterator[None]:
    """Exit with 2 for what the user can correct, and with 1 for what the machine refused."""
    console, log = Console(stderr=True), logging.getLogger("gpuxspace")
    progress, level = _Progress(console), log.level
    log.addHandler(progress)
    log.setLevel(logging.DEBUG)
    # A scheduler's polite kill should clean up as Ctrl-C does.
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        with progress.shown():
            yield
    except (InputError, OSError, MemoryError, EOFError) as error:  # Click would take the last for Ctrl-D.
        message = " ".join((str(error) or type(error).__name__).splitlines())
        console.print(Text(f"error: {printable(message)}", "red"), soft_wrap=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    finally:
        signal.signal(signal.SIGTERM, before)
        log.removeHandler(progress)
        log.setLevel(level)
