"""Progress and errors on standard error."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import typer
from rich.console import Console
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from gpuxspace.errors import InputError


def printable(text: str) -> str:
    """Names from a user's files must not steer the terminal."""
    return "".join(character if character.isprintable() or character in "\t\n" else "?" for character in text)


class _Progress(logging.Handler):
    """A line for each message and, on a terminal, the running stage: with a bar if its length is known."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console, self.status = console, console.status("Starting")

    def emit(self, record: logging.LogRecord) -> None:
        text = Text(printable(record.getMessage()), "yellow" if record.levelno >= logging.WARNING else "dim")
        if not hasattr(record, "progress"):
            self.console.print(text, soft_wrap=True)
        elif record.progress is None:
            self.status.update(text)
        else:
            bar = Table.grid(padding=1)
            bar.add_row(text, ProgressBar(1, record.progress, width=30), f"{record.progress:.0%}")
            self.status.update(bar)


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
        with progress.status if console.is_terminal else nullcontext():
            yield
    except (InputError, OSError, MemoryError, EOFError) as error:  # Click would take the last for Ctrl-D.
        message = " ".join((str(error) or type(error).__name__).splitlines())
        console.print(Text(f"error: {printable(message)}", "red"), soft_wrap=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    finally:
        signal.signal(signal.SIGTERM, before)
        log.removeHandler(progress)
        log.setLevel(level)
