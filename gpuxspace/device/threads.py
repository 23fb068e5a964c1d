"""The CPU's threads. BLAS stays on one thread within each, so that no result depends on their number."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _ThisThread(threading.local):
    in_map = False


_this = _ThisThread()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


def available() -> int:
    """The cores that this process's affinity and CPU quota allow."""
    return _cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)


@cache
def _cores(affinity: int) -> int:
    """Asking takes longer than a small stage does, so it is done again only when the affinity changes."""
    from joblib import cpu_count

    return cpu_count()


def in_map() -> bool:
    """Whether the other threads are busy with their own items."""
    return _this.in_map


def map_items(threads: int, function: Callable[[Item], Result], items: list[Item]) -> Iterator[Result]:
    """The results in order, each as soon as it is there."""
    if in_map():
        yield from map(function, items)
        return

    def run(item: Item) -> Result:
        _this.in_map = True
        try:
            return function(item)
        finally:
            _this.in_map = False

    with single_threaded_blas():
        yield from map(run, items) if threads == 1 or len(items) < 2 else pool(threads).map(run, items)


def pool(threads: int) -> ThreadPoolExecutor:
    return _pool_of(threads, os.getpid())


@cache
def _pool_of(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a pool's threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "gpuxspace")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """The limit is the process's, so callers on several threads share it, and the last to leave lifts it."""
    with _blas_lock:
        _blas_limits.append(None if _blas_limits else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            if (limit := _blas_limits.pop()) is not None:
                limit.restore_original_limits()
