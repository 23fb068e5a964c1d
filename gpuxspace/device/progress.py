"""Say how far a long loop has come. Each record has `progress`, from 0 to 1, and a handler works out the time left."""

import logging
import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

from gpuxspace.device import threads

Item = TypeVar("Item")

log = logging.getLogger("gpuxspace")


class _ThisThread(threading.local):
    is_tracking = False


_this = _ThisThread()


def tracked(items: Iterable[Item], what: str, total: int, *, are_results: bool = False) -> Iterator[Item]:
    """Only the outermost loop speaks. An item is work still to do, unless the items `are_results`."""
    if total < 2 or _this.is_tracking or threads.in_map():
        yield from items
        return
    _this.is_tracking = True
    try:
        log.debug(what, extra={"progress": 0.0})
        for done, item in enumerate(items, are_results):
            log.debug(what, extra={"progress": done / total})
            yield item
    finally:
        _this.is_tracking = False


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
