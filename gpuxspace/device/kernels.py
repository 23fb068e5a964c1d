"""Kernels are written once, as plain functions, and compiled for the CPU or for CUDA on first use.

A kernel is run by several *teams* that share out its jobs. A team is a thread block on a GPU and a single thread on
the CPU; `team.py` and `lanes.py` hold the few operations whose meaning differs between the two.
"""

import hashlib
import inspect
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])

WARP = 32

log = logging.getLogger("gpuxspace")

_ROUTINES: set[Callable[..., Any]] = set()


def routine(function: Function) -> Function:
    """Mark a function that kernels call. It must allocate nothing."""
    _ROUTINES.add(function)
    return function


@dataclass(frozen=True, eq=False)
class Kernel:
    """A function `(team, *arguments)`, with the shape of its teams."""

    function: Callable[..., None]
    gpu_threads: int  # a power of two, and at least a warp
    lanes: int = WARP
    ints: int = 1
    floats: int = 1
    reorder: bool = False


def host_kernel(function: Callable[..., None]) -> Kernel:
    """Declare a kernel for small, serial work that is only ever launched on `Device.host`."""
    return Kernel(function, 0)


def kernel(
    *, gpu_threads: int = 128, lanes: int = WARP, ints: int = 1, floats: int = 1, reorder: bool = False
) -> Callable[[Callable[..., None]], Kernel]:
    """Declare a kernel, for `Device.launch`.

    `lanes` is the width of its lanes. `ints` and `floats` size each team's fast memory. `reorder` lets the CPU
    vectorise floating-point sums.
    """
    return lambda function: Kernel(function, gpu_threads, lanes, ints, floats, reorder)


def rebind(function: Any, translate: Callable[[Any], Any]) -> Any:
    """Copy a function, with each global that it names passed through `translate`.

    The copy's name carries a hash of its sources, because Numba's cache looks only at the function's own file.
    """
    names = {name: translate(function.__globals__[name]) for name in _global_names(function)}
    copy = FunctionType(function.__code__, {**function.__globals__, **names}, function.__name__)
    copy.__qualname__ = f"{function.__name__}_{source_hash(function)}"
    return copy


def is_routine(value: object) -> bool:
    return isinstance(value, FunctionType) and value in _ROUTINES


def source_hash(function: Callable[..., Any]) -> str:
    files = {*_source_files(function), *Path(__file__).parent.glob("*.py")}
    return hashlib.sha256(b"".join(_file_hash(path) for path in sorted(files))).hexdigest()[:12]


@cache
def _file_hash(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _global_names(function: Any) -> list[str]:
    return [name for name in function.__code__.co_names if name in function.__globals__]


def _source_files(function: Any) -> Iterator[Path]:
    yield Path(inspect.getfile(function))
    for name in _global_names(function):
        if is_routine(value := function.__globals__[name]):
            yield from _source_files(value)


def with_cache(jit: Callable[..., Any], function: Callable[..., Any]) -> Any:
    try:
        dispatcher = jit(cache=True)(function)
    except RuntimeError:  # Numba found no folder that it may write to.
        return jit(cache=False)(function)
    stored, load = dispatcher._cache, dispatcher._cache.load_overload

    def load_if_sound(*arguments: Any) -> Any:
        try:
            return load(*arguments)
        except Exception:  # A damaged pickle can raise anything.
            log.info("The cached kernel %s is damaged, so it is compiled again", function.__name__)
            stored.flush()
            return None

    stored.load_overload = load_if_sound
    return dispatcher


def _cpu_jit(reorder: bool, **options: Any) -> Any:
    # Without the runtime, passing an array to a routine costs no atomic reference count.
    fastmath = {"reassoc", "contract", "nsz"} if reorder else False
    return numba.njit(nogil=True, error_model="numpy", fastmath=fastmath, _nrt=False, **options)


@cache
def _cpu_routine(function: Callable[..., Any], reorder: bool) -> Any:
    jit = _cpu_jit(reorder, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)
    return jit(_bind_for_cpu(function, reorder))


def _bind_for_cpu(function: Callable[..., Any], reorder: bool) -> Any:
    return rebind(function, lambda value: _cpu_routine(value, reorder) if is_routine(value) else value)


class _Announcer(event.Listener):
    """Says once that kernels are being compiled. Numba sends this event only when its cache has missed."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("gpuxspace"):
            self.said = True
            log.info("Compiling kernels for this machine; later runs reuse them")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


@cache
def compile_for_cpu(declared: Kernel) -> Any:
    def jit(cache: bool) -> Any:
        return _cpu_jit(declared.reorder, cache=cache, no_cfunc_wrapper=True)

    return with_cache(jit, _bind_for_cpu(declared.function, declared.reorder))
