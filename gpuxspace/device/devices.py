"""Where arrays live and kernels run."""

import logging
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import ThreadpoolController

from gpuxspace.device.kernels import Kernel, compile_for_cpu
from gpuxspace.device.memory import host_memory
from gpuxspace.device.team import Array, Team
from gpuxspace.errors import InputError, require_choice

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger("gpuxspace")

_CACHE_LINE = 64


class Strided(NamedTuple):
    """A matrix in either memory order, as one type, so that a kernel compiles once and nothing is transposed."""

    flat: Array
    row_step: int
    column_step: int


class Device:
    """The CPU, with a number of threads. `Gpu` overrides what differs."""

    name = "cpu"
    ordinal = "cpu"  # as xgboost spells it
    xp: Any = np
    block_bytes = 8 << 20
    sum_jobs = 32  # A long sum is cut into about this many parts, however many threads there are.

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def __str__(self) -> str:
        return f"CPU, {self.threads} thread{'s' * (self.threads > 1)}"

    @property
    def host(self) -> "Device":
        return Device(self.threads)

    def put(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """The array on this device; it is not copied if it is there already."""
        return np.asarray(to_host(array), dtype)

    def scratch(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An uninitialised array that starts a cache line, so that no vector load spans two."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        padded = np.empty(size + _CACHE_LINE, np.uint8)
        start = -padded.ctypes.data % _CACHE_LINE
        return padded[start : start + size].view(dtype).reshape(shape)

    def strided(self, matrix: Array) -> Strided:
        n_rows, n_columns = matrix.shape
        if matrix.flags.f_contiguous:
            flat, steps = matrix.T.reshape(-1), (1, n_rows)
        else:
            flat, steps = self.xp.ascontiguousarray(matrix).reshape(-1), (n_columns, 1)
        if isinstance(flat, np.ndarray):
            flat = np.lib.stride_tricks.as_strided(flat, writeable=False)  # Read-only is another type to Numba.
        return Strided(flat, *steps)

    def blocks(self, count: int, bytes_each: int) -> list[slice]:
        """Cut a range into pieces of a size that suits the device, whatever the number of threads."""
        return slices(count, max(1, self.block_bytes // max(1, bytes_each)))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply a function to each item, in parallel. BLAS stays on one thread, so no result depends on `threads`."""
        items = list(items)
        if getattr(_state, "in_map", False):
            return [function(item) for item in items]

        def run(item: Item) -> Result:
            _state.in_map = True
            try:
                return function(item)
            finally:
                _state.in_map = False

        with _single_threaded_blas():
            if self.threads == 1 or len(items) < 2:
                return [run(item) for item in items]
            return list(_pool(self.threads, os.getpid()).map(run, items))

    def teams(self, jobs: int, bytes_each: int = 0, *, grain: int = 1) -> int:
        """How many teams should share some jobs. Each needs `bytes_each`; fewer jobs than `grain` wake no thread."""
        return 1 if getattr(_state, "in_map", False) else max(1, min(jobs // grain, self.threads))

    def launch(self, kernel: Kernel, teams: int, *arguments: Any) -> None:
        compiled = compile_for_cpu(kernel)

        def run(number: int) -> None:
            memories = vars(_state).setdefault("memories", {})
            if kernel not in memories:
                memories[kernel] = self.scratch((kernel.ints,), np.int32), self.scratch((kernel.floats,), np.float32)
            compiled(Team(number, teams, *memories[kernel]), *arguments)

        others = [_pool(self.threads, os.getpid()).submit(run, number) for number in range(1, teams)]
        run(0)
        for other in others:
            other.result()

    def run(self, kernel: Kernel, jobs: int, *arguments: Any) -> None:
        """Launch a kernel whose teams need no working memory."""
        self.launch(kernel, self.teams(jobs), *arguments)

    def serially(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function whose BLAS calls must give the same bits on any number of threads."""
        with _single_threaded_blas():
            return function(*arguments)

    @property
    def fft(self) -> Any:
        import scipy.fft

        return scipy.fft

    def free_memory(self) -> int:
        return host_memory()

    def wait(self) -> None:
        """Return when all launched work is done."""


class Gpu(Device):
    """CuPy's current GPU."""

    name = "cuda"
    block_bytes = 1 << 30
    sum_jobs = 1024
    _MAX_TEAMS = 1 << 14
    _TEAM_MEMORY = 4 << 30

    def __init__(self, threads: int) -> None:
        import cupy

        super().__init__(threads)
        self.xp = cupy
        self.ordinal = f"cuda:{cupy.cuda.runtime.getDevice()}"

    def __str__(self) -> str:
        properties = self.xp.cuda.runtime.getDeviceProperties(self.xp.cuda.runtime.getDevice())
        return f"GPU, {properties['name'].decode()}"

    def put(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        return self.xp.asarray(array, dtype)

    def scratch(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.xp.empty(shape, dtype)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return [function(item) for item in items]

    def teams(self, jobs: int, bytes_each: int = 0, *, grain: int = 1) -> int:
        return max(1, min(jobs, self._MAX_TEAMS, self._TEAM_MEMORY // max(1, bytes_each)))

    def launch(self, kernel: Kernel, teams: int, *arguments: Any) -> None:
        from gpuxspace.device import cuda

        cuda.launch(kernel, teams, arguments, self.xp.cuda.get_current_stream().ptr)

    @property
    def fft(self) -> Any:
        return self.xp.fft

    def free_memory(self) -> int:
        return self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()

    def wait(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()


def select(name: str = "auto", threads: int | None = None) -> Device:
    """The device that a user asked for. `auto` takes a GPU only once a kernel has run on it."""
    require_choice("device", name, ("auto", "cpu", "cuda"))
    if threads is None:
        threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    elif threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    if name == "cpu":
        return Device(threads)
    fault = gpu_fault()
    if fault and name == "cuda":
        raise InputError(f"device 'cuda' was asked for, but no GPU works here: {fault}")
    return Device(threads) if fault else Gpu(threads)


@cache
def gpu_fault() -> str | None:
    """Why no GPU can be used, or None if one can."""
    try:
        gpu = Gpu(1)
        found = gpu.xp.cuda.runtime.getDeviceCount() > 0
    except ImportError:
        return 'CuPy is not installed; in the gpuxspace folder, run pip install ".[cuda]"'
    except Exception as error:  # CuPy imports without a driver, and fails here in several ways.
        return _first_line(error)
    if not found:
        return "CUDA sees no device"
    try:
        from gpuxspace.device.probe import exercise

        exercise(gpu)
    except Exception as error:
        log.warning("A GPU is present but does not work: %s", _first_line(error))
        return _first_line(error)
    return None


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def on_gpu(array: object) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def like(given: object, result: Array, device: Device) -> Array:
    """A result on the GPU if the input was given there, and on the host otherwise."""
    return (device if device.name == "cuda" else Gpu(1)).put(result) if on_gpu(given) else to_host(result)


def to_host(array: Array) -> np.ndarray:
    return array.get(order="A") if on_gpu(array) else array


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


_state = threading.local()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process, because a pool's threads do not survive a fork."""
    return ThreadPoolExecutor(threads, "gpuxspace")


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _single_threaded_blas() -> Iterator[None]:
    """The limit is the process's, so callers on several threads share it, and the last to leave lifts it."""
    with _blas_lock:
        _blas_limits.append(_blas().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()
